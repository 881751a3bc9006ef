//! Tells functions from the cold parts that compilers split off them, and finds each such part's parent.

use super::code::Code;
use super::instruction::mark;
use super::parts;
use crate::Symbol;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Function,
    /// With the place of its parent, if that is known.
    Cold(Option<usize>),
    /// A gap, or what was not decoded.
    Other,
}

pub fn roles(code: &Code, symbols: &[Symbol]) -> Vec<Role> {
    let mut roles: Vec<_> = (0..code.parts.len()).map(|part| role(code, symbols, part)).collect();
    for part in 0..roles.len() {
        if roles[part] == Role::Cold(None) {
            let is_function = |other: &usize| roles[*other] == Role::Function;
            let mut sources =
                code.crossings_into(part).iter().map(|crossing| crossing.from).filter(is_function);
            let before = described_before(code, part).filter(is_function);
            let is_reached = sources.clone().any(|source| Some(source) == before);
            roles[part] = Role::Cold(if is_reached { before } else { sources.next().or(before) });
        }
    }
    roles
}

/// GCC writes a cold part's unwind entry right after its parent's.
fn described_before(code: &Code, part: usize) -> Option<usize> {
    parts::holding(&code.parts, code.parts[part].follows?)
}

fn role(code: &Code, symbols: &[Symbol], part: usize) -> Role {
    let Some(first) = code.of_part(part).first().filter(|_| !code.parts[part].is_gap) else {
        return Role::Other;
    };
    let is_cold = match super::symbols_in(symbols, first.address..first.address + 1).first() {
        _ if first.has(mark::CALLED) => false,
        Some(symbol) => symbol.is_cold(),
        None if !first.has(mark::FRAMELESS) => true,
        // A function that is only ever tail-called looks the same, but lies beside its neighbour in the source.
        None => described_before(code, part).is_some_and(|before| {
            let sources = code.crossings_into(part);
            let is_apart = !(before + 1..=before + 2).contains(&part);
            is_apart && !sources.is_empty() && sources.iter().all(|crossing| crossing.from == before)
        }),
    };
    if is_cold { Role::Cold(None) } else { Role::Function }
}

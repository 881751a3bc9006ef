//! Warns of patterns that found nothing, and says what may have been meant.

use std::borrow::Borrow;

use wavetap_patch::{Module, Symbol};
use wavetap_symbols::{outline, readable};

use crate::{Choice, ModuleFile, Pattern};

const MAX_NEAR_NAMES: usize = 4;

/// A sentence for each, once `files` have all been given to `choice`. They are asked for only if there is any.
pub fn unmatched<F: Borrow<ModuleFile>>(choice: &Choice, files: impl FnOnce() -> Vec<F>) -> Vec<String> {
    let of_functions = [
        &choice.functions,
        &choice.function_include,
        &choice.function_restrict,
        &choice.function_exclude,
        &choice.internal_function_include,
    ];
    let of_modules = [&choice.modules, &choice.module_restrict, &choice.internal_module_include];
    let is_open = |pattern: &&Pattern| !pattern.has_matched();
    // Where something else decides, these two are never tried.
    let is_restricted = !choice.function_restrict.is_empty() || !choice.module_restrict.is_empty();
    let is_tried = |_: &&Pattern| !is_restricted && !choice.times_only_main && choice.listed.is_none();
    let uncalled = choice.caller_include.iter().filter(is_open).filter(is_tried);
    let uncalled =
        uncalled.map(|pattern| format!("No function calls one that matches '{}'.", pattern.as_str()));
    let of_functions: Vec<_> = of_functions.iter().flat_map(|list| list.iter()).filter(is_open).collect();
    let of_modules: Vec<_> = (of_modules.iter().flat_map(|list| list.iter()))
        .chain(choice.module_include.iter().filter(is_tried))
        .filter(is_open)
        .collect();
    if of_functions.is_empty() && of_modules.is_empty() {
        return uncalled.collect();
    }
    let files = files();
    let files: Vec<_> = files.iter().map(F::borrow).collect();
    let modules = of_modules.into_iter().filter_map(|pattern| of_module(pattern, &files));
    modules
        .chain(of_functions.into_iter().filter_map(|pattern| of_function(pattern, choice, &files)))
        .chain(uncalled)
        .collect()
}

fn of_module(pattern: &Pattern, files: &[&ModuleFile]) -> Option<String> {
    // Another pattern of its list may always have matched first.
    files.iter().all(|file| !pattern.alone().match_file(file)).then_some(())?;
    let word = String::from_utf8_lossy(pattern.longest_word().unwrap_or_default());
    let mut names: Vec<_> = files.iter().map(|file| file.name()).collect();
    names.sort_by_cached_key(|name| {
        (strsim::levenshtein(name.split(".so").next().unwrap_or(name), &word), name.to_string())
    });
    names.dedup();
    names.truncate(MAX_NEAR_NAMES);
    Some(format!("No module matches '{}'.{}", pattern.as_str(), nearest(&names)))
}

fn of_function(pattern: &Pattern, choice: &Choice, files: &[&ModuleFile]) -> Option<String> {
    let (alone, word) = (pattern.alone(), pattern.longest_word().unwrap_or_default().to_ascii_lowercase());
    let (mut elsewhere, mut near, mut has_names) = (None, Vec::new(), true);
    for file in files {
        let (Ok(module), debug) = (Module::parse(file.bytes()), file.debug_info()) else { continue };
        let symbols = module.symbols(debug.separate_file());
        has_names &=
            !file.is_main || !module.is_program() || symbols.iter().any(|symbol| symbol.name == b"main");
        match (symbols.iter().find(|symbol| alone.match_symbol(symbol.name)), choice.admit(file)) {
            (Some(_), Ok(_)) => return None,
            (Some(symbol), Err(why)) => {
                elsewhere.get_or_insert(format!("only {} in {}, which {why}", short(symbol), file.name()));
            }
            (None, Ok(_)) => {
                let mut ranked: Vec<_> = symbols
                    .iter()
                    .filter_map(|symbol| Some((distance(&word, symbol.name)?, symbol)))
                    .collect();
                ranked.sort_by_key(|(distance, symbol)| (*distance, symbol.name.len()));
                let best = ranked.into_iter().take(MAX_NEAR_NAMES);
                near.extend(best.map(|(distance, symbol)| (distance, !file.is_main, short(symbol))));
            }
            (None, Err(_)) => {}
        }
    }
    let pattern = pattern.as_str();
    if let Some(place) = elsewhere {
        return Some(format!("'{pattern}' matches {place}."));
    }
    near.sort();
    let mut names: Vec<_> = near.into_iter().map(|(.., name)| name).collect();
    names.dedup();
    names.truncate(MAX_NEAR_NAMES);
    let cause =
        if has_names { "It may have been inlined." } else { "The program is stripped of most names." };
    Some(format!("No function matches '{pattern}'. {cause}{}", nearest(&names)))
}

fn nearest(names: &[impl AsRef<str>]) -> String {
    match Vec::from_iter(names.iter().map(AsRef::as_ref)).join(", ") {
        list if list.is_empty() => list,
        list => format!(" Near names: {list}."),
    }
}

fn short(symbol: &Symbol) -> String {
    outline(&readable(&String::from_utf8_lossy(symbol.name)))
}

/// How far the nearest of a symbol's identifiers is from `word`, if that is near.
fn distance(word: &[u8], symbol: &[u8]) -> Option<usize> {
    let most = 1 + word.len() / 6;
    let of_identifier = |identifier: &[u8]| {
        let is_typo = identifier.len().abs_diff(word.len()) <= most;
        let edits = is_typo.then(|| {
            strsim::osa_distance(
                &String::from_utf8_lossy(word),
                &String::from_utf8_lossy(identifier).to_lowercase(),
            )
        });
        let holds_it = || identifier.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word));
        edits.filter(|edits| *edits <= most).or_else(|| holds_it().then_some(most + 1))
    };
    identifiers(symbol).filter(|_| !word.is_empty()).filter_map(of_identifier).min()
}

/// Those of the function's own path, which each follow their length in a mangled name.
fn identifiers(symbol: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_mangled = symbol.starts_with(b"_Z") || symbol.starts_with(b"_R");
    let mut rest = if is_mangled {
        &symbol[symbol.iter().take_while(|byte| !byte.is_ascii_digit()).count()..]
    } else {
        &[]
    };
    let next = move || {
        let digits = rest.split_off(..rest.iter().take_while(|byte| byte.is_ascii_digit()).count())?;
        rest.split_off(..std::str::from_utf8(digits).ok()?.parse::<usize>().ok()?)
    };
    (!is_mangled).then_some(symbol).into_iter().chain(std::iter::from_fn(next))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_nearer_than_a_longer_name() {
        let symbols = ["_ZN2ns5SolveEi", "sovle", "solve_all", "_ZN2ns4stepE5Solve", "main"];
        assert_eq!(
            symbols.map(|symbol| distance(b"solve", symbol.as_bytes())),
            [Some(0), Some(1), Some(2), None, None]
        );
    }
}

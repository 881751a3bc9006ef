//! Follows control through one function, to mark what it reaches, its exits, and its padding.

use super::code::Code;
use super::instruction::{Flow, Instruction, mark};
use super::{Function, symbols_in};
use crate::{Obstacle, Symbol};

pub fn follow(code: &mut Code, symbols: &[Symbol], function: &mut Function) {
    let places: Vec<_> = function.places(code).collect();
    mark_side_entries(code, symbols, function, &places);
    let has = |test: fn(&Instruction) -> bool| places.iter().any(|place| test(&code.instructions[*place]));
    let dispatches = has(|instruction| instruction.flow == Flow::JumpIndirect && instruction.target == 0);
    let framed_dispatch = has(|instruction| {
        instruction.flow == Flow::JumpIndirect && instruction.target == 0 && !instruction.has(mark::FRAMELESS)
    });
    let entry_part = code.parts[function.parts[0]].instructions.clone();
    for place in &places {
        // Only a jump table of its own can lead to where a function has a frame. A cold part's parent is a guess.
        let instruction = &mut code.instructions[*place];
        if instruction.has(mark::MENTIONED)
            && (dispatches || instruction.has(mark::FRAMELESS) || !entry_part.contains(place))
        {
            instruction.marks |= mark::PINNED | mark::LABEL;
        }
    }
    let has_labels = places[1..].iter().any(|place| code.instructions[*place].has(mark::LABEL));

    let takers = function.parts.iter().flat_map(|part| {
        let from = code.takers.partition_point(|[_, other]| other < part);
        code.takers[from..].iter().take_while(move |[_, other]| other == part)
    });
    let (own, foreign): (Vec<_>, Vec<_>) =
        takers.map(|[from, _]| *from).partition(|from| function.parts.contains(from));

    let roots = mark::ENTERED | if dispatches { mark::LABEL } else { 0 };
    let roots = places.iter().copied().filter(|place| code.instructions[*place].has(roots));
    reach(code, function, roots.chain([places[0]]).collect());
    let may_be_data = |&place: &usize| {
        let instruction = code.instructions[place];
        // A call past some bytes is an old way to take their address.
        let skips = instruction.flow == Flow::Call
            && ![function.address, instruction.end()].contains(&instruction.target)
            && function.find(code, instruction.target).is_some();
        skips || !own.is_empty() && instruction.has(mark::LABEL) && !instruction.has(mark::REACHED)
    };
    if !foreign.is_empty() || places.iter().any(may_be_data) {
        function.obstacle.get_or_insert(Obstacle::HoldsData);
    }
    let is_stray = |instruction: &Instruction| !instruction.has(mark::REACHED) && !instruction.is_filler();
    let has_strays = places.iter().any(|place| is_stray(&code.instructions[*place]));
    // Its jumps may be computed from a label, or come from a table that was not found.
    let any = |marks: u16| places[1..].iter().any(|place| code.instructions[*place].has(marks));
    let is_unexplained = any(mark::COMPUTED) && !any(mark::LISTED) || framed_dispatch && !has_labels;
    let is_opaque = dispatches && (any(mark::NAMED) || has_strays || is_unexplained);

    let mut is_framing = false;
    for &place in &places {
        let instruction = &mut code.instructions[place];
        if is_opaque {
            instruction.marks |= mark::REACHED | if is_framing { 0 } else { mark::PINNED };
        } else if is_stray(instruction) {
            instruction.marks |= mark::PINNED | mark::ANCHORED;
        } else if !instruction.has(mark::REACHED | mark::PINNED | mark::TARGET) && function.obstacle.is_none()
        {
            instruction.marks |= mark::DEAD;
        }
        is_framing = instruction.has(mark::FRAMING);
    }
    keep_reachable_fillers(code, function, &places);
    for &place in &places {
        if code.instructions[place].has(mark::REACHED)
            && is_exit(code, function, place, has_labels || is_opaque)
        {
            code.instructions[place].marks |= mark::EXIT;
        }
    }
}

fn mark_side_entries(code: &mut Code, symbols: &[Symbol], function: &mut Function, places: &[usize]) {
    let mut entries: Vec<_> =
        places.iter().copied().filter(|place| code.instructions[*place].has(mark::CALLED)).collect();
    for &part in &function.parts {
        let foreign =
            code.crossings_into(part).iter().filter(|crossing| !function.parts.contains(&crossing.from));
        entries.extend(foreign.map(|crossing| crossing.instruction));
        let inner = symbols_in(symbols, code.parts[part].start + 1..code.parts[part].end);
        for symbol in inner {
            match code.find_in(part, symbol.address) {
                Some(place) => entries.push(place),
                None => function.obstacle = Some(Obstacle::OverlappingInstructions),
            }
        }
    }
    for place in entries.into_iter().filter(|place| *place != places[0]) {
        code.instructions[place].marks |= mark::PINNED | mark::ENTERED;
        function.has_side_entries = true;
    }
}

fn reach(code: &mut Code, function: &Function, mut due: Vec<usize>) {
    while let Some(place) = due.pop() {
        if !code.instructions[place].has(mark::REACHED) {
            code.instructions[place].marks |= mark::REACHED;
            due.extend(function.successors(code, place).into_iter().flatten());
        }
    }
}

/// Code that nothing is known to reach may still run, and go on into what follows it or what it branches to.
fn keep_reachable_fillers(code: &mut Code, function: &Function, places: &[usize]) {
    for &place in places {
        if !code.instructions[place].has(mark::REACHED | mark::DEAD) {
            for next in function.successors(code, place).into_iter().flatten() {
                code.instructions[next].marks = code.instructions[next].marks & !mark::DEAD | mark::PINNED;
            }
        }
    }
}

fn is_exit(code: &Code, function: &Function, place: usize, has_labels: bool) -> bool {
    let instruction = code.instructions[place];
    let mut straight_before =
        code.instructions[..place].iter().rev().take_while(|other| other.flow == Flow::Next);
    let follows_epilogue = instruction.flow != Flow::Next
        && instruction.has(mark::FRAMELESS)
        && straight_before.any(|other| !other.has(mark::FRAMELESS));
    match instruction.flow {
        Flow::Return => true,
        // With no epilogue, it is a loop that begins at the entry.
        Flow::Jump | Flow::Branch if instruction.target == function.address => follows_epilogue,
        Flow::Jump | Flow::Branch if function.find(code, instruction.target).is_none() => {
            // Older compilers do not describe their epilogues, but a jump to a function or the PLT is still a tail call.
            let is_start = |(part, place): (usize, usize)| {
                code.parts[part].instructions.start == place && code.instructions[place].has(mark::FRAMELESS)
            };
            instruction.has(mark::FRAMELESS) || code.find(instruction.target).is_none_or(is_start)
        }
        Flow::JumpIndirect if instruction.target != 0 => true,
        Flow::JumpIndirect if instruction.has(mark::FRAMELESS) => {
            // One that is missed beside a jump table ends at the next probe.
            !has_labels || follows_epilogue
        }
        _ => false,
    }
}

/// A gap that holds nothing else is padding, up to the first place that anything names.
pub fn mark_padding(code: &mut Code, part: usize) {
    let places = code.parts[part].instructions.clone();
    let before = places.start.checked_sub(1).map(|place| code.instructions[place]);
    let is_past_end =
        before.is_some_and(|before| before.end() == code.parts[part].start && !before.falls_through());
    if is_past_end
        && code.parts[part].obstacle.is_none()
        && code.of_part(part).iter().all(Instruction::is_filler)
    {
        let named = mark::TARGET | mark::LABEL | mark::ENTERED | mark::CALLED | mark::MENTIONED;
        let unnamed = code.instructions[places].iter_mut().take_while(|filler| !filler.has(named));
        unnamed.for_each(|filler| filler.marks |= mark::DEAD);
    }
}

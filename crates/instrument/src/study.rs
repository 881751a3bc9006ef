//! From a file and a choice to a plan, reading no more of the file than is needed.

use std::thread;

use wavetap_patch::{Error, Module, Obstacle, Plan, Survey, Symbol, Wish};
use wavetap_symbols::DebugSections;

use crate::libraries::Admission;
use crate::naming::{Lookup, Named};
use crate::rules::{Purpose, Rules};
use crate::{Choice, Granularity, LeftAlone, ModuleFile, Patterns, Reason};

/// DWARF of up to this size is read unasked, for each function's file and line.
const CHEAP_DWARF_BYTES: u64 = 16 << 20;
/// Decoding around the wanted functions pays if they are at most one in this many.
const SMALL_SHARE: usize = 32;
const SYMBOLS_FOR_A_THREAD: usize = 20_000;
const DEMANGLING_STACK_BYTES: usize = 32 << 20;

/// Why a module gets no probes. Each reads on from its name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Skip {
    #[error(transparent)]
    LeftAlone(#[from] LeftAlone),
    #[error(transparent)]
    Unfit(#[from] Error),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    /// Functions that cannot be chosen may be missing.
    Chosen,
    /// The same, but there is a plan even if that is all of them.
    Possible,
    Whole,
}

pub(crate) struct Study<'a> {
    pub file: &'a ModuleFile,
    pub choice: &'a Choice,
    pub survey: &'a Survey<'a>,
    pub sources: Option<&'a dyn Lookup>,
    pub plan: Plan<'a>,
    /// For each function of the survey.
    pub verdicts: Vec<Result<Wish, Reason>>,
}

pub(crate) fn study<T>(
    file: &ModuleFile,
    choice: &Choice,
    extent: Extent,
    conclude: impl FnOnce(&Study) -> Result<T, Skip>,
) -> Result<T, Skip> {
    let admission = choice.admit(file)?;
    let (module, debug) = (Module::parse(file.bytes())?, file.debug_info());
    let most_functions = choice.most_functions(file).unwrap_or(usize::MAX);
    // Each function may have a cold part, and the PLT has entries too.
    if module.rough_function_count().saturating_sub(4) / 2 > most_functions {
        return Err(LeftAlone::TooLarge.into());
    }
    let wanted = match (admission, extent) {
        (Admission::ByName, _) => Some(&choice.internal_function_include),
        (Admission::Whole, Extent::Chosen | Extent::Possible) => choice.only_functions(),
        (Admission::Whole, Extent::Whole) => None,
    };
    let wanted = wanted.filter(|patterns| !patterns.may_match_nameless(&file.name()));
    let may_be_passed_over = extent != Extent::Possible;
    if let (Some(patterns), None) = (wanted, debug.separate_file())
        && may_be_passed_over
        && !module.name_tables().any(|table| patterns.may_match_in(table))
    {
        return Err(LeftAlone::NoMatch.into());
    }
    let symbols = module.symbols(debug.separate_file());
    let survey = match wanted.map(|patterns| addresses(&symbols, patterns)) {
        Some(found) if found.is_empty() && may_be_passed_over => return Err(LeftAlone::NoMatch.into()),
        Some(found) if found.len() * SMALL_SHARE <= module.rough_function_count() => {
            Survey::around(&module, &symbols, &found)
        }
        _ => Survey::of(&module, &symbols),
    };
    if survey.functions().len() > most_functions {
        return Err(LeftAlone::TooLarge.into());
    }

    let needs_sources = choice.needs_sources() || extent == Extent::Whole;
    let sections = debug.sections(if needs_sources { u64::MAX } else { CHEAP_DWARF_BYTES });
    let sources = sections.as_ref().and_then(DebugSections::sources);
    let sources = sources.as_ref().map(|sources| sources as &dyn Lookup);
    let rules = Rules::new(choice, &survey, file, admission);
    let verdict = |(place, function)| {
        wish(&rules, choice, place, &Named::new(function, survey.names(function.address), file, sources))
    };
    let verdicts: Vec<_> = survey.functions().iter().enumerate().map(verdict).collect();
    let mut study =
        Study { file, choice, survey: &survey, sources, plan: plan(&survey, &verdicts), verdicts };
    if study.ask_for_less() {
        study.plan = plan(&survey, &study.verdicts);
    }
    conclude(&study)
}

fn addresses(symbols: &[Symbol], patterns: &Patterns) -> Vec<u32> {
    // Threads that shared a pattern would wait for its scratch memory.
    let search = |symbols: &[Symbol], patterns: Patterns| {
        let found = symbols.iter().filter(|symbol| patterns.match_symbol(symbol.name) && !symbol.is_cold());
        Vec::from_iter(found.map(|symbol| symbol.address))
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut shares = symbols.chunks(symbols.len().div_ceil(cores).max(SYMBOLS_FOR_A_THREAD));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let start = |share| {
            let builder = thread::Builder::new().stack_size(DEMANGLING_STACK_BYTES);
            (share, builder.spawn_scoped(scope, move || search(share, patterns.clone())))
        };
        let (others, mut found) = (Vec::from_iter(shares.map(start)), search(own, patterns.clone()));
        for (share, helper) in others {
            let theirs = helper.ok().and_then(|helper| helper.join().ok());
            found.extend(theirs.unwrap_or_else(|| search(share, patterns.clone())));
        }
        found
    })
}

fn wish(rules: &Rules, choice: &Choice, function: usize, named: &Named) -> Result<Wish, Reason> {
    let [timing, counting] = [Purpose::Timing, Purpose::Counting].map(|purpose| rules.judge(named, purpose));
    if choice.counted.is_some() { timing.or(counting) } else { timing }?;
    Ok(Wish {
        function,
        time: timing.is_ok(),
        time_loops: timing.is_ok() && choice.loops,
        count_calls: counting.is_ok(),
        count_blocks: counting.is_ok() && choice.granularity == Granularity::BasicBlock,
        traps: choice.traps,
        loop_traps: choice.loop_traps,
    })
}

fn plan<'a>(survey: &'a Survey<'a>, verdicts: &[Result<Wish, Reason>]) -> Plan<'a> {
    Plan::new(survey, &Vec::from_iter(verdicts.iter().flatten().copied()))
}

impl<'a> Study<'a> {
    pub fn named(&self, function: usize) -> Named<'a> {
        let function = &self.survey.functions()[function];
        Named::new(function, self.survey.names(function.address), self.file, self.sources)
    }

    /// What a function has got. One that cannot be patched says so, chosen or not.
    pub fn outcome(&self, function: usize) -> Result<Wish, Reason> {
        let obstacle =
            self.survey.functions()[function].obstacle.or(self.plan.skipped.get(&function).copied());
        obstacle.map_or(self.verdicts[function], |obstacle| Err(Reason::Obstacle(obstacle)))
    }

    /// Changes the wishes that only a plan shows to be too much. False if there are none.
    fn ask_for_less(&mut self) -> bool {
        let Choice { function_exclude, labels, .. } = self.choice;
        let loops = self.plan.regions.iter().filter_map(|region| Some((region.function, region.of_loop?)));
        let is_excluded = |&(function, address): &(usize, u32)| {
            !function_exclude.is_empty()
                && function_exclude.match_whole(&self.named(function).of_loop(address, *labels).0)
        };
        let mut has_changed = false;
        for (function, _) in Vec::from_iter(loops.filter(is_excluded)) {
            self.verdicts[function].iter_mut().for_each(|wish| wish.time_loops = false);
            has_changed = true;
        }
        // Counting needs no room at the exits.
        for (function, obstacle) in &self.plan.skipped {
            if let (Obstacle::NeedsTrap | Obstacle::Immovable, Ok(wish)) =
                (obstacle, &mut self.verdicts[*function])
                && wish.time
                && wish.count_calls
            {
                (wish.time, wish.time_loops, has_changed) = (false, false, true);
            }
        }
        has_changed
    }
}

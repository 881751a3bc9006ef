//! What to probe, and how. Both command lines come down to this.

use std::collections::HashSet;

use wavetap_patch::{Linkage, Visibility};

use crate::{Internals, Patterns};

/// The default probes nothing. `libraries.rs` and `rules.rs` have the order in which these apply.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// If there are any, exactly these are taken, but for those excluded.
    pub functions: Patterns,
    /// If there are any, only these files are looked at, be they internal or not.
    pub modules: Patterns,
    pub exe_only: bool,
    /// Those of the system and of the GPU vendors.
    pub skips_installed_libraries: bool,
    pub max_library_functions: Option<usize>,
    pub internal_libraries: InternalLibraries,
    pub internal_function_include: Patterns,
    pub internal_module_include: Patterns,

    pub function_include: Patterns,
    pub function_exclude: Patterns,
    pub function_restrict: Patterns,
    /// These three match a function's source file too.
    pub module_include: Patterns,
    pub module_exclude: Patterns,
    pub module_restrict: Patterns,
    pub caller_include: Patterns,
    pub instruction_exclude: Patterns,
    pub dynamic_callsites: bool,
    pub allow_overlapping: bool,
    /// It is taken whatever the limits.
    pub main_function: Option<String>,
    /// No other is timed.
    pub times_only_main: bool,
    /// In place of all rules for functions.
    pub listed: Option<Listed>,

    /// Each is `None` to do so for no function.
    pub timed: Option<Limits>,
    pub counted: Option<Limits>,
    pub granularity: Granularity,
    pub loops: bool,
    pub traps: bool,
    pub loop_traps: bool,
    pub labels: Labels,
}

/// What a function must be, unless a pattern asks for it. The default lets all pass.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub internals: Internals,
    /// `None` is all.
    pub linkages: Option<Vec<Linkage>>,
    pub visibilities: Option<Vec<Visibility>>,
    pub instructions: u32,
    pub bytes: u32,
    /// In place of those two, for a function with a loop.
    pub loop_instructions: u32,
    pub loop_bytes: u32,
    /// For a function with neither a loop nor a call.
    pub leaf_instructions: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Granularity {
    #[default]
    Function,
    BasicBlock,
}

/// What is added to a function's name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Labels {
    pub file: bool,
    pub line: bool,
    pub arguments: bool,
    pub result: bool,
}

#[derive(Clone, Debug, Default)]
pub struct InternalLibraries {
    /// By path or name, with or without `lib` and the ending.
    pub added: Vec<String>,
    pub removed: Vec<String>,
    /// A program's own copy of a library such as zlib is internal too.
    pub every_copy: bool,
}

/// From earlier reports: a file's name and a function's symbol, or its name if it has none.
#[derive(Clone, Debug, Default)]
pub struct Listed {
    pub timed: HashSet<(String, String)>,
    pub counted: HashSet<(String, String)>,
}

impl Choice {
    /// A probe costs about as much as this many instructions.
    const TINY_LEAF_INSTRUCTIONS: u32 = 64;
    const HUGE_LIBRARY_FUNCTIONS: usize = 20_000;

    /// wavetap's own defaults. They time `functions` in `modules`; where either is empty, they aim at a useful call
    /// tree at low cost.
    pub fn new(functions: Patterns, modules: Patterns) -> Choice {
        let limits = Limits {
            internals: Internals::Runtimes,
            leaf_instructions: Choice::TINY_LEAF_INSTRUCTIONS,
            ..Limits::default()
        };
        Choice {
            skips_installed_libraries: functions.is_empty(),
            max_library_functions: Some(Choice::HUGE_LIBRARY_FUNCTIONS),
            internal_libraries: InternalLibraries { every_copy: true, ..InternalLibraries::default() },
            allow_overlapping: true,
            main_function: Some("main".into()),
            timed: Some(limits),
            functions,
            modules,
            ..Choice::default()
        }
    }

    /// Whether it cannot do without DWARF, however much there is.
    pub(crate) fn needs_sources(&self) -> bool {
        let by_source = [&self.module_include, &self.module_exclude, &self.module_restrict];
        self.loops
            || self.counted.is_some()
            || self.labels != Labels::default()
            || by_source.iter().any(|patterns| !patterns.is_empty())
    }

    /// The patterns of which every function that is taken must match one, if there are such.
    pub(crate) fn only_functions(&self) -> Option<&Patterns> {
        let is_exact = !self.dynamic_callsites && !self.times_only_main && self.listed.is_none();
        let restricted = Some(&self.function_restrict).filter(|_| is_exact);
        [&self.functions].into_iter().chain(restricted).find(|patterns| !patterns.is_empty())
    }
}

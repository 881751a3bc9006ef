//! Whether one function is taken. The first rule that applies decides, in the order of rocprof-sys-instrument.

use std::cell::RefCell;
use std::collections::HashMap;

use wavetap_patch::{Linkage, Obstacle, Survey, Visibility};

use crate::libraries::Admission;
use crate::naming::Named;
use crate::{Choice, Internals, Labels, Limits, ModuleFile, internals};

/// Why a function has no probe. Each reads on from its name.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    #[error(transparent)]
    Obstacle(Obstacle),
    #[error("is not among the functions asked for")]
    NotAsked,
    #[error("is not in a module asked for")]
    OtherModule,
    #[error("is not in the list that was loaded")]
    NotListed,
    #[error("is not the main function")]
    NotMain,
    #[error("is in an internal library")]
    InternalLibrary,
    #[error("is start-up code or a stub of the compiler's")]
    StartUp,
    #[error("belongs to a runtime or a standard library")]
    Runtime,
    #[error("is written in assembly")]
    Assembly,
    #[error("matches a pattern that excludes it")]
    Excluded,
    #[error("is in a module that is excluded")]
    ModuleExcluded,
    #[error("is overlapping: other code leads into its middle")]
    Overlapping,
    #[error("has a linkage that is not asked for")]
    Linkage,
    #[error("has a visibility that is not asked for")]
    Visibility,
    #[error("has an address range of fewer than {0} bytes")]
    FewBytes(u32),
    #[error("has fewer than {0} instructions")]
    FewInstructions(u32),
    #[error("has no call, no loop and fewer than {0} instructions")]
    TinyLeaf(u32),
    #[error("has an instruction that is excluded")]
    Instruction,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Timing,
    Counting,
}

pub(crate) struct Rules<'a> {
    choice: &'a Choice,
    survey: &'a Survey<'a>,
    file: &'a ModuleFile,
    admission: Admission,
    /// Whether `caller_include` matches each.
    callees: RefCell<HashMap<&'a [u8], bool>>,
}

fn unless(is_refused: bool, reason: Reason) -> Result<(), Reason> {
    if is_refused { Err(reason) } else { Ok(()) }
}

impl<'a> Rules<'a> {
    pub fn new(
        choice: &'a Choice,
        survey: &'a Survey<'a>,
        file: &'a ModuleFile,
        admission: Admission,
    ) -> Self {
        Rules { choice, survey, file, admission, callees: RefCell::default() }
    }

    /// It does not ask whether the function can be patched.
    pub fn judge(&self, named: &Named, purpose: Purpose) -> Result<(), Reason> {
        let choice = self.choice;
        let limits = if purpose == Purpose::Timing { &choice.timed } else { &choice.counted };
        let limits = limits.as_ref().ok_or(Reason::NotAsked)?;
        if let Some(listed) = &choice.listed {
            let list = if purpose == Purpose::Timing { &listed.timed } else { &listed.counted };
            return unless(!list.contains(&(self.file.name().into(), named.mangled())), Reason::NotListed);
        } else if !choice.functions.is_empty() {
            unless(!named.matches(&choice.functions), Reason::NotAsked)?;
            return self.check_exclusions(named);
        } else if choice.times_only_main && purpose == Purpose::Timing {
            return unless(!self.is_main(named), Reason::NotMain);
        }
        let is_let_in = named.matches(&choice.internal_function_include);
        if !is_let_in {
            unless(self.admission == Admission::ByName, Reason::InternalLibrary)?;
            self.check_internals(named, limits.internals)?;
        }
        self.check_exclusions(named)?;
        unless(named.function.has_side_entries && !choice.allow_overlapping, Reason::Overlapping)?;
        if choice.dynamic_callsites && self.survey.calls_indirectly(named.function) {
            return Ok(());
        }
        let (by_module, by_name) = (&choice.module_restrict, &choice.function_restrict);
        if !by_module.is_empty() || !by_name.is_empty() {
            unless(!by_module.is_empty() && !named.is_in(by_module), Reason::OtherModule)?;
            return unless(!by_name.is_empty() && !named.matches(by_name), Reason::NotAsked);
        }
        let is_included = self.is_included_caller(named)
            || is_let_in
            || named.matches(&choice.function_include)
            || named.is_in(&choice.module_include)
            || self.is_main(named);
        if is_included { Ok(()) } else { self.check_limits(named, limits) }
    }

    fn is_main(&self, named: &Named) -> bool {
        self.choice.main_function.as_ref().filter(|_| self.file.is_main).is_some_and(|main| {
            let is_it = |symbol: &[u8]| {
                symbol == main.as_bytes()
                    || main != "main" && symbol.starts_with(b"_Z") && {
                        let name = named.name();
                        name == *main || wavetap_symbols::outline(&name) == *main
                    }
            };
            named.aliases.iter().any(|symbol| is_it(symbol.name))
        })
    }

    fn check_internals(&self, named: &Named, setting: Internals) -> Result<(), Reason> {
        match named.symbol().and_then(|symbol| internals::level_of(symbol.name)) {
            Some(Internals::StartUp) => return Err(Reason::StartUp),
            Some(level) if level <= setting => return Err(Reason::Runtime),
            _ => {}
        }
        if setting == Internals::Assembly {
            let is_assembly = [".s", ".S", ".asm"].iter().any(|end| named.declaration().file.ends_with(end));
            unless(is_assembly && !named.is_in(&self.choice.internal_module_include), Reason::Assembly)?;
            unless(named.function.instructions < 2, Reason::FewInstructions(2))?;
        }
        Ok(())
    }

    fn check_exclusions(&self, named: &Named) -> Result<(), Reason> {
        let Choice { function_exclude, module_exclude, labels, .. } = self.choice;
        unless(named.is_in(module_exclude), Reason::ModuleExcluded)?;
        // Only a whole recorded name counts, or else a word would also find the files and types in the labels.
        let as_recorded = || function_exclude.match_whole(&named.labelled(*labels));
        let has_labels = *labels != Labels::default() && !function_exclude.is_empty();
        unless(named.matches(function_exclude) || has_labels && as_recorded(), Reason::Excluded)
    }

    fn is_included_caller(&self, named: &Named) -> bool {
        let (patterns, mut known) = (&self.choice.caller_include, self.callees.borrow_mut());
        !patterns.is_empty()
            && (self.survey.callees(named.function))
                .any(|callee| *known.entry(callee).or_insert_with(|| patterns.match_symbol(callee)))
    }

    fn check_limits(&self, named: &Named, limits: &Limits) -> Result<(), Reason> {
        let (survey, function) = (self.survey, named.function);
        let Limits { linkages, visibilities, .. } = limits;
        let (linkage, visibility) = named.binding();
        unless(linkages.as_ref().is_some_and(|list| !list.contains(&linkage)), Reason::Linkage)?;
        unless(visibilities.as_ref().is_some_and(|list| !list.contains(&visibility)), Reason::Visibility)?;

        let (plain, looping) =
            ((limits.bytes, limits.instructions), (limits.loop_bytes, limits.loop_instructions));
        let (bytes, instructions) =
            if plain != looping && survey.has_loop(function) { looping } else { plain };
        unless(function.bytes < bytes, Reason::FewBytes(bytes))?;
        unless(function.instructions < instructions, Reason::FewInstructions(instructions))?;
        let is_tiny_leaf = function.instructions < limits.leaf_instructions
            && !survey.makes_calls(function)
            && !survey.has_loop(function);
        unless(is_tiny_leaf, Reason::TinyLeaf(limits.leaf_instructions))?;

        let excluded = &self.choice.instruction_exclude;
        let has_excluded =
            || survey.disassembly(function).iter().flatten().any(|(_, text)| excluded.match_text(text));
        unless(!excluded.is_empty() && has_excluded(), Reason::Instruction)
    }
}

impl Named<'_> {
    /// Those of its widest alias. A function that has lost its name was not exported.
    pub(crate) fn binding(&self) -> (Linkage, Visibility) {
        self.aliases
            .first()
            .map_or((Linkage::Local, Visibility::Default), |best| (best.linkage, best.visibility))
    }
}

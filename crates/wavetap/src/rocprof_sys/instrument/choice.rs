//! Which functions the options ask for. The defaults are AMD's.

use std::env;

use anyhow::{Context, Result};
use wavetap_instrument::{
    Choice, Granularity, InternalLibraries, Internals, Limits, Linkage, ModuleFile, Pattern, Patterns,
    Visibility,
};

use super::options::{self, Coverage, InstrumentOptions, Mode, Selection};
use super::saved_lists;
use crate::cli;
use crate::instrument::{Subject, linked};

const SIZE_VARIABLE: &str = "ROCPROFSYS_DEFAULT_MIN_INSTRUCTIONS";
const DEFAULT_INSTRUCTIONS: u32 = 1024;
const BYTES_PER_INSTRUCTION: u32 = 4;

pub fn choice(options: &InstrumentOptions) -> Result<Choice> {
    let (asked, mode) = (&options.selection, options.mode);
    let patterns = |list: &Vec<Pattern>| Patterns::from(list.clone());
    let unit = options.coverage.filter(|unit| *unit != Coverage::None);
    let default_size = match env::var(SIZE_VARIABLE).ok().filter(|text| !text.is_empty()) {
        Some(text) => {
            text.trim().parse().ok().with_context(|| format!("{SIZE_VARIABLE} is {text:?}. Give a count"))?
        }
        None => DEFAULT_INSTRUCTIONS,
    };
    let timed = limits(asked, default_size, &[Linkage::Global, Linkage::Local, Linkage::Unique]);
    Ok(Choice {
        exe_only: asked.exe_only,
        max_library_functions: Some(asked.max_library_functions).filter(|most| *most > 0),
        internal_libraries: InternalLibraries {
            added: asked.internal_library_append.clone(),
            removed: asked.internal_library_remove.clone(),
            every_copy: asked.exclude_internal_lib_paths,
        },
        internal_function_include: patterns(&asked.internal_function_include),
        internal_module_include: patterns(&asked.internal_module_include),
        function_include: patterns(&asked.function_include),
        function_exclude: patterns(&asked.function_exclude),
        function_restrict: patterns(&asked.function_restrict),
        module_include: patterns(&asked.module_include),
        module_exclude: patterns(&asked.module_exclude),
        module_restrict: patterns(&asked.module_restrict),
        caller_include: patterns(&asked.caller_include),
        instruction_exclude: patterns(&asked.instruction_exclude),
        dynamic_callsites: asked.dynamic_callsites,
        allow_overlapping: asked.allow_overlapping,
        main_function: Some(options.main_function.clone()),
        times_only_main: mode == Mode::Sampling,
        listed: saved_lists::load(&asked.load_instr)?,
        timed: (mode != Mode::Coverage).then_some(timed),
        // Coverage that lacked the small and the inline functions would say little.
        counted: (mode == Mode::Coverage || unit.is_some()).then(|| limits(asked, 0, &[])),
        granularity: if unit == Some(Coverage::BasicBlock) {
            Granularity::BasicBlock
        } else {
            Granularity::Function
        },
        loops: asked.instrument_loops,
        traps: asked.traps,
        loop_traps: asked.loop_traps,
        labels: cli::labels(&options.label),
        ..Choice::default()
    })
}

/// An empty `default_linkages` is all.
fn limits(asked: &Selection, default_size: u32, default_linkages: &[Linkage]) -> Limits {
    // Of each pair, one alone switches the other off.
    let pair = |instructions: Option<u32>, bytes: Option<u32>| {
        instructions.or(bytes).map(|_| (instructions.unwrap_or(0), bytes.unwrap_or(0)))
    };
    let (instructions, bytes) = pair(asked.min_instructions, asked.min_address_range)
        .unwrap_or((default_size, default_size.saturating_mul(BYTES_PER_INSTRUCTION)));
    let (loop_instructions, loop_bytes) =
        pair(asked.min_instructions_loop, asked.min_address_range_loop).unwrap_or((instructions, bytes));
    let linkages = asked.linkage.iter().filter_map(|linkage| match linkage {
        options::Linkage::Global => Some(Linkage::Global),
        options::Linkage::Local => Some(Linkage::Local),
        options::Linkage::Unique => Some(Linkage::Unique),
        options::Linkage::Weak => Some(Linkage::Weak),
        options::Linkage::Unknown => None,
    });
    let visibilities = asked.visibility.iter().filter_map(|visibility| match visibility {
        options::Visibility::Default => Some(Visibility::Default),
        options::Visibility::Hidden => Some(Visibility::Hidden),
        options::Visibility::Internal => Some(Visibility::Internal),
        options::Visibility::Protected => Some(Visibility::Protected),
        options::Visibility::Unknown => None,
    });
    let by_default = (!default_linkages.is_empty()).then(|| default_linkages.into());
    Limits {
        internals: Internals::Assembly,
        linkages: (!asked.linkage.is_empty()).then(|| linkages.collect()).or(by_default),
        visibilities: (!asked.visibility.is_empty()).then(|| visibilities.collect()),
        instructions,
        bytes,
        loop_instructions,
        loop_bytes,
        leaf_instructions: 0,
    }
}

/// Makes internal what the internal libraries of `subject` link.
pub fn add_dependencies(internal: &mut InternalLibraries, subject: &Subject) {
    let mut libraries = linked(&subject.file.real_path).found;
    libraries.retain(|path| ModuleFile::open(path, false).is_ok_and(|file| internal.has(&file)));
    let dependencies = libraries.iter().flat_map(|library| linked(library).found);
    internal.added.extend(dependencies.map(|path| path.to_string_lossy().into()));
}

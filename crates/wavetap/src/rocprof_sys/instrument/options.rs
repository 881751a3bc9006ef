//! The command line of `rocprof-sys-instrument`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Arg, Args, Parser, ValueEnum};
use wavetap_instrument::Pattern;

use crate::cli::Label;
use crate::rocprof_sys::INSTRUMENT;
use crate::shims;

/// clap's short options have one letter.
const SPELT_OUT: [(&str, &str); 3] =
    [("-MI", "--module-include"), ("-ME", "--module-exclude"), ("-MR", "--module-restrict")];

/// As AMD's do, a switch may have a value.
trait Switch {
    fn switch(self, has_value: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, has_value: bool) -> Arg {
        let switch =
            self.action(clap::ArgAction::Set).num_args(0..=usize::from(has_value)).value_name("BOOL");
        let switch = switch.value_parser(BoolishValueParser::new()).hide_possible_values(true);
        switch.default_value("false").hide_default_value(true).default_missing_value("true")
    }
}

/// Instrument a program as it starts, or with -o write an instrumented copy of it or of a library.
#[derive(Parser)]
#[command(name = "rocprof-sys-instrument (wavetap)", version, args_override_self = true)]
pub struct InstrumentOptions {
    /// Write an instrumented copy, and run nothing [default: NAME here, or else NAME.inst or instrumented/NAME]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<Option<PathBuf>>,
    /// Time calls, sample stacks, or count what runs
    #[arg(short = 'M', long, default_value = "trace", ignore_case = true)]
    pub mode: Mode,
    /// What to count; under another mode, it is counted as well
    #[arg(long, num_args = 0..=1, default_missing_value = "function", ignore_case = true)]
    pub coverage: Option<Coverage>,
    /// Take the file for a program, even if it looks like a library
    #[arg(short, long, switch = true)]
    pub force: bool,
    /// The program and its arguments as one string, in place of those after --
    #[arg(short, long, conflicts_with = "program")]
    pub command: Option<OsString>,
    /// The function that is always probed
    #[arg(short, long, value_name = "NAME", default_value = "main")]
    pub main_function: String,
    /// Trace MPI's calls, as is the default
    #[arg(long, switch = true)]
    pub mpi: bool,
    /// Add these to each function's name
    #[arg(long, num_args = 1.., value_delimiter = ',', ignore_case = true)]
    pub label: Vec<Label>,
    /// Files of settings, which become the defaults of the run or the copy
    #[arg(short = 'C', long, value_name = "FILE", num_args = 1..)]
    pub config: Vec<PathBuf>,
    /// Variables, which do too
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., value_parser = variable)]
    pub env: Vec<(String, String)>,
    /// Libraries to load into the program, with or without their ending
    #[arg(long, value_name = "LIBRARY", num_args = 1..)]
    pub load: Vec<String>,
    /// Their functions to call at the start
    #[arg(long, value_name = "NAME", num_args = 1..)]
    pub init_functions: Vec<String>,
    /// And at the exit
    #[arg(long, value_name = "NAME", num_args = 1..)]
    pub fini_functions: Vec<String>,
    /// The program and its arguments, after --
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "command")]
    pub program: Vec<OsString>,

    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub reports: Reports,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub needless: Needless,
}

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// Take these functions, whatever their size
    #[arg(short = 'I', long, value_name = "RE", num_args = 1..)]
    pub function_include: Vec<Pattern>,
    /// Skip these
    #[arg(short = 'E', long, value_name = "RE", num_args = 1..)]
    pub function_exclude: Vec<Pattern>,
    /// Take only these
    #[arg(short = 'R', long, value_name = "RE", num_args = 1..)]
    pub function_restrict: Vec<Pattern>,
    /// Take the functions of these libraries or source files (-MI)
    #[arg(long, value_name = "RE", num_args = 1..)]
    pub module_include: Vec<Pattern>,
    /// Skip them (-ME)
    #[arg(long, value_name = "RE", num_args = 1..)]
    pub module_exclude: Vec<Pattern>,
    /// Take only them (-MR)
    #[arg(long, value_name = "RE", num_args = 1..)]
    pub module_restrict: Vec<Pattern>,
    /// Take the functions that call these
    #[arg(long, value_name = "RE", num_args = 1..)]
    pub caller_include: Vec<Pattern>,
    /// Skip functions with such an instruction, in Intel's syntax
    #[arg(long, value_name = "RE", num_args = 1..)]
    pub instruction_exclude: Vec<Pattern>,
    /// Take these functions, although they are internal
    #[arg(long, value_name = "RE", num_args = 1..)]
    pub internal_function_include: Vec<Pattern>,
    /// Look at these libraries, although they are internal
    #[arg(long, value_name = "RE", num_args = 1..)]
    pub internal_module_include: Vec<Pattern>,
    /// More libraries to count as internal
    #[arg(long, value_name = "LIBRARY", num_args = 1..)]
    pub internal_library_append: Vec<String>,
    /// Libraries not to count as internal
    #[arg(long, value_name = "LIBRARY", num_args = 1..)]
    pub internal_library_remove: Vec<String>,
    /// What internal libraries link is internal too
    #[arg(long, switch = true)]
    pub internal_library_deps: bool,
    /// So is a program's own copy of one
    #[arg(long, switch = true)]
    pub exclude_internal_lib_paths: bool,
    /// Skip all shared libraries
    #[arg(long, switch = true)]
    pub exe_only: bool,
    /// Skip a library with more functions, unless a pattern includes or restricts; 0 is no limit
    #[arg(long, value_name = "N", default_value = "0")]
    pub max_library_functions: usize,
    /// [default: global local unique]
    #[arg(long, num_args = 1.., value_delimiter = ',', ignore_case = true)]
    pub linkage: Vec<Linkage>,
    /// [default: all]
    #[arg(long, num_args = 1.., value_delimiter = ',', ignore_case = true)]
    pub visibility: Vec<Visibility>,
    /// Skip functions with fewer [default: 1024, or 0 with -r]
    #[arg(short = 'i', long, value_name = "N")]
    pub min_instructions: Option<u32>,
    /// Skip functions with fewer bytes [default: 4096, or 0 with -i]
    #[arg(short = 'r', long, value_name = "BYTES")]
    pub min_address_range: Option<u32>,
    /// In place of -i, for a function with a loop
    #[arg(long, value_name = "N")]
    pub min_instructions_loop: Option<u32>,
    /// In place of -r, for one
    #[arg(long, value_name = "BYTES")]
    pub min_address_range_loop: Option<u32>,
    /// Time outermost loops too
    #[arg(short = 'l', long, switch = true)]
    pub instrument_loops: bool,
    /// Take functions that call through a pointer
    #[arg(long, switch = true)]
    pub dynamic_callsites: bool,
    /// Use a trap where a function has no room for a jump
    #[arg(long, switch = true)]
    pub traps: bool,
    /// And where a loop has none
    #[arg(long, switch = true)]
    pub loop_traps: bool,
    /// Take functions that other code leads into
    #[arg(long, switch = true)]
    pub allow_overlapping: bool,
    /// Every module's source files are read when they are needed, with or without this
    #[arg(long, switch = true)]
    pub parse_all_modules: bool,
    /// Take the functions in these instrumented or coverage reports, as JSON or XML, and no others
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub load_instr: Vec<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Reports")]
pub struct Reports {
    /// Write the reports, and do no more
    #[arg(long, switch = true)]
    pub simulate: bool,
    /// Write the reports too
    #[arg(long, switch = true)]
    pub dump_info: bool,
    #[arg(long, num_args = 1.., value_delimiter = ',', default_value = "txt,json", ignore_case = true)]
    pub print_format: Vec<ReportFormat>,
    /// Write them to DIR/instrumentation, and not under the output folder
    #[arg(long, value_name = "DIR")]
    pub print_dir: Option<PathBuf>,
    /// JSON and XML also have each block's instructions
    #[arg(long, switch = true)]
    pub print_instructions: bool,
    /// Also list the functions that cannot be probed
    #[arg(long, switch = true)]
    pub all_functions: bool,
    /// Print that list
    #[arg(long, value_name = "AS", num_args = 0..=1, default_missing_value = "functions")]
    pub print_available: Option<Shape>,
    #[arg(long, value_name = "AS", num_args = 0..=1, default_missing_value = "functions")]
    pub print_instrumented: Option<Shape>,
    #[arg(long, value_name = "AS", num_args = 0..=1, default_missing_value = "functions")]
    pub print_excluded: Option<Shape>,
    #[arg(long, value_name = "AS", num_args = 0..=1, default_missing_value = "functions")]
    pub print_overlapping: Option<Shape>,
    #[arg(long, value_name = "AS", num_args = 0..=1, default_missing_value = "functions")]
    pub print_coverage: Option<Shape>,
}

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// 1 tells of each module, and 2 of each function; below 0, only warnings are told
    #[arg(short, long, value_name = "LEVEL", num_args = 0..=1, default_value = "0", default_missing_value = "1")]
    #[arg(allow_negative_numbers = true)]
    pub verbose: i32,
    /// The same as -v 2
    #[arg(long, switch = true)]
    pub debug: bool,
    /// Stop at a warning, before anything runs or is written
    #[arg(short, long, switch = true)]
    pub error: bool,
    /// How many lines of the log come with an error; below 0, all
    #[arg(long, value_name = "N", default_value = "0", allow_negative_numbers = true)]
    pub log: i64,
    /// Write the whole log to this file
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Accepted, but without effect")]
pub struct Needless {
    #[arg(short = 'L', long, value_name = "FILE", num_args = 1..)]
    library: Vec<OsString>,
    #[arg(long, value_name = "shared|static")]
    prefer: Option<String>,
    #[arg(short, long, value_name = "N")]
    batch_size: Option<u64>,
    #[arg(long, value_name = "FILE", num_args = 1..)]
    dyninst_rt: Vec<OsString>,
    #[arg(long, value_name = "OPTION", num_args = 1..)]
    dyninst_options: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    Trace,
    Sampling,
    Coverage,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Coverage {
    None,
    Function,
    BasicBlock,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Linkage {
    Global,
    Local,
    Unique,
    Weak,
    /// No function has it
    Unknown,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Visibility {
    Default,
    Hidden,
    Internal,
    Protected,
    /// No function has it
    Unknown,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    #[value(alias = "text")]
    Txt,
    Json,
    Xml,
}

/// A `+` gives signatures in place of names.
#[derive(Clone, Copy, ValueEnum)]
pub enum Shape {
    Functions,
    #[value(name = "functions+")]
    Signatures,
    Modules,
    Pair,
    #[value(name = "pair+")]
    PairWithSignature,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    parts
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("give NAME=VALUE, and put -- before the program")
}

impl InstrumentOptions {
    /// `None` unless wavetap was called by this name, or with it as its command.
    pub fn parse_if_called() -> Option<InstrumentOptions> {
        let is_command = env::args_os().nth(1).is_some_and(|word| word == INSTRUMENT);
        let skipped = if shims::called_as(INSTRUMENT) { 0 } else { is_command.then_some(1)? };
        let mut words: Vec<_> = env::args_os().skip(skipped).collect();
        for word in words.iter_mut().take_while(|word| *word != "--") {
            let text = word.to_string_lossy();
            let name = text.split('=').next().unwrap_or_default();
            if let Some((short, long)) = SPELT_OUT.iter().find(|(short, _)| *short == name) {
                *word = text.replacen(short, long, 1).into();
            }
        }
        Some(InstrumentOptions::parse_from(words))
    }
}

impl Needless {
    pub fn given(&self) -> Vec<&'static str> {
        let all = [
            ("--library", !self.library.is_empty()),
            ("--prefer", self.prefer.is_some()),
            ("--batch-size", self.batch_size.is_some()),
            ("--dyninst-rt", !self.dyninst_rt.is_empty()),
            ("--dyninst-options", !self.dyninst_options.is_empty()),
        ];
        all.into_iter().filter_map(|(name, is_given)| is_given.then_some(name)).collect()
    }
}

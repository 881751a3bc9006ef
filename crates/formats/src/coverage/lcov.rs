//! lcov's tracefile: a record for each source file, summed over the modules that have code from it.

use std::collections::BTreeMap;
use std::io::{self, Write};

use wavetap_model::{Coverage, units};

use super::on_one_line;

pub const START: &str = "TN:\n";

#[derive(Default)]
struct Source {
    /// The first line and the calls, by symbol.
    functions: BTreeMap<String, (u32, u64)>,
    lines: BTreeMap<u32, u64>,
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// Gives a sentence on what it had to leave out, if anything.
pub fn write(modules: &[Coverage], out: &mut dyn Write) -> io::Result<String> {
    let (mut sources, mut unplaced) = (BTreeMap::<&str, Source>::new(), 0);
    for module in modules {
        for ((file, line), count) in module.lines() {
            add(sources.entry(file).or_default().lines.entry(line).or_default(), count);
        }
        for function in &module.functions {
            if function.file.is_empty() || function.line == 0 {
                unplaced += 1;
                continue;
            }
            // lcov takes a symbol, which it can demangle, and ends it at a comma.
            let symbol = if function.symbol.is_empty() { &function.name } else { &function.symbol };
            let (source, symbol) =
                (sources.entry(&function.file).or_default(), on_one_line(symbol).replace(',', ";"));
            add(&mut source.functions.entry(symbol).or_insert((function.line, 0)).1, function.calls);
            // genhtml refuses a function with no line.
            if function.blocks.is_empty() {
                add(source.lines.entry(function.line).or_default(), function.calls);
            }
        }
    }
    write!(out, "{START}")?;
    for (file, Source { functions, lines }) in &sources {
        writeln!(out, "SF:{}", on_one_line(file))?;
        functions.iter().try_for_each(|(symbol, (line, _))| writeln!(out, "FN:{line},{symbol}"))?;
        functions.iter().try_for_each(|(symbol, (_, calls))| writeln!(out, "FNDA:{calls},{symbol}"))?;
        let called = functions.values().filter(|(_, calls)| *calls > 0).count();
        writeln!(out, "FNF:{}\nFNH:{called}", functions.len())?;
        lines.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        let run = lines.values().filter(|count| **count > 0).count();
        writeln!(out, "LF:{}\nLH:{run}\nend_of_record", lines.len())?;
    }
    Ok(match unplaced {
        0 => String::new(),
        _ => format!(
            "The lcov file leaves out {} with no source line. Build with -g, or see `-f coverage`.\n",
            units::counted(unplaced, "function")
        ),
    })
}

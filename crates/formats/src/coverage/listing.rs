//! For each module, its totals and a row for each function.

use std::io::{self, Write};

use wavetap_model::{Coverage, Covered, CoveredFunction};

use super::on_one_line;

pub const START: &str = "Coverage of ";

fn fraction(Covered { covered, all }: Covered) -> String {
    if all == 0 { "-".into() } else { format!("{covered}/{all}") }
}

pub fn write(modules: &[Coverage], out: &mut dyn Write) -> io::Result<()> {
    for (index, module) in modules.iter().enumerate() {
        let gap = if index == 0 { "" } else { "\n" };
        writeln!(out, "{gap}{START}{}\n{}\n", on_one_line(&module.module), module.totals())?;
        writeln!(out, "{:>14} {:>11} {:>11} {:>12}  function", "calls", "blocks", "lines", "address")?;
        let mut functions: Vec<_> = module.functions.iter().collect();
        functions.sort_by_key(|function| (&function.file, function.line, function.address));
        for function @ CoveredFunction { name, file, line, address, calls, .. } in functions {
            let blocks = fraction(Covered::of(function.blocks.iter().map(|block| block.count)));
            let lines = fraction(Covered::of(function.lines(&module.files).into_values()));
            let place = if file.is_empty() { String::new() } else { format!(" ({file}:{line})") };
            let name = on_one_line(&format!("{name}{place}"));
            writeln!(out, "{calls:>14} {blocks:>11} {lines:>11} {address:>#12x}  {name}")?;
        }
    }
    Ok(())
}

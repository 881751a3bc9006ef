//! Writes what ran and what did not: as lcov's tracefile, and as a table.

mod lcov;
mod listing;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use wavetap_model::{Catalog, Coverage, Event};

pub use self::lcov::START as LCOV_START;
pub use self::listing::START as TEXT_START;
use crate::Destination;
use crate::output::{Members, Writer};

pub const LCOV_ENDING: &str = "coverage.info";
pub const TEXT_ENDING: &str = "coverage.txt";

pub struct Lcov(pub Destination);
pub struct Listing(pub Destination);

impl Writer for Lcov {
    fn write(&mut self, _: &Catalog, _: &[Event]) -> io::Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, catalog: &Catalog, _: &Members) -> io::Result<String> {
        save(&self.0.file(LCOV_ENDING), catalog, lcov::write)
    }
}

impl Writer for Listing {
    fn write(&mut self, _: &Catalog, _: &[Event]) -> io::Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, catalog: &Catalog, _: &Members) -> io::Result<String> {
        save(&self.0.file(TEXT_ENDING), catalog, |modules, out| {
            listing::write(modules, out).map(|()| String::new())
        })
    }
}

/// `write` gives what the user should be told, and so does this.
fn save(
    path: &Path,
    catalog: &Catalog,
    write: impl FnOnce(&[Coverage], &mut dyn Write) -> io::Result<String>,
) -> io::Result<String> {
    if catalog.coverage.is_empty() {
        let name = path.file_name().unwrap_or_default().display();
        return Ok(format!(
            "{name} was not written, since the profile has no coverage. `wavetap instrument --coverage \
             basic_block` records it.\n"
        ));
    }
    let mut out = BufWriter::new(File::create(path)?);
    let remark = write(&Coverage::join(&catalog.coverage), &mut out)?;
    out.flush().map(|()| remark)
}

/// A name must not be able to begin a line of its own.
fn on_one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use wavetap_model::{CoveredBlock, CoveredFunction};

    use super::*;

    /// Its count and its lines.
    type Block<'a> = (u64, &'a [(u32, u32)]);

    fn function(name: &str, line: u32, calls: u64, blocks: &[Block]) -> CoveredFunction {
        let block = |(address, (count, lines)): (u64, &Block)| CoveredBlock {
            address,
            bytes: 1,
            count: *count,
            lines: lines.to_vec(),
        };
        let (file, blocks) =
            (if line == 0 { "" } else { "/a.c" }.into(), (0..).zip(blocks).map(block).collect());
        CoveredFunction {
            name: name.into(),
            symbol: format!("_{name}"),
            file,
            line,
            address: line.into(),
            calls,
            blocks,
        }
    }

    fn module(functions: Vec<CoveredFunction>) -> Coverage {
        Coverage { module: "/app".into(), files: vec!["/a.c".into(), "/a.h".into()], functions }
    }

    fn with_blocks() -> Coverage {
        module(vec![
            function("f", 1, 2, &[(2, &[(0, 1), (0, 2)]), (9, &[(0, 2), (1, 5)]), (0, &[(0, 3)])]),
            function("g\nDA:1,1", 7, 0, &[(0, &[(0, 7), (1, 5)])]),
            function("bare", 0, 1, &[(1, &[])]),
        ])
    }

    fn lcov_of(modules: &[Coverage]) -> (String, String) {
        let mut out = Vec::new();
        let remark = lcov::write(modules, &mut out).unwrap();
        (String::from_utf8(out).unwrap(), remark)
    }

    #[test]
    fn lcov_has_a_record_for_each_source() {
        let (text, remark) = lcov_of(&[with_blocks()]);
        let expected = "TN:\nSF:/a.c\nFN:1,_f\nFN:7,_g DA:1;1\nFNDA:2,_f\nFNDA:0,_g DA:1;1\nFNF:2\nFNH:1\n\
            DA:1,2\nDA:2,9\nDA:3,0\nDA:7,0\nLF:4\nLH:2\nend_of_record\n\
            SF:/a.h\nFNF:0\nFNH:0\nDA:5,9\nLF:1\nLH:1\nend_of_record\n";
        assert_eq!(text, expected);
        assert!(remark.contains("1 function"));
    }

    #[test]
    fn without_blocks_a_function_stands_for_its_first_line_and_modules_add_up() {
        let one = module(vec![function("f", 4, 3, &[])]);
        let expected = "TN:\nSF:/a.c\nFN:4,_f\nFNDA:6,_f\nFNF:1\nFNH:1\nDA:4,6\nLF:1\nLH:1\nend_of_record\n";
        assert_eq!(lcov_of(&[one.clone(), one]), (expected.into(), String::new()));
    }

    #[test]
    fn the_listing_has_a_row_for_each_function() {
        let mut out = Vec::new();
        listing::write(&[with_blocks()], &mut out).unwrap();
        let text = String::from_utf8(out).unwrap();
        let rows: Vec<_> =
            text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
        assert_eq!(rows[1], "2 of 3 functions (67%), 3 of 5 blocks (60%), 3 of 5 lines (60%)");
        assert_eq!(
            rows[4..],
            ["1 1/1 - 0x0 bare", "2 2/3 3/4 0x1 f (/a.c:1)", "0 0/1 0/2 0x7 g DA:1,1 (/a.c:7)"]
        );
    }
}

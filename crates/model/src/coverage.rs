//! Which functions and basic blocks of a module ran, and how often.
//!
//! Journals store these as JSON, so a field may be added with a default but never renamed.

use std::collections::BTreeMap;
use std::fmt;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::units;

/// All of a module or a part of it, in one process or several.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// Its path.
    pub module: String,
    /// The sources that its blocks' lines are in.
    pub files: Vec<String>,
    pub functions: Vec<CoveredFunction>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoveredFunction {
    /// Demangled.
    pub name: String,
    pub symbol: String,
    /// Where it begins. Empty and zero if unknown.
    pub file: String,
    pub line: u32,
    pub address: u64,
    pub calls: u64,
    /// Empty for coverage by function.
    pub blocks: Vec<CoveredBlock>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoveredBlock {
    pub address: u64,
    pub bytes: u32,
    pub count: u64,
    /// Each as a place in the module's `files`, and a line.
    pub lines: Vec<(u32, u32)>,
}

/// How many of some things ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Covered {
    pub covered: u64,
    pub all: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CoverageTotals {
    pub functions: Covered,
    pub blocks: Covered,
    pub lines: Covered,
}

impl Covered {
    /// From how often each ran.
    pub fn of(counts: impl IntoIterator<Item = u64>) -> Covered {
        counts.into_iter().fold(Covered::default(), |Covered { covered, all }, count| Covered {
            covered: covered + u64::from(count > 0),
            all: all + 1,
        })
    }
}

impl CoverageTotals {
    /// A line that has code in several modules counts once.
    pub fn of(modules: &[Coverage]) -> CoverageTotals {
        let functions = || modules.iter().flat_map(|module| &module.functions);
        let mut lines = HashMap::<_, u64>::default();
        for (place, count) in modules.iter().flat_map(Coverage::lines) {
            *lines.entry(place).or_default() |= count;
        }
        CoverageTotals {
            functions: Covered::of(functions().map(|function| function.has_run().into())),
            blocks: Covered::of(functions().flat_map(|function| &function.blocks).map(|block| block.count)),
            lines: Covered::of(lines.into_values()),
        }
    }
}

/// Such as `2 of 3 functions (67%), 3 of 5 blocks (60%)`.
impl fmt::Display for CoverageTotals {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let kinds = [(self.functions, "function"), (self.blocks, "block"), (self.lines, "line")];
        let parts =
            kinds.into_iter().filter(|(part, _)| part.all > 0).map(|(Covered { covered, all }, noun)| {
                format!(
                    "{} of {} ({})",
                    units::count(covered),
                    units::counted(all, noun),
                    units::percent(covered, all)
                )
            });
        out.write_str(&Vec::from_iter(parts).join(", "))
    }
}

impl Coverage {
    /// A part has about this many functions, blocks and lines.
    const PART_ITEMS: usize = 20_000;

    /// Whether each line's file is listed.
    pub fn is_sound(&self) -> bool {
        self.functions
            .iter()
            .flat_map(CoveredFunction::places)
            .all(|(file, _)| (*file as usize) < self.files.len())
    }

    /// Parts that are each small enough for a definition. It must be sound.
    pub fn into_parts(self) -> Vec<Coverage> {
        let Coverage { module, files, functions } = self;
        let (mut parts, mut numbers, mut items) = (Vec::<Coverage>::new(), HashMap::default(), usize::MAX);
        for mut function in functions {
            if items >= Coverage::PART_ITEMS {
                parts.push(Coverage { module: module.clone(), ..Coverage::default() });
                (numbers, items) = Default::default();
            }
            items += 1 + function.blocks.len() + function.places().count();
            let part = parts.last_mut().expect("the first function begins one");
            function.move_files(&files, &mut part.files, &mut numbers);
            part.functions.push(function);
        }
        parts
    }

    /// One for each module, by path, with the counts of its `parts` added up. They must be sound.
    pub fn join(parts: &[Coverage]) -> Vec<Coverage> {
        let mut modules = BTreeMap::<_, (Vec<String>, HashMap<_, _>, BTreeMap<_, CoveredFunction>)>::new();
        for part in parts {
            let (files, numbers, functions) = modules.entry(&part.module).or_default();
            for function in &part.functions {
                let key = (function.address, &function.symbol);
                let mut function = function.clone();
                function.move_files(&part.files, files, numbers);
                match functions.get_mut(&key) {
                    Some(known) => known.add(function),
                    None => _ = functions.insert(key, function),
                }
            }
        }
        let whole = modules.into_iter().map(|(module, (files, _, functions))| Coverage {
            module: module.clone(),
            files,
            functions: functions.into_values().collect(),
        });
        whole.collect()
    }

    pub fn totals(&self) -> CoverageTotals {
        CoverageTotals::of(std::slice::from_ref(self))
    }

    /// How often each line ran, by file and line: the sum over the functions that have code for it.
    pub fn lines(&self) -> BTreeMap<(&str, u32), u64> {
        let mut all = BTreeMap::<_, u64>::new();
        for (place, count) in self.functions.iter().flat_map(|function| function.lines(&self.files)) {
            all.entry(place).and_modify(|sum| *sum = sum.saturating_add(count)).or_insert(count);
        }
        all
    }
}

impl CoveredFunction {
    pub fn has_run(&self) -> bool {
        self.calls > 0 || self.blocks.iter().any(|block| block.count > 0)
    }

    /// Each line with the largest count among its blocks. `files` are the module's.
    pub fn lines<'a>(&self, files: &'a [String]) -> BTreeMap<(&'a str, u32), u64> {
        let mut lines = BTreeMap::<_, u64>::new();
        for block in &self.blocks {
            for &(file, line) in block.lines.iter().filter(|(_, line)| *line > 0) {
                let most = lines.entry((files[file as usize].as_str(), line)).or_default();
                *most = block.count.max(*most);
            }
        }
        lines
    }

    fn places(&self) -> impl Iterator<Item = &(u32, u32)> {
        self.blocks.iter().flat_map(|block| &block.lines)
    }

    /// Points its lines into another list of files, of which `numbers` has the places.
    fn move_files<'a>(
        &mut self,
        from: &'a [String],
        to: &mut Vec<String>,
        numbers: &mut HashMap<&'a str, u32>,
    ) {
        for (file, _) in self.blocks.iter_mut().flat_map(|block| &mut block.lines) {
            *file = *numbers.entry(&from[*file as usize]).or_insert_with_key(|path| {
                to.push(path.to_string());
                to.len() as u32 - 1
            });
        }
    }

    fn add(&mut self, other: CoveredFunction) {
        self.calls = self.calls.saturating_add(other.calls);
        self.blocks.extend(other.blocks);
        self.blocks.sort_by_key(|block| block.address);
        self.blocks.dedup_by(|later, first| {
            let is_same = later.address == first.address;
            first.count = first.count.saturating_add(if is_same { later.count } else { 0 });
            is_same
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(functions: u64) -> Coverage {
        let function = |address: u64| CoveredFunction {
            address,
            calls: 1,
            blocks: Vec::from([(0, 2), (1, 5)].map(|(offset, count)| CoveredBlock {
                address: address + offset,
                bytes: 1,
                count,
                lines: vec![((address / 9000) as u32, 7)],
            })),
            ..CoveredFunction::default()
        };
        let files = vec!["a.c".into(), "b.c".into()];
        Coverage { module: "app".into(), files, functions: (0..functions).map(function).collect() }
    }

    #[test]
    fn parts_join_to_the_whole() {
        let parts = module(10_000).into_parts();
        assert!(parts.len() > 1 && parts.iter().all(Coverage::is_sound));
        assert!(Coverage::join(&parts) == [module(10_000)]);
    }

    #[test]
    fn a_line_has_its_busiest_block_of_each_function_and_rank() {
        let joined = Coverage::join(&[module(3), module(3)]);
        assert_eq!(joined[0].functions.iter().map(|function| function.calls).collect::<Vec<_>>(), [2; 3]);
        assert_eq!(Vec::from_iter(joined[0].lines()), [(("a.c", 7), 2 * 3 * 5)]);
    }
}

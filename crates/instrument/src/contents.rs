//! What a plan's numbers stand for: a name for each region, and a function or block for each counter.

use std::collections::HashMap;

use wavetap_model::{Coverage, CoveredBlock, CoveredFunction, Function, FunctionKind};
use wavetap_patch::{Counter, Patches, Region};
use wavetap_symbols::Declaration;

use crate::study::{Extent, Study, study};
use crate::{Choice, ModuleFile, Skip, Tally};

#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// By the probes' numbers, each with its line.
    pub regions: Vec<(Function, u32)>,
    /// With counts of zero, for [`fill_coverage`].
    pub coverage: Option<Coverage>,
    pub tally: Tally,
}

pub struct Probes {
    /// Empty if the tally has no probed function.
    pub patches: Patches,
    pub contents: Contents,
}

/// For a module in memory.
pub fn probe(file: &ModuleFile, choice: &Choice) -> Result<Probes, Skip> {
    study(file, choice, Extent::Chosen, |study| {
        Ok(Probes { patches: study.plan.patches(), contents: study.contents() })
    })
}

/// The counters are in the order of the coverage's functions, and those of a function's blocks follow its own.
pub fn fill_coverage(coverage: &mut Coverage, counts: impl IntoIterator<Item = u64>) {
    let places = coverage.functions.iter_mut().flat_map(|function| {
        [&mut function.calls].into_iter().chain(function.blocks.iter_mut().map(|block| &mut block.count))
    });
    places.zip(counts).for_each(|(place, count)| *place = count);
}

impl Study<'_> {
    pub(crate) fn contents(&self) -> Contents {
        Contents {
            regions: self.plan.regions.iter().map(|region| self.describe(region)).collect(),
            coverage: (!self.plan.counters.is_empty()).then(|| self.coverage()),
            tally: self.tally(),
        }
    }

    fn describe(&self, region: &Region) -> (Function, u32) {
        let (named, labels) = (self.named(region.function), self.choice.labels);
        let (name, Declaration { file, line }) = match region.of_loop {
            Some(address) => named.of_loop(address, labels),
            None => (named.labelled(labels), named.declaration().clone()),
        };
        let kind = if named.aliases.is_empty() { FunctionKind::Nameless } else { FunctionKind::Native };
        (Function { kind, name, module: self.file.path.to_string_lossy().into(), file }, line)
    }

    fn coverage(&self) -> Coverage {
        let (mut files, mut numbers, mut functions) = (Vec::new(), HashMap::new(), Vec::new());
        for Counter { function, block } in &self.plan.counters {
            let Some(block) = block else {
                let named = self.named(*function);
                let Declaration { file, line } = named.declaration().clone();
                let (name, symbol, address) = (named.name(), named.mangled(), named.function.address.into());
                functions.push(CoveredFunction { name, symbol, file, line, address, ..Default::default() });
                continue;
            };
            let mut number = |(file, line)| {
                let number = numbers.entry(file).or_insert_with(|| {
                    files.push(String::from(file));
                    files.len() as u32 - 1
                });
                (*number, line)
            };
            let places = self.sources.into_iter().flat_map(|sources| sources.lines(block.start, block.end));
            let mut lines: Vec<_> = places.map(&mut number).collect();
            lines.sort_unstable();
            lines.dedup();
            let block =
                CoveredBlock { address: block.start.into(), bytes: block.len() as u32, count: 0, lines };
            functions.last_mut().expect("a function's own counter comes first").blocks.push(block);
        }
        Coverage { module: self.file.path.to_string_lossy().into(), files, functions }
    }
}

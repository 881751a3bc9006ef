//! Every function of a module, and what it would get.

use std::collections::HashSet;

use wavetap_patch::{Linkage, Obstacle, Visibility};

use crate::study::{Extent, study};
use crate::{Choice, Labels, ModuleFile, Reason, Skip, Tally};

pub struct Entry {
    pub address: u32,
    pub bytes: u32,
    pub instructions: u32,
    /// Demangled.
    pub name: String,
    /// Mangled, or the name if there is none.
    pub symbol: String,
    /// The name with its types, as far as they are known.
    pub signature: String,
    /// Empty and zero if unknown.
    pub file: String,
    pub line: u32,
    pub linkage: Linkage,
    pub visibility: Visibility,
    pub is_overlapping: bool,
    pub is_timed: bool,
    pub is_counted: bool,
    pub has_trap: bool,
    /// Why it is neither timed nor counted.
    pub reason: Option<Reason>,
    /// If they were asked for: each basic block, as the address and text of its instructions.
    pub blocks: Vec<Vec<(u32, String)>>,
}

impl Entry {
    /// False if no option would get it a probe.
    pub fn can_be_probed(&self) -> bool {
        !matches!(self.reason, Some(Reason::Obstacle(obstacle)) if obstacle != Obstacle::NeedsTrap)
    }
}

/// By address, without PLT stubs and cold parts.
pub fn list(file: &ModuleFile, choice: &Choice, with_blocks: bool) -> Result<(Vec<Entry>, Tally), Skip> {
    study(file, choice, Extent::Whole, |study| {
        let trapped: HashSet<_> = study.plan.trapped().collect();
        let entry = |place| {
            let (named, outcome) = (study.named(place), study.outcome(place));
            let (function, (linkage, visibility)) = (named.function, named.binding());
            Entry {
                address: function.address,
                bytes: function.bytes,
                instructions: function.instructions,
                name: named.name(),
                symbol: named.mangled(),
                signature: named.labelled(Labels { arguments: true, result: true, ..choice.labels }),
                file: named.declaration().file.clone(),
                line: named.declaration().line,
                linkage,
                visibility,
                is_overlapping: function.has_side_entries || function.obstacle == Some(Obstacle::Nested),
                is_timed: outcome.is_ok_and(|wish| wish.time),
                is_counted: outcome.is_ok_and(|wish| wish.count_calls),
                has_trap: trapped.contains(&place),
                reason: outcome.err(),
                blocks: if with_blocks { study.survey.disassembly(function) } else { Vec::new() },
            }
        };
        Ok(((0..study.verdicts.len()).map(entry).collect(), study.tally()))
    })
}

//! How many functions were probed and skipped, in words.

use serde::{Deserialize, Serialize};
use wavetap_model::units::{count, counted};
use wavetap_patch::Obstacle;

use crate::Reason;
use crate::study::Study;

const MAX_EXAMPLES: usize = 2;

/// Of one module or several. Rewritten files store it, so a field may be added but never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Those with a probe.
    pub modules: u64,
    pub probed: u64,
    /// By a rule. Those that a list of names simply lacks are not counted.
    pub left_out: u64,
    /// They were chosen, but cannot be patched.
    pub refused: u64,
    /// Of those, the ones that a trap would serve.
    pub needing_traps: u64,
    /// A few of the refused, each as its name and why.
    pub examples: Vec<String>,
}

impl Tally {
    pub fn add(&mut self, other: &Tally) {
        self.modules += other.modules;
        self.probed += other.probed;
        self.left_out += other.left_out;
        self.refused += other.refused;
        self.needing_traps += other.needing_traps;
        self.examples
            .extend(other.examples.iter().take(MAX_EXAMPLES.saturating_sub(self.examples.len())).cloned());
    }

    pub fn describe(&self) -> String {
        let mut text = match self.probed {
            0 => "No function was probed".into(),
            _ => {
                format!("Probed {} in {}", counted(self.probed, "function"), counted(self.modules, "module"))
            }
        };
        if self.left_out + self.refused == 0 {
            return text + ".";
        }
        text += &format!(", and skipped {}", count(self.left_out + self.refused));
        if self.refused > 0 {
            text += &format!(
                ", of which {} cannot be patched ({})",
                count(self.refused),
                self.examples.join("; ")
            );
        }
        if self.needing_traps > 0 {
            text += &format!(". `instrument --traps` takes {} more", count(self.needing_traps));
        }
        text + ". `instrument --simulate` gives each reason."
    }
}

impl Study<'_> {
    pub(crate) fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for (function, verdict) in self.verdicts.iter().enumerate() {
            match (verdict, self.outcome(function)) {
                (Ok(_), Ok(_)) => tally.probed += 1,
                (Ok(_), Err(reason)) => {
                    tally.refused += 1;
                    tally.needing_traps += u64::from(reason == Reason::Obstacle(Obstacle::NeedsTrap));
                    if tally.examples.len() < MAX_EXAMPLES {
                        let name = wavetap_symbols::outline(&self.named(function).name());
                        tally.examples.push(format!("{name} {reason}"));
                        tally.examples.dedup();
                    }
                }
                (Err(Reason::NotAsked | Reason::InternalLibrary), _) => {}
                (Err(_), _) => tally.left_out += 1,
            }
        }
        Tally { modules: u64::from(tally.probed > 0), ..tally }
    }
}

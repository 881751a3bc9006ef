//! The way from a probe's trampoline back to the code that it stands for.

use wavetap_wire::probes::{Patched, Row};

use crate::rules::Rule;
use crate::{Loader, Memory};

/// The list is in the process's own memory, and so may seem to have no end.
const MAX_PATCHED: usize = 1 << 12;

impl Loader {
    /// The modules that have probes.
    pub fn patched(self, memory: &mut impl Memory) -> impl Iterator<Item = Patched> {
        let mut next = Some(self.patched).filter(|list| *list != 0).and_then(|list| memory.word(list, 0));
        (0..MAX_PATCHED).map_while(move |_| {
            let entry: Patched = memory.value(next.filter(|next| *next != 0)?, 0)?;
            next = Some(entry.next);
            Some(entry)
        })
    }

    pub(crate) fn way_back(self, memory: &mut impl Memory, address: u64) -> Option<Rule> {
        let holds = |[start, end]: [u64; 2]| (start..end).contains(&address);
        let entry = self.patched(memory).find(|entry| holds(entry.code) || holds(entry.module))?;
        let row = if holds(entry.code) {
            last_row_by(memory, entry.rows, address - entry.code[0])?
        } else {
            let place = address.wrapping_sub(entry.bias);
            last_row_by(memory, entry.islands, place).filter(|island| u64::from(island.place) == place)?
        };
        let offset =
            (entry.bias.wrapping_add(row.origin.into()).wrapping_sub(address) as i64).try_into().ok()?;
        Some(Rule { register: (row.pushed / 8) as u8, offset, ..Rule::of(Rule::MOVED) })
    }
}

fn last_row_by(memory: &mut impl Memory, [rows, count]: [u64; 2], place: u64) -> Option<Row> {
    let (mut low, mut high, mut found) = (0, count.min(u32::MAX.into()), None);
    while low < high {
        let middle = (low + high) / 2;
        let row: Row = memory.value(rows, middle * size_of::<Row>() as u64)?;
        if u64::from(row.place) <= place {
            (low, found) = (middle + 1, Some(row));
        } else {
            high = middle;
        }
    }
    found
}

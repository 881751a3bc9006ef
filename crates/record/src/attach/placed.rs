//! An image of probes as another process holds it, and the pages of code that it changes. None of it is trusted.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use wavetap_wire::probes::{Edit, Image, PAGE, Patched, Row};

const MAX_IMAGE_BYTES: u64 = 1 << 30;

pub struct Placed {
    pub entry: Patched,
    /// The image's bytes, aligned.
    words: Vec<u32>,
}

impl Placed {
    /// `None` too for one that cannot be undone: it is a rewritten file's, or has traps.
    pub fn read(entry: Patched, memory: &File) -> Option<Placed> {
        let [address, length] = entry.image;
        let mut words =
            vec![0; Some(length).filter(|length| *length <= MAX_IMAGE_BYTES)?.div_ceil(4) as usize];
        memory.read_exact_at(bytemuck::cast_slice_mut(&mut words), address).ok()?;
        Image::parse(bytemuck::cast_slice(&words))
            .filter(|image| image.layout.base == 0 && image.traps.is_empty())?;
        Some(Placed { entry, words })
    }

    fn image(&self) -> Image<'_> {
        Image::parse(bytemuck::cast_slice(&self.words)).unwrap_or_default()
    }

    /// Whether `address` is in its trampolines.
    pub fn runs(&self, address: u64) -> bool {
        (self.entry.code[0]..self.entry.code[1]).contains(&address)
    }

    /// The place in the original code that is as good as this one in the trampolines.
    pub fn origin_of(&self, address: u64) -> Option<u64> {
        self.row_at(self.image().rows, address.wrapping_sub(self.entry.code[0]))
    }

    /// The hop that leads to the island at `address`.
    pub fn island_at(&self, address: u64) -> Option<u64> {
        self.row_at(self.image().islands, address.wrapping_sub(self.entry.bias))
    }

    fn row_at(&self, rows: &[Row], place: u64) -> Option<u64> {
        let row = rows[rows.binary_search_by_key(&place, |row| row.place.into()).ok()?];
        (row.pushed == 0).then(|| self.entry.bias.wrapping_add(row.origin.into()))
    }

    /// Where the instruction at `address` has moved, if nothing leads there from its old place.
    pub fn detour_of(&self, address: u64) -> Option<u64> {
        let (detours, address) = (self.image().detours, address.wrapping_sub(self.entry.bias));
        let detour = detours[detours.binary_search_by_key(&address, |detour| detour.address.into()).ok()?];
        Some(self.entry.code[0].wrapping_add(detour.offset.into()))
    }

    /// Each byte that it changes, as its address and its value with the probes off and on.
    fn changes(&self) -> impl Iterator<Item = Option<(u64, [u8; 2])>> {
        let shift = self.entry.base.wrapping_sub(self.entry.bias) as i64;
        self.image().edits.iter().flat_map(move |edit: &Edit| {
            let (start, new) = (self.entry.bias.wrapping_add(edit.address.into()), edit.new_bytes(shift));
            let old = edit.old_bytes().iter().enumerate();
            old.map(move |(place, old)| Some((start.wrapping_add(place as u64), [*old, new?[place]])))
        })
    }
}

/// Copies of a process's pages, each as it was read and as it is to be.
pub struct Pages<'a> {
    memory: &'a File,
    copies: BTreeMap<u64, [Vec<u8>; 2]>,
}

impl<'a> Pages<'a> {
    pub fn of(memory: &'a File) -> Pages<'a> {
        Pages { memory, copies: BTreeMap::new() }
    }

    fn byte(&mut self, address: u64) -> Option<&mut u8> {
        let [_, page] = match self.copies.entry(address & !(PAGE - 1)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let page = read_page(self.memory, *new.key())?;
                new.insert([page.clone(), page])
            }
        };
        page.get_mut((address % PAGE) as usize)
    }

    /// Whether they have all of the image's edits, or with `on` false, the original bytes in their places.
    pub fn hold(&mut self, placed: &Placed, on: bool) -> bool {
        let mut holds = |(address, values): (u64, [u8; 2])| {
            self.byte(address).is_some_and(|byte| *byte == values[usize::from(on)])
        };
        placed.changes().all(|change| change.is_some_and(&mut holds))
    }

    /// False if they do not hold the opposite.
    pub fn switch(&mut self, placed: &Placed, on: bool) -> bool {
        self.hold(placed, !on)
            && placed.changes().flatten().all(|(address, values)| {
                self.byte(address).map(|byte| *byte = values[usize::from(on)]).is_some()
            })
    }

    fn changed(&self) -> impl Iterator<Item = (u64, &[Vec<u8>; 2])> {
        self.copies.iter().filter(|(_, [old, new])| old != new).map(|(address, copies)| (*address, copies))
    }

    /// A library may have been unloaded since they were read.
    pub fn are_unchanged(&self) -> bool {
        self.changed().all(|(address, [old, _])| read_page(self.memory, address).as_ref() == Some(old))
    }

    /// In as few calls as can be, since wavetap's death between two could leave a function half patched.
    pub fn write(&self) -> io::Result<()> {
        let changed: Vec<_> = self.changed().collect();
        changed.chunk_by(|(one, _), (next, _)| one + PAGE == *next).try_for_each(|run| {
            let pages: Vec<_> = run.iter().map(|(_, [_, new])| &new[..]).collect();
            self.memory.write_all_at(&pages.concat(), run[0].0)
        })
    }
}

fn read_page(memory: &File, address: u64) -> Option<Vec<u8>> {
    let mut page = vec![0; PAGE as usize];
    memory.read_exact_at(&mut page, address).ok().map(|()| page)
}

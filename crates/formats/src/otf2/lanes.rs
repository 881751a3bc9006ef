//! The event files of one thread or queue. OTF2 needs the regions of a location to nest, so one that only
//! overlaps those before it goes to a further location.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::path::Path;

use super::definitions::STRING_TYPE;
use super::encoding::{ChunkedFile, DEFINITION_CHUNK_BYTES, EVENT_CHUNK_BYTES, Fields};

const TIME: u8 = 5;
const ATTRIBUTES: u8 = 6;
const ENTER: u8 = 12;
const LEAVE: u8 = 13;

#[derive(Clone, Copy)]
pub struct Visit {
    pub start: u64,
    pub end: u64,
    pub region: u64,
    /// A string.
    pub category: u64,
}

struct Lane {
    file: ChunkedFile,
    /// Outermost first.
    open: Vec<Visit>,
}

impl Lane {
    fn leave_until(&mut self, time: u64) -> io::Result<()> {
        while let Some(Visit { end, region, .. }) = self.open.pop_if(|visit| visit.end <= time) {
            let mut event = Fields::default();
            self.file.push(
                event.bytes(&[TIME]).bytes(&end.to_le_bytes()).bytes(&[LEAVE]).numbers([region]),
                true,
            )?;
        }
        Ok(())
    }

    fn enter(&mut self, visit: Visit) -> io::Result<()> {
        self.leave_until(visit.start)?;
        self.open.push(visit);
        let (mut event, mut one_attribute) = (Fields::default(), Fields::default());
        one_attribute.numbers([1, 0]).bytes(&[STRING_TYPE]).numbers([visit.category]);
        event.bytes(&[TIME]).bytes(&visit.start.to_le_bytes()).sized(ATTRIBUTES, &one_attribute);
        self.file.push(event.bytes(&[ENTER]).numbers([visit.region]), true)
    }
}

pub struct Lanes<'a> {
    folder: &'a Path,
    first_location: u64,
    /// Work on a GPU is never inside other work.
    nests: bool,
    lanes: Vec<Lane>,
    /// All but the first, by the time from which each is free.
    further: BinaryHeap<Reverse<(u64, usize)>>,
}

impl<'a> Lanes<'a> {
    pub fn new(folder: &'a Path, first_location: u64, nests: bool) -> Lanes<'a> {
        let mut lanes =
            Lanes { folder, first_location, nests, lanes: Vec::new(), further: BinaryHeap::new() };
        lanes.add_lane();
        lanes
    }

    fn add_lane(&mut self) -> usize {
        let path = self.folder.join(format!("{}.evt", self.first_location + self.lanes.len() as u64));
        self.lanes.push(Lane { file: ChunkedFile::new(path, EVENT_CHUNK_BYTES), open: Vec::new() });
        self.lanes.len() - 1
    }

    /// Visits must come in the order of their starts, the longer first.
    pub fn add(&mut self, visit: Visit) -> io::Result<()> {
        let first = &mut self.lanes[0];
        first.leave_until(visit.start)?;
        if first.open.last().is_none_or(|outer| self.nests && visit.end <= outer.end) {
            return first.enter(visit);
        }
        let is_free = self.further.peek().is_some_and(|Reverse((from, _))| *from <= visit.start);
        let lane =
            is_free.then(|| self.further.pop()).flatten().map_or_else(|| self.add_lane(), |free| free.0.1);
        self.further.push(Reverse((visit.end, lane)));
        self.lanes[lane].enter(visit)
    }

    /// Gives the number of events at each location.
    pub fn finish(self) -> io::Result<Vec<u64>> {
        let finish = |(location, mut lane): (u64, Lane)| {
            lane.leave_until(u64::MAX)?;
            ChunkedFile::new(self.folder.join(format!("{location}.def")), DEFINITION_CHUNK_BYTES).finish()?;
            lane.file.finish()
        };
        (self.first_location..).zip(self.lanes).map(finish).collect()
    }
}

//! Stops all of a process's threads, at a moment at which its code can be changed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use libc::user_regs_struct;
use wavetap_stack::{Frame, MAX_FRAMES, Module, Registers, Walk, Walker};

use super::image::Image;
use super::library::entry_name;
use super::stop::Stop;
use super::{Refusal, deputy, stub};
use crate::processes::{self, StatusFile};
use crate::remote::Remote;

const SEARCH_LIMIT: Duration = Duration::from_secs(2);
const BETWEEN_TRIES: Duration = Duration::from_millis(1);

/// What may hide the instruction at which a thread will go on. The sampler's handler moves to a stack of its own, and
/// a borrowed thread keeps its registers where no walk looks.
pub struct OwnCode {
    pub agent: Module,
    stub: Range<u64>,
}

impl OwnCode {
    pub fn of(image: &mut Image) -> Option<OwnCode> {
        let (agent, _) = image.exports(entry_name()).next()?;
        let stub = deputy::room_for_code(image)?;
        Some(OwnCode { agent, stub: stub..stub + size_of_val(stub::code()) as u64 })
    }
}

/// Each with where it is to go on, which they do when this is dropped.
pub struct Frozen(Vec<(Stop, u64)>);

impl Frozen {
    /// `goes_on_at` is given each thread's next instruction, and tells where that thread is to go on, or `None` if it
    /// must run further first. A signal handler must not be about to return to what `is_doomed`.
    pub fn seek(
        image: &Image,
        own: &OwnCode,
        goes_on_at: impl Fn(u64) -> Option<u64>,
        is_doomed: impl Fn(u64) -> bool,
    ) -> Result<Frozen, Refusal> {
        let (mut walker, mut frames) = (bytemuck::zeroed_box::<Walker>(), vec![0; MAX_FRAMES]);
        let mut is_safe = |stop: &Stop| {
            let user_regs_struct { rip, rsp, rbp, rbx, .. } = stop.registers;
            let is_ours = || StatusFile::of_thread(stop.pid, stop.tid).is_some_and(|status| status.is_ours());
            let no_python = |_: &mut Remote, _: &_, _: &mut [u64]| Walk { frames: 0, is_whole: true };
            let (memory, start) = (&mut Remote::new(image.pid), Registers::at_call(rip, rsp, rbp, rbx));
            let Walk { frames: count, is_whole } =
                walker.walk(memory, &image.loader, start, no_python, &mut frames);
            let address =
                |word: &u64| if let Frame::Native(address) = Frame::unpack(*word) { address } else { 0 };
            let mut addresses = frames[..count].iter().map(address);
            let hides = |address| own.stub.contains(&address) || !is_whole && own.agent.holds(address);
            (!addresses.clone().any(hides) || is_ours()) && !addresses.by_ref().skip(1).any(&is_doomed)
        };
        let began = Instant::now();
        while began.elapsed() < SEARCH_LIMIT {
            if let Some(stops) = Frozen::all(image.pid)? {
                let next = |stop: &Stop| goes_on_at(stop.registers.rip).filter(|_| is_safe(stop));
                if let Some(places) = stops.iter().map(next).collect::<Option<Vec<_>>>() {
                    return Ok(Frozen(stops.into_iter().zip(places).collect()));
                }
            }
            thread::sleep(BETWEEN_TRIES.max(began.elapsed() / 10));
        }
        Err(Refusal::NeverStill)
    }

    pub fn move_threads(&self) -> Result<(), Refusal> {
        let mut moving = self.0.iter().filter(|(stop, rip)| stop.registers.rip != *rip);
        moving
            .try_for_each(|&(ref stop, rip)| stop.set_registers(user_regs_struct { rip, ..stop.registers }))
            .map_err(|_| Refusal::Changed)
    }

    /// `None` if one is in a wait that no stop would end, and the others would be held meanwhile.
    fn all(pid: u32) -> Result<Option<Vec<Stop>>, Refusal> {
        let is_stuck = |tid: &u32| {
            StatusFile::of_thread(pid, *tid).is_some_and(|status| status.text("State").starts_with('D'))
        };
        if processes::threads(pid).iter().any(is_stuck) {
            return Ok(None);
        }
        let (mut stops, mut seen) = (Vec::new(), BTreeSet::new());
        loop {
            let count = seen.len();
            for tid in processes::threads(pid).into_iter().filter(|tid| seen.insert(*tid)) {
                stops.extend(Stop::of(pid, tid)?);
            }
            if seen.len() == count {
                return Ok(Some(stops));
            }
        }
    }
}

//! A process's descendants, as they appear.

use std::collections::BTreeMap;

use wavetap_wire::clock::boot_time_ns;

use crate::processes;

const YOUTH_NS: u64 = 50_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Kin {
    Stranger,
    /// Seen once. Most children start another program or end at once, and are not worth entering before that.
    Young,
    Known,
}

pub struct Family {
    processes: BTreeMap<u32, (Kin, u32)>,
    /// Those that were seen, and gone by the next look.
    pub missed: u64,
}

impl Family {
    pub fn of(pid: u32) -> Family {
        Family { processes: BTreeMap::from([(pid, (Kin::Known, 0))]), missed: 0 }
    }

    pub fn has_young(&self) -> bool {
        self.processes.values().any(|(kin, _)| *kin == Kin::Young)
    }

    /// Those that are now old enough. A process keeps the parent that it was first seen with.
    pub fn look(&mut self) -> Vec<u32> {
        let mut gone = std::mem::take(&mut self.processes);
        let (mut due, mut new) = (Vec::new(), Vec::new());
        for pid in processes::all() {
            match gone.remove(&pid) {
                Some((Kin::Young, parent)) if !shares_memory(pid, parent) => {
                    self.processes.insert(pid, (Kin::Known, parent));
                    due.push(pid);
                }
                Some(known) => _ = self.processes.insert(pid, known),
                None => new.push((pid, processes::living_parent_of(pid).unwrap_or(0))),
            }
        }
        self.missed += gone.values().filter(|(kin, _)| *kin == Kin::Young).count() as u64;
        // The process may be the shell that started wavetap.
        let is_kin = |known: &BTreeMap<u32, (Kin, u32)>, (pid, parent): (u32, u32)| {
            pid != std::process::id() && known.get(&parent).is_some_and(|(kin, _)| *kin != Kin::Stranger)
        };
        while let found @ [_, ..] =
            &Vec::from_iter(new.extract_if(.., |pair| is_kin(&self.processes, *pair)))[..]
        {
            for &(pid, parent) in found {
                let is_old =
                    processes::thread_start_ns(pid).is_some_and(|start| start + YOUTH_NS < boot_time_ns());
                let kin = if is_old && !shares_memory(pid, parent) { Kin::Known } else { Kin::Young };
                due.extend((kin == Kin::Known).then_some(pid));
                self.processes.insert(pid, (kin, parent));
            }
        }
        self.processes.extend(new.into_iter().map(|(pid, parent)| (pid, (Kin::Stranger, parent))));
        due
    }
}

/// As a child of `vfork` does until it starts its program.
fn shares_memory(pid: u32, other: u32) -> bool {
    const KCMP_VM: usize = 1;
    // SAFETY: it takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, pid, other, KCMP_VM, 0usize, 0usize) == 0 }
}

//! Switches the callback of a function off only between its calls.
//!
//! CUPTI 13.0 must see the exit of each call whose entry it saw. Otherwise all later calls of that thread, and their
//! work, get one correlation id until it is finalised. So a callback stays on until its function's next exit.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::Duration;

use super::calls::MAX_CALLBACK_ID;
use super::gate::wait_until;
use super::layouts::{CALL_ENTER, domain};
use crate::flusher::CUDA;

const WAIT_FOR_CALLS: Duration = Duration::from_millis(200);

/// Whose callbacks are to go off.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Closing {
    None,
    Unwatched,
    All,
}

static CLOSING: AtomicU8 = AtomicU8::new(Closing::None as u8);
/// By domain and callback id.
static UNDER_WAY: [[AtomicU32; MAX_CALLBACK_ID as usize]; 2] =
    [const { [const { AtomicU32::new(0) }; MAX_CALLBACK_ID as usize] }; 2];
static SWITCHING: Mutex<()> = Mutex::new(());

pub fn start_afresh() {
    UNDER_WAY.as_flattened().iter().for_each(|count| count.store(0, SeqCst));
}

/// No callback goes off after `enable` has run.
pub fn open(enable: impl FnOnce()) {
    let _turn = SWITCHING.lock();
    enable();
    CLOSING.store(Closing::None as u8, SeqCst);
}

/// From now on no thread calls CUPTI from here.
pub fn hold() {
    open(|| ());
}

pub fn close(which: Closing) {
    CLOSING.store(which as u8, SeqCst);
}

/// Switches `functions` off, and then unsubscribes between calls. False if one outlasted the wait.
pub fn leave(
    functions: impl Iterator<Item = (u32, u32)>,
    set: impl Fn(u32, u32, bool),
    unsubscribe: impl FnOnce(),
) -> bool {
    let is_quiet = || UNDER_WAY.as_flattened().iter().all(|count| count.load(SeqCst) == 0);
    close(Closing::All);
    for (domain, id) in functions {
        let _turn = SWITCHING.lock();
        set(domain, id, under_way(domain, id).is_some_and(|count| count.load(SeqCst) != 0));
    }
    let is_clean = wait_until(WAIT_FOR_CALLS, is_quiet);
    hold();
    unsubscribe();
    is_clean && is_quiet()
}

fn under_way(domain: u32, id: u32) -> Option<&'static AtomicU32> {
    UNDER_WAY.get(usize::from(domain == domain::DRIVER))?.get(id as usize)
}

/// At each entry and exit. `set` switches this function's callback.
pub fn follow(domain: u32, id: u32, site: u32, is_watched: bool, set: impl FnOnce(bool)) -> Option<()> {
    let under_way = under_way(domain, id)?;
    let least = if is_watched { Closing::All } else { Closing::Unwatched };
    let is_closing = || CLOSING.load(SeqCst) >= least as u8;
    if site == CALL_ENTER {
        under_way.fetch_add(1, SeqCst);
    } else {
        let _ = under_way.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
    // Not in a forked child, which may have inherited the lock, nor while CUPTI is being torn down.
    let _turn = (is_closing() && CUDA.is_running()).then(|| SWITCHING.lock())?;
    // An entry switches it on again, in case another thread's exit has just switched it off.
    is_closing().then(|| set(under_way.load(SeqCst) != 0))
}

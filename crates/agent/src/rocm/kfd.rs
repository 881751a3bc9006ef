//! Whether AMD's driver can report page and queue events. The SDK aborts a program that asks for them in
//! vain, so the steps that it would take are tried first, through the C library as it does.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use wavetap_wire::record::Notice;

use super::agents::Agents;
use crate::notice::tell;

const GET_VERSION: libc::Ioctl = 0x8008_4b01;
const OPEN_EVENTS: libc::Ioctl = 0xc008_4b1f;
const OLDEST_VERSION: [u32; 2] = [1, 12];

pub fn has_events(agents: &Agents) -> bool {
    let explain = |error: &io::Error| {
        let text = format!("Page and queue events were not recorded: /dev/kfd cannot give them ({error}).");
        tell(Notice::Remark, &text);
    };
    agents.gpu_ids().next().is_some() && try_events(agents).inspect_err(explain).is_ok()
}

fn try_events(agents: &Agents) -> io::Result<()> {
    let driver = File::options().read(true).write(true).open("/dev/kfd")?;
    let ask = |request, mut numbers: [u32; 2]| {
        // SAFETY: both requests take a pair of 32-bit numbers.
        let failed = unsafe { libc::ioctl(driver.as_raw_fd(), request, &raw mut numbers) } != 0;
        if failed { Err(io::Error::last_os_error()) } else { Ok(numbers) }
    };
    let version @ [major, minor] = ask(GET_VERSION, [0; 2])?;
    if version < OLDEST_VERSION {
        return Err(io::Error::other(format!("its interface is {major}.{minor}; update the amdgpu driver")));
    }
    for gpu in agents.gpu_ids() {
        let [_, events] = ask(OPEN_EVENTS, [gpu, u32::MAX])?;
        let events = i32::try_from(events).map_err(|_| io::ErrorKind::Unsupported)?;
        // SAFETY: the driver has just opened this descriptor for us.
        drop(unsafe { OwnedFd::from_raw_fd(events) });
    }
    Ok(())
}

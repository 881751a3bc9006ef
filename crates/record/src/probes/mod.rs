//! Answers the agents that ask for a module's patches, on threads that never hold the collector up.

mod grant;
mod ledger;
mod socket;

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::net::Shutdown;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wavetap_wire::probes::SOCKET_SUFFIX;

pub use self::ledger::Ledger;
pub use self::socket::Request;

/// Deeply nested C++ names take much of it to demangle.
const PLANNER_STACK_BYTES: usize = 32 << 20;
/// After a failure to accept, as when descriptors have run out.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub struct Service {
    listener: Arc<UnixListener>,
    /// In a folder that only this user can enter.
    path: PathBuf,
    ledger: Arc<Ledger>,
}

impl Service {
    /// Questions wait from now on.
    pub fn open(session_socket: &str, ledger: Arc<Ledger>) -> io::Result<Service> {
        let path = PathBuf::from([session_socket, SOCKET_SUFFIX].concat());
        let listener = UnixListener::bind(&path)?.into();
        Ok(Service { listener, path, ledger })
    }

    /// Must come after the program has started, which would otherwise inherit the limit that this raises.
    pub fn start(&self) -> io::Result<()> {
        // Each module with probes keeps two descriptors.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let (listener, ledger) = (self.listener.clone(), self.ledger.clone());
        thread::Builder::new().name("probes".into()).spawn(move || listen(&listener, &ledger)).map(drop)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
        // It makes `accept` fail, once those that wait have been taken.
        let _ = rustix::net::shutdown(&*self.listener, Shutdown::Read);
    }
}

fn listen(listener: &UnixListener, ledger: &Arc<Ledger>) {
    loop {
        match listener.accept() {
            Ok((connection, _)) => {
                let (shared, planner) =
                    (ledger.clone(), thread::Builder::new().stack_size(PLANNER_STACK_BYTES));
                if let Err(error) = planner.name("planner".into()).spawn(move || answer(&connection, &shared))
                {
                    ledger.warn(format!(
                        "A module was not instrumented: no thread could be started ({error})."
                    ));
                }
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => thread::sleep(RETRY_PAUSE),
        }
    }
}

fn answer(connection: &UnixStream, ledger: &Ledger) -> Option<()> {
    let grant = ledger.grant(&socket::receive(connection)?)?;
    socket::send(connection, &grant).ok()
}

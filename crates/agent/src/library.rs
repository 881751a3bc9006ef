//! A vendor's library, opened at run time.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use crate::os::{self, c_bytes};
use crate::{link, stacks};

/// It is never closed.
#[derive(Clone, Copy, PartialEq)]
pub struct Library(NonNull<c_void>);

// SAFETY: the loader's handles may be used from any thread.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// On failure, gives the loader's message.
    pub fn open(path: &Path) -> Result<Library, String> {
        Library::open_with(path, 0)
    }

    pub fn already_loaded(name: &str) -> Option<Library> {
        // A search that fails maps the loader's cache for a moment. A child that the program forks then crashes
        // in its own `dlopen`.
        if link::is_attached() && !stacks::is_loaded(name) {
            return None;
        }
        Library::open_with(Path::new(name), libc::RTLD_NOLOAD).ok()
    }

    fn open_with(path: &Path, flags: i32) -> Result<Library, String> {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
        // SAFETY: the path is a C string, and names a vendor's library or the user's own choice.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags) };
        NonNull::new(handle).map(Library).ok_or_else(take_error)
    }

    pub fn symbol(self, name: &CStr) -> *mut c_void {
        // SAFETY: the handle is open, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) };
        take_error();
        address
    }

    /// The file that defines `name`.
    pub fn file_with(self, name: &CStr) -> Option<&'static Path> {
        os::file_holding(self.symbol(name)).map(|file| Path::new(OsStr::from_bytes(file)))
    }
}

/// This also clears the message, which the program must not find.
fn take_error() -> String {
    // SAFETY: it gives null, or a C string that lasts until the thread next calls the loader.
    String::from_utf8_lossy(unsafe { c_bytes(libc::dlerror()) }).into()
}

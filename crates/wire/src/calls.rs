//! What a call does, going by its name. CUDA and HIP name theirs alike.

use crate::record::CallClass;

const LAUNCHES: [&str; 7] =
    ["Launch", "GraphLaunch", "ExtLaunch", "ModuleLaunch", "ExtModuleLaunch", "HccModuleLaunch", "DrvLaunch"];

#[rustfmt::skip]
const ALLOCATORS: [&str; 19] = [
    "Malloc", "Free", "ExtMalloc", "HostMalloc", "HostAlloc", "HostFree", "HostRegister", "HostUnregister",
    "ArrayCreate", "Array3DCreate", "MemAlloc", "MemFree", "MemHostAlloc", "MemHostRegister", "MemHostUnregister",
    "MemCreate", "MemRelease", "MemMap", "MemUnmap",
];

/// `action` is the name without `cuda`, `cu` or `hip`.
pub fn classify(action: &str) -> CallClass {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| action.starts_with(prefix));
    if starts(&LAUNCHES) {
        CallClass::Launch
    } else if starts(&["Memcpy", "DrvMemcpy"]) && !action.contains("Async") {
        CallClass::BlockingCopy
    } else if starts(&["Memcpy", "DrvMemcpy", "Memset", "MemPrefetch"]) {
        CallClass::Copy
    } else if action.ends_with("Synchronize") {
        CallClass::Wait
    } else if starts(&ALLOCATORS) {
        CallClass::Allocate
    } else {
        CallClass::Other
    }
}

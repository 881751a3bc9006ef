//! Functions that the toolchain put into a program, and that its author did not write.

use wavetap_symbols::readable;

// A `*` stands for any rest.
const START_UP: &str = "_start _init _fini __libc_csu_* _dl_relocate_static_pie deregister_tm_clones \
    register_tm_clones __do_global_* frame_dummy call_gmon_start __gmon_start__ __x86.get_pc_thunk* \
    __x86_indirect_thunk* __x86_return_thunk __llvm_retpoline_* __gcov_* gcov_* _sub_I_* _sub_D_*";
const RUNTIMES: &str = "_ZSt* _ZNSt* _ZNKSt* _ZNSa* _ZNKSa* _ZNSs* _ZNKSs* _ZNSo* _ZNSi* _ZZNSt* _ZZNKSt* _ZZSt* \
    _ZN9__gnu_cxx* _ZNK9__gnu_cxx* _ZN10__cxxabiv1* _ZNK10__cxxabiv1* _Znw* _Zna* _Zdl* _Zda* _ZTh* _ZTv* _ZTc* \
    _ZTW* _ZTH* _GLOBAL__* __cxx_global_* _Z41__static_initialization_and_destruction_* __clang_call_terminate \
    __cxa_* __gxx_* _Unwind_* __libc_* _IO_* _dl_* __pthread_* pthread_* __stack_chk_* atexit __rust_* __rdl_* \
    __cudart* libcudart_static_* __cudaRegister* __cudaUnregister* __hip_module_* __hip_register_* \
    MPI_Init MPI_Init_thread MPI_Finalize PMPI_Init PMPI_Init_thread PMPI_Finalize";
const RUST_CRATES: [&str; 3] = ["core::", "alloc::", "std::"];

/// Each also has those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Internals {
    /// What runs before `main`, and the compiler's own stubs.
    #[default]
    StartUp,
    /// The standard libraries' templates and inner parts, and thunks.
    Runtimes,
    /// What was written in assembly, and functions of one instruction.
    Assembly,
}

/// The least setting at which the symbol is internal.
pub(crate) fn level_of(symbol: &[u8]) -> Option<Internals> {
    let is_among = |list: &str| {
        let mut names = list.as_bytes().split(|byte| *byte == b' ');
        names.any(|name| name.strip_suffix(b"*").map_or(name == symbol, |start| symbol.starts_with(start)))
    };
    if is_among(START_UP) {
        Some(Internals::StartUp)
    } else {
        (is_among(RUNTIMES) || is_of_rust_library(symbol)).then_some(Internals::Runtimes)
    }
}

fn is_of_rust_library(symbol: &[u8]) -> bool {
    let has_hash = symbol.last_chunk::<20>().is_some_and(|end| end.starts_with(b"17h"));
    (symbol.starts_with(b"_R") || has_hash) && {
        let name = readable(&String::from_utf8_lossy(symbol));
        RUST_CRATES.iter().any(|start| name.trim_start_matches(['<', '&']).starts_with(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_names_are_not_internal() {
        let level = |symbol: &str| level_of(symbol.as_bytes());
        assert_eq!(["main", "_start_server", "_ZN4core4stepEv"].map(level), [None; 3]);
        assert_eq!(level("_start"), Some(Internals::StartUp));
        let of_libraries = ["_ZNKSt6vectorIiSaIiEE4sizeEv", "_ZN4core3fmt5write17h0123456789abcdefE"];
        assert_eq!(of_libraries.map(level), [Some(Internals::Runtimes); 2]);
    }
}

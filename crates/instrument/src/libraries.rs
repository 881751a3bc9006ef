//! Which modules are looked at. It goes by their paths alone.

use std::path::Path;

use crate::{Choice, InternalLibraries, ModuleFile, Patterns};

// Each is a name up to its `.so` or version. A `*` stands for any rest.
const NEVER: &str = "ld-linux* ld linux-vdso libwavetap-*";
/// The agent itself runs on these.
const C_LIBRARY: &str = "libc libpthread libdl librt";
const RUNTIMES: &str = "libm libmvec libutil libanl libresolv libnsl libnss_* libcrypt libthread_db \
    libBrokenLocale libc_malloc_debug libstdc++ libc++ libc++abi libgcc_s libasan libtsan liblsan libubsan \
    libclang_rt* libhsa-* libhsakmt libamdhip64 libamd_comgr libamd_smi librocm_smi64 librocm-core librocprof* \
    libroctracer64 libroctx64 libdrm* libcuda libcupti libnvidia-* libnvperf_* libnvToolsExt";
/// A program may have a copy of its own.
const SUPPORT: &str = "libunwind* libelf libdw libdwarf libbfd libLLVM* libclang* libz libbz2 liblzma libzstd \
    libtbb* libtcmalloc* libprofiler libpapi libpfm liblikwid* libcaliper libgotcha libdyninst*";
const VENDORS: &str = "libcudart libcublas* libcudnn* libcufft* libcufile* libcurand libcusolver* libcusparse* \
    libcutensor* libnccl libnvrtc* libnvJitLink libnvshmem* libnpp* librocblas librocfft librocrand librocsolver \
    librocsparse libhipblas* libhipfft libhiprand libhiprtc* libhipsolver libhipsparse* libMIOpen librccl";
const INSTALLED_FOLDERS: [&str; 6] =
    ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/cuda", "/opt/rocm"];

/// Why a whole module gets no probes. Each reads on from its name.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum LeftAlone {
    #[error("is never instrumented, since probes rely on it")]
    Never,
    #[error("is part of the C library, which only rocprof-sys-instrument's --internal-module-include takes")]
    CLibrary,
    #[error("is a library, and --exe-only is given")]
    NotTheProgram,
    #[error("is not among the modules asked for")]
    NotNamed,
    #[error("is excluded")]
    Excluded,
    #[error(
        "is an internal library; name it with --modules, or rocprof-sys-instrument's --internal-module-include"
    )]
    Internal,
    #[error("is a library of the system or of a GPU's vendor; name it with --modules")]
    Installed,
    #[error("has more functions than --max-library-functions")]
    TooLarge,
    #[error("has no function that is asked for")]
    NoMatch,
}

/// How much of a module the rules for functions see.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    Whole,
    /// It is internal, so only what `internal_function_include` matches.
    ByName,
}

fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.split(".so").next().unwrap_or_default();
    // As in `libc-2.31.so`, or a wheel's `libz-a147dcb0.so`.
    let is_version = |rest: &str| rest.chars().all(|letter| letter.is_ascii_hexdigit() || letter == '.');
    name.rsplit_once('-').filter(|(_, rest)| is_version(rest)).map_or(name, |(stem, _)| stem).into()
}

fn is_among(list: &str, file: &ModuleFile) -> bool {
    file.paths().map(stem).iter().any(|stem| {
        list.split(' ')
            .any(|name| name.strip_suffix('*').map_or(name == stem, |start| stem.starts_with(start)))
    })
}

fn is_named(names: &[String], file: &ModuleFile) -> bool {
    let own = file.paths().map(stem);
    let mut asked = names.iter().map(|name| stem(name.as_ref()));
    asked.any(|asked| own.iter().any(|own| *own == asked || own.strip_prefix("lib") == Some(&asked)))
}

fn is_installed(file: &ModuleFile) -> bool {
    let path = file.real_path.to_string_lossy();
    INSTALLED_FOLDERS.iter().any(|folder| path.starts_with(folder)) || is_among(VENDORS, file)
}

impl InternalLibraries {
    pub fn has(&self, file: &ModuleFile) -> bool {
        let is_known = is_among(C_LIBRARY, file)
            || is_among(RUNTIMES, file)
            || is_among(SUPPORT, file) && (self.every_copy || is_installed(file));
        !file.is_main && !is_named(&self.removed, file) && (is_known || is_named(&self.added, file))
    }
}

impl Patterns {
    pub(crate) fn match_file(&self, file: &ModuleFile) -> bool {
        file.paths().iter().any(|path| self.match_path(path))
    }
}

impl Choice {
    pub(crate) fn admit(&self, file: &ModuleFile) -> Result<Admission, LeftAlone> {
        // The linker is called `ld` too.
        let is_library = file.name().contains(".so");
        let is_named = self.modules.match_file(file);
        if is_library && is_among(NEVER, file) {
            Err(LeftAlone::Never)
        } else if self.exe_only && !file.is_main {
            Err(LeftAlone::NotTheProgram)
        } else if !self.modules.is_empty() && !is_named {
            Err(LeftAlone::NotNamed)
        } else if self.module_exclude.match_file(file) {
            Err(LeftAlone::Excluded)
        } else if self.internal_module_include.match_file(file) {
            Ok(Admission::Whole)
        } else if is_library && is_among(C_LIBRARY, file) {
            Err(LeftAlone::CLibrary)
        } else if is_named || file.is_main {
            Ok(Admission::Whole)
        } else if self.internal_libraries.has(file) {
            (!self.internal_function_include.is_empty())
                .then_some(Admission::ByName)
                .ok_or(LeftAlone::Internal)
        } else if self.skips_installed_libraries && is_installed(file) {
            Err(LeftAlone::Installed)
        } else {
            Ok(Admission::Whole)
        }
    }

    /// The most functions that `file` may have. Any pattern that asks for something lifts the limit.
    pub(crate) fn most_functions(&self, file: &ModuleFile) -> Option<usize> {
        let asking = [
            &self.functions,
            &self.modules,
            &self.function_include,
            &self.function_restrict,
            &self.module_include,
            &self.module_restrict,
            &self.caller_include,
            &self.internal_function_include,
            &self.internal_module_include,
        ];
        self.max_library_functions
            .filter(|_| !file.is_main && asking.iter().all(|patterns| patterns.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stem_has_no_version() {
        let paths =
            ["/lib/libc-2.31.so", "libz-a147dcb0.so.1.2", "libstdc++.so.6", "libhsa-runtime64.so.1", "app"];
        assert_eq!(
            paths.map(|path| stem(path.as_ref())),
            ["libc", "libz", "libstdc++", "libhsa-runtime64", "app"]
        );
    }
}

//! `wavetap check`. It records a tiny CUDA program, so what it says has been tried and not inferred.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::ptr::null_mut;

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;
use serde::Serialize;
use wavetap_formats::find_journals;
use wavetap_model::NoteKind;
use wavetap_record::{Clock, Installation, choose_clock};

use crate::{analyze, cli, terminal};

#[derive(Serialize)]
struct Item {
    name: &'static str,
    ok: bool,
    /// What was found, or the cause and the remedy.
    detail: String,
}

#[derive(Serialize)]
struct Checks {
    schema: u32,
    version: &'static str,
    agent: Option<PathBuf>,
    gpus: Vec<String>,
    checks: Vec<Item>,
}

fn item(name: &'static str, outcome: Result<String>) -> Item {
    Item { name, ok: outcome.is_ok(), detail: outcome.unwrap_or_else(|error| format!("{error:#}")) }
}

/// A machine with no GPU passes; only one on which nothing can be recorded fails.
pub fn check(options: &cli::Check) -> Result<()> {
    let agent = Installation::unpack().map(|installation| installation.agent);
    let clock = match choose_clock() {
        Clock::Tsc => "TSC",
        Clock::BootTime => {
            "CLOCK_BOOTTIME. The kernel does not trust the TSC here, so markers cost a little more"
        }
    };
    let mut found = Checks {
        schema: 1,
        version: env!("CARGO_PKG_VERSION"),
        agent: agent.as_ref().ok().cloned(),
        gpus: vec![],
        checks: vec![],
    };
    found.checks.push(item("agent", agent.map(|path| path.display().to_string()).map_err(Into::into)));
    found.checks.push(item("clock", Ok(clock.into())));
    if found.agent.is_some() {
        record_probe(&mut found).context("the trial recording failed")?;
    }

    let line = |Item { name, ok, detail }: &Item| {
        format!("{:<4}{name:<13}{detail}\n", if *ok { "ok" } else { "no" })
    };
    let text = if options.json {
        serde_json::to_string_pretty(&found)? + "\n"
    } else {
        found.checks.iter().map(line).collect()
    };
    terminal::to_stdout(&text)?;
    ensure!(
        found.checks.iter().any(|item| item.name == "markers" && item.ok),
        "nothing can be recorded on this machine"
    );
    Ok(())
}

fn record_probe(found: &mut Checks) -> Result<()> {
    let (folder, wavetap) =
        (tempfile::tempdir_in(Installation::unpack()?.private_folder)?, std::env::current_exe()?);
    let mut run = Command::new(&wavetap);
    run.args(["run", "-f", "none", "-o"]).arg(folder.path()).arg("--").arg(&wavetap).arg("probe-cuda");
    let output = run.stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stdout);
    let report = analyze::report(find_journals(&[folder.path().into()])?)?;
    let notes = |kinds: &[NoteKind]| {
        let chosen = report.notes.iter().filter(|note| kinds.contains(&note.kind));
        chosen.map(|note| note.text.as_str()).collect::<Vec<_>>().join(" ")
    };
    let verdict = |ok: bool, found: String, failure: String| {
        if ok { Ok(found) } else { Err(anyhow::Error::msg(failure)) }
    };

    let markers = "ROCTx, NVTX and the Python module roctx".into();
    found
        .checks
        .push(item("markers", verdict(report.markers.count == 1, markers, notes(&[NoteKind::Warning]))));
    found.gpus = said.lines().filter_map(|line| line.strip_prefix("gpu ")).map(String::from).collect();
    let driver = said
        .lines()
        .find_map(|line| line.strip_prefix("driver "))
        .unwrap_or("the CUDA driver crashed while starting");
    let has_gpu = !found.gpus.is_empty();
    found.checks.push(item(
        "nvidia-gpu",
        verdict(has_gpu, format!("{}; {driver}", found.gpus.join(", ")), driver.into()),
    ));
    if has_gpu {
        let failure = format!(
            "A trial memset left no record. {}",
            notes(&[NoteKind::GpuUnavailable, NoteKind::Warning])
        );
        found.checks.push(item(
            "cuda-tracing",
            verdict(report.memsets.count > 0, notes(&[NoteKind::GpuBackend]), failure),
        ));
    }
    Ok(())
}

/// Emits a mark, and runs a memset if there is a GPU. Prints lines that start with `driver` or `gpu`.
pub fn probe_cuda() -> Result<()> {
    // SAFETY: this is ROCTx's signature.
    unsafe {
        let process = Library::from(libloading::os::unix::Library::this());
        process
            .get::<unsafe extern "C" fn(*const c_char)>(b"roctxMarkA")
            .into_iter()
            .for_each(|mark| mark(c"probe".as_ptr()));
    }
    let driver = use_first_gpu().unwrap_or_else(|error| error.to_string());
    terminal::to_stdout(&format!("driver {driver}\n"))
}

fn use_first_gpu() -> Result<String> {
    // SAFETY: this is the CUDA driver, and it is never unloaded.
    let Ok(driver) = (unsafe { Library::new("libcuda.so.1") }).map(std::mem::ManuallyDrop::new) else {
        bail!("libcuda.so.1 was not found. Install NVIDIA's driver, or give the container the GPU");
    };
    macro_rules! call {
        ($name:literal($($argument:expr => $type:ty),*)) => {{
            // SAFETY: each use gives the function's signature in `cuda.h`, and places that it may write to.
            let status = unsafe { driver.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes())?($($argument),*) };
            ensure!(status == 0, "{} gave CUDA error {status}. Check nvidia-smi and CUDA_VISIBLE_DEVICES", $name);
        }};
    }
    let (mut version, mut count, mut context, mut memory) = (0, 0, null_mut(), 0);
    call!("cuInit"(0 => u32));
    call!("cuDriverGetVersion"(&mut version => *mut c_int));
    call!("cuDeviceGetCount"(&mut count => *mut c_int));
    for device in 0..count {
        let mut name = [0u8; 256];
        call!("cuDeviceGetName"(name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int));
        terminal::to_stdout(&format!(
            "gpu {}\n",
            std::ffi::CStr::from_bytes_until_nul(&name)?.to_string_lossy()
        ))?;
    }
    call!("cuDevicePrimaryCtxRetain"(&mut context => *mut *mut c_void, 0 => c_int));
    call!("cuCtxSetCurrent"(context => *mut c_void));
    call!("cuMemAlloc_v2"(&mut memory => *mut u64, 4096 => usize));
    call!("cuMemsetD8_v2"(memory => u64, 0 => u8, 4096 => usize));
    call!("cuCtxSynchronize"());
    Ok(format!("driver for CUDA {}.{}", version / 1000, version % 1000 / 10))
}

//! Builds the agent, so that this crate can embed it. Cargo has no stable way to depend on a `cdylib`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let workspace = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("../..");
    for input in ["crates/agent", "crates/wire", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }

    let (target, folder) = (env::var("TARGET").unwrap(), PathBuf::from(env::var_os("OUT_DIR").unwrap()));
    let status = Command::new(env::var_os("CARGO").unwrap())
        .current_dir(&workspace)
        .args([
            "build",
            "--package",
            "wavetap-agent",
            "--profile",
            "agent",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&folder)
        // Under `cargo clippy` this would lint the agent rather than build it.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo should start");
    assert!(status.success(), "the agent did not build");

    let agent = folder.join(target).join("agent/libwavetap_agent.so");
    println!("cargo::rustc-env=WAVETAP_AGENT={}", agent.display());
}

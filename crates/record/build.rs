//! Builds the agent and its plug-in, for this crate to embed. Cargo has no stable way to depend on a `cdylib`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let workspace = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("../..");
    for input in ["crates/agent", "crates/plugin", "crates/wire", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }

    let (target, folder) = (env::var("TARGET").unwrap(), PathBuf::from(env::var_os("OUT_DIR").unwrap()));
    let status = Command::new(env::var_os("CARGO").unwrap())
        .current_dir(&workspace)
        .args([
            "build",
            "--package",
            "wavetap-agent",
            "--package",
            "wavetap-plugin",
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

    println!("cargo::rustc-env=WAVETAP_LIBRARIES={}", folder.join(target).join("agent").display());
}

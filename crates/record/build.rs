//! Builds the agent and its plug-in, for this crate to embed. Cargo has no stable way to depend on a `cdylib`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let workspace = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("../..");
    for input in ["crates/agent", "crates/plugin", "crates/stack", "crates/wire", "Cargo.toml", "Cargo.lock"]
    {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }

    let (target, output) = (env::var("TARGET").unwrap(), PathBuf::from(env::var_os("OUT_DIR").unwrap()));
    // Each of cargo's profiles has an output folder of its own, and would build the same agent again.
    let shared = env::var_os("WAVETAP_AGENT_TARGET_DIR").map(PathBuf::from);
    let build = |variant: &str, features: &str| {
        // In one shared folder, each variant would undo the other's build.
        let folder = shared.as_ref().map_or_else(|| output.clone(), |shared| shared.join(variant));
        let status = Command::new(env::var_os("CARGO").unwrap())
            .current_dir(&workspace)
            .args("build --package wavetap-agent --package wavetap-plugin --profile agent".split(' '))
            .args(["--features", features, "--target", &target, "--target-dir"])
            .arg(&folder)
            // Under `cargo clippy` this would lint the agent rather than build it.
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .status()
            .expect("cargo should start");
        assert!(status.success(), "the agent did not build");
        folder.join(&target).join("agent")
    };
    let keep = |built: PathBuf, name: &str| fs::copy(built, output.join(name)).expect("it was just built");

    let wrapping = build("wrapping_agent", "wavetap-agent/wrappers");
    keep(wrapping.join("libwavetap_agent.so"), "wrapping_agent.so");
    let plain = build("agent", "");
    keep(plain.join("libwavetap_agent.so"), "agent.so");
    keep(plain.join("libwavetap_plugin.so"), "plugin.so");
}

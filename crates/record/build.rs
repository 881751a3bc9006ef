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

    let (target, folder) = (env::var("TARGET").unwrap(), PathBuf::from(env::var_os("OUT_DIR").unwrap()));
    let built = folder.join(&target).join("agent");
    for (features, name) in [("wavetap-agent/wrappers", "wrapping_agent.so"), ("", "agent.so")] {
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
        fs::copy(built.join("libwavetap_agent.so"), built.join(name)).expect("the agent was just built");
    }

    println!("cargo::rustc-env=WAVETAP_LIBRARIES={}", built.display());
}

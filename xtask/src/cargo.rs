//! The workspace, and cargo run in it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// The root of the workspace.
pub fn root() -> PathBuf {
    let mut dir = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    dir.pop();
    dir
}

/// Where builds go.
pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").as_deref().map_or(Path::new("target"), Path::new))
}

/// A cargo command in the root of the workspace.
pub fn command(subcommand: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.arg(subcommand).current_dir(root());
    // `cargo run` sets these for the xtask. Build scripts that watch them would run again after every plain build.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// An executable that cargo built.
#[derive(Deserialize)]
pub struct Artifact {
    pub executable: PathBuf,
    pub manifest_path: PathBuf,
    pub profile: Profile,
    pub target: Target,
}

#[derive(Deserialize)]
pub struct Target {
    pub name: String,
    pub kind: Vec<String>,
}

#[derive(Deserialize)]
pub struct Profile {
    pub test: bool,
}

/// Runs `cargo build` with these arguments, and returns the executables.
pub fn build(args: &[&str]) -> Result<Vec<Artifact>> {
    compile("build", args)
}

/// As [`build`], with `cargo build` or `cargo rustc`.
pub fn compile(subcommand: &str, args: &[&str]) -> Result<Vec<Artifact>> {
    executables(command(subcommand), args)
}

/// Runs a cargo command that compiles, with these further arguments, and returns the executables.
pub fn executables(mut cargo: Command, args: &[&str]) -> Result<Vec<Artifact>> {
    cargo.args(["--locked", "--message-format=json-render-diagnostics"]).args(args).stderr(Stdio::inherit());
    let output = cargo.output().context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo could not build `{}`", args.join(" "));
    // Messages of other kinds, and libraries, have no executable.
    Ok(output.stdout.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
}

/// The `gputrace` binary among the results of a build.
pub fn gputrace_in(artifacts: &[Artifact]) -> Result<PathBuf> {
    let binary = artifacts.iter().find(|artifact| !artifact.profile.test && artifact.executable.ends_with("gputrace"));
    Ok(binary.context("cargo built no gputrace binary")?.executable.clone())
}

/// Builds `gputrace` in the dev profile.
pub fn gputrace() -> Result<PathBuf> {
    gputrace_in(&build(&["--package", "gputrace"])?)
}

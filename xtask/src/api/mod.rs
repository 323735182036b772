//! `api`: checks that the library still has every public item of each release, with the same signature.
//!
//! A release's items are recorded in `tests/api/COMMIT.txt`, a line each, so that the check needs no git history.

mod listing;
mod types;

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gputrace_testkit::tool;
use serde_json::Value;

use crate::{cargo, shell};

/// rustdoc's JSON is unstable. Setting the variable for all of cargo would have it build many dependencies again.
const RUSTDOC: &str = "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc -Z unstable-options --output-format json \"$@\"\n";

#[derive(clap::Args)]
pub struct Options {
    /// Record the items of this commit, as those of a release
    #[arg(long, value_name = "COMMIT")]
    record: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    options.record.as_deref().map_or_else(check, record)
}

fn releases_dir() -> PathBuf {
    cargo::root().join("tests/api")
}

fn record(commit: &str) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let archive = scratch.path().join("source.tar");
    tool::run(Command::new("git").args(["archive", "-o"]).arg(&archive).arg(commit).current_dir(cargo::root()))?;
    tool::run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&scratch))?;
    // In one target folder, cargo would take the crates of one commit for those of the other.
    let lines = listing::of(&document(scratch.path(), &scratch.path().join("target"))?, &BTreeSet::new());
    fs::create_dir_all(releases_dir())?;
    let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
    Ok(fs::write(releases_dir().join(format!("{commit}.txt")), text)?)
}

fn check() -> Result<()> {
    let (current, mut releases, mut broken) = (document(&cargo::root(), &cargo::target_dir())?, 0, 0);
    for file in fs::read_dir(releases_dir())? {
        let (path, text) = file.and_then(|file| Ok((file.path(), fs::read_to_string(file.path())?)))?;
        let released: BTreeSet<_> = text.lines().collect();
        let present = listing::of(&current, &released);
        for line in released.iter().filter(|line| !present.contains(**line)) {
            eprintln!("{} has, and the library lacks: {line}", path.display());
            broken += 1;
        }
        releases += 1;
    }
    ensure!(releases != 0, "{} has no release", releases_dir().display());
    ensure!(broken == 0, "{broken} released items are gone or changed. Keep each, if need be as a deprecated alias");
    Ok(())
}

/// rustdoc's JSON for the library of a workspace.
fn document(workspace: &Path, target: &Path) -> Result<Value> {
    let (rustdoc, json) = (target.join("rustdoc-json"), target.join("doc/gputrace.json"));
    fs::create_dir_all(target)?;
    fs::write(&rustdoc, RUSTDOC)?;
    fs::set_permissions(&rustdoc, Permissions::from_mode(0o755))?;
    let _ = fs::remove_file(&json);
    let mut command = cargo::command("doc");
    // With the whole workspace, the dependencies have the features that clippy has checked them with.
    command.args(["--locked", "--workspace", "--lib", "--no-deps", "--target-dir"]).arg(target);
    shell::run(command.env("RUSTDOC", rustdoc).current_dir(workspace), "cargo doc")?;
    Ok(serde_json::from_slice(&fs::read(&json).with_context(|| format!("cannot read {}", json.display()))?)?)
}

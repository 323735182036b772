//! Fetches pinned Python packages with pip.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::tool::run;

/// Installs `requirements`, in pip's format with a hash for every wheel, into `dir`.
pub(crate) fn install(requirements: &str, dir: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let list = scratch.path().join("requirements.txt");
    fs::write(&list, requirements)?;
    run(Command::new("python3")
        .args(["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--no-cache-dir"])
        .args(["--require-hashes", "--only-binary=:all:", "--requirement"])
        .arg(&list)
        .arg("--target")
        .arg(dir)
        // pip unpacks in its temporary folder, and PyTorch is too large for a /tmp held in memory.
        .env("TMPDIR", scratch.path()))?;
    Ok(())
}

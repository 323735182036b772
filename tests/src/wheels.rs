//! Fetches pinned Python packages with pip.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::Arch;
use crate::tool::run;

/// Installs `requirements`, in pip's format with a hash for every wheel, into `dir`.
pub(crate) fn install(requirements: &str, dir: &Path) -> Result<()> {
    install_for(Arch::THIS, None, requirements, dir)
}

/// As [`install`], for a processor and a minor version of CPython 3 that may be those of another machine.
pub(crate) fn install_for(arch: Arch, minor: Option<u32>, requirements: &str, dir: &Path) -> Result<()> {
    let mut machine = Vec::new();
    if arch != Arch::THIS {
        // pip does not take a newer glibc to imply the older ones.
        let platforms = (17..=34).map(|glibc| format!("manylinux_2_{glibc}")).chain(["manylinux2014".into()]);
        machine.extend(platforms.map(|platform| format!("--platform={platform}_{arch}")));
        machine.extend(minor.map(|minor| format!("--python-version=3.{minor}")));
    }
    let scratch = tempfile::tempdir_in(dir)?;
    let list = scratch.path().join("requirements.txt");
    fs::write(&list, requirements)?;
    run(Command::new("python3")
        .args(["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--no-cache-dir"])
        .args(["--require-hashes", "--only-binary=:all:", "--requirement"])
        .arg(&list)
        .args(machine)
        .arg("--target")
        .arg(dir)
        // pip unpacks in its temporary folder, and PyTorch is too large for a /tmp held in memory.
        .env("TMPDIR", scratch.path()))?;
    Ok(())
}

//! Fetches and unpacks the packages pinned in `tests/pins/`.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::store::sha256;
use crate::tool::run;

/// Installs `requirements`, in pip's format with a hash for every wheel, into `dir`.
pub(crate) fn wheels(requirements: &str, dir: &Path) -> Result<()> {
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

/// Unpacks conda and Debian packages into `dir`. Each line of `pins` is a SHA-256 and a URL.
pub(crate) fn archives(pins: &str, dir: &Path) -> Result<()> {
    for line in pins.lines() {
        let (expected, url) = line.split_once(' ').with_context(|| format!("malformed pin: {line}"))?;
        let scratch = tempfile::tempdir_in(dir)?;
        let file = scratch.path().join("package");
        run(Command::new("curl").args(["-fsSL", "--retry", "3", "--connect-timeout", "30", url, "-o"]).arg(&file))?;
        let found = sha256(&fs::read(&file)?);
        ensure!(found == expected, "{url} has SHA-256 {found}, not the pinned {expected}");
        if url.ends_with(".deb") {
            run(Command::new("dpkg-deb").arg("--extract").arg(&file).arg(dir))?;
        } else {
            unpack_conda(&file, scratch.path(), dir)?;
        }
    }
    Ok(())
}

/// A `.conda` file is a zip that holds the package's files as `pkg-*.tar.zst`.
fn unpack_conda(file: &Path, scratch: &Path, dir: &Path) -> Result<()> {
    run(Command::new("python3").args(["-m", "zipfile", "--extract"]).arg(file).arg(scratch))?;
    let payload = fs::read_dir(scratch)?
        .flatten()
        .map(|entry| entry.path())
        .find(|path| path.file_name().and_then(OsStr::to_str).is_some_and(|name| name.starts_with("pkg-")))
        .context("the conda package has no payload")?;
    run(Command::new("zstd").args(["--decompress", "--quiet"]).arg(&payload))?;
    run(Command::new("tar").args(["--no-same-owner", "-xf"]).arg(payload.with_extension("")).arg("-C").arg(dir))?;
    Ok(())
}

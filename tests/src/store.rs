//! Folders that are made once, appear whole or not at all, and never change afterwards.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::tool;

/// The `tests/` folder of the workspace.
pub(crate) const TESTS_DIR: &str = env!("CARGO_MANIFEST_DIR");

/// Where downloads are kept: `$GPUTRACE_CACHE`, or else `~/.cache/gputrace-dev`.
pub fn cache_dir() -> Result<PathBuf> {
    match env::var_os("GPUTRACE_CACHE") {
        Some(dir) => Ok(path::absolute(dir)?),
        None => Ok(env::home_dir().context("no home folder: set GPUTRACE_CACHE")?.join(".cache/gputrace-dev")),
    }
}

/// Where builds are kept: `$GPUTRACE_TESTKIT_DIR`, or else `target/testkit` in the workspace.
pub fn build_dir() -> Result<PathBuf> {
    match env::var_os("GPUTRACE_TESTKIT_DIR") {
        Some(dir) => Ok(path::absolute(dir)?),
        None => Ok(Path::new(TESTS_DIR).with_file_name("target").join("testkit")),
    }
}

/// Returns the folder of the cache for `name` and `pins`, calling `fetch` on an empty one if it does not exist yet.
pub fn cached(name: &str, pins: &str, fetch: impl FnOnce(&str, &Path) -> Result<()>) -> Result<PathBuf> {
    entry(&place(&cache_dir()?, name, pins.as_bytes()), |dir| {
        eprintln!("downloading {name}");
        fetch(pins, dir)
    })
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The folder under `root` for `name` and `key`.
pub(crate) fn place(root: &Path, name: &str, key: &[u8]) -> PathBuf {
    root.join(format!("{name}-{}", &sha256(key)[..12]))
}

/// Returns `dir`, calling `fill` on an empty folder that then takes its name if it does not exist yet.
pub(crate) fn entry(dir: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (root, id) = dir.parent().zip(dir.file_name()).context("the folder has no name")?;
    let id = id.display();
    if dir.exists() {
        return Ok(dir.into());
    }
    let lock_path = root.join(format!(".{id}.lock"));
    let lock = fs::create_dir_all(root)
        .and_then(|()| File::create(&lock_path))
        .with_context(|| format!("cannot write to {}", root.display()))?;
    lock.lock()?;
    if dir.exists() {
        return Ok(dir.into());
    }
    let partial = root.join(format!(".{id}.partial"));
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    fs::create_dir(&partial)?;
    let filled = fill(&partial).with_context(|| format!("cannot prepare {id}"));
    give_to_owner(root, [&partial, &lock_path])?;
    filled?;
    fs::rename(&partial, dir)?;
    Ok(dir.into())
}

/// What root makes in a user's folder becomes that user's.
fn give_to_owner(root: &Path, made: [&Path; 2]) -> Result<()> {
    let owner = fs::metadata(root)?;
    if rustix::process::geteuid().is_root() && owner.uid() != 0 {
        tool::run(Command::new("chown").arg("-hR").arg(format!("{}:{}", owner.uid(), owner.gid())).args(made))?;
    }
    Ok(())
}

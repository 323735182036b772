//! Fetches and unpacks the Debian packages pinned in `tests/pins/`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::store::sha256;
use crate::tool::run;

/// Unpacks conda and Debian packages into `dir`. Each line of `pins` is a SHA-256 and a URL.
pub(crate) fn archives(pins: &str, dir: &Path) -> Result<()> {
    for line in pins.lines() {
        let (expected, url) = line.split_once(' ').with_context(|| format!("malformed pin: {line}"))?;
        let scratch = tempfile::tempdir_in(dir)?;
        let file = scratch.path().join("package");
        run(Command::new("curl").args(["-fsSL", "--retry", "3", "--connect-timeout", "30", url, "-o"]).arg(&file))?;
        let found = sha256(&fs::read(&file)?);
        ensure!(found == expected, "{url} has SHA-256 {found}, not the pinned {expected}");
        run(Command::new("dpkg-deb").arg("--extract").arg(&file).arg(dir))?;
    }
    Ok(())
}

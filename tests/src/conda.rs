//! Fetches pinned conda-forge packages, from wherever the machine's conda client says that channel is.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::store::{self, sha256};
use crate::tool::{self, run};
use crate::wheels;

const CHANNEL: &str = "conda-forge";
const MIRROR: &str = "GPUTRACE_CONDA_CHANNEL";

/// Unpacks packages into `dir`. Each line of `pins` is a SHA-256 and a path in the channel.
pub fn unpack(pins: &str, dir: &Path) -> Result<()> {
    let channel = channel().with_context(|| format!("cannot locate {CHANNEL}: set {MIRROR} to its address"))?;
    for line in pins.lines() {
        let (expected, path) = line.split_once(' ').with_context(|| format!("malformed pin: {line}"))?;
        let url = format!("{}/{path}", channel.trim_end_matches('/'));
        let scratch = tempfile::tempdir_in(dir)?;
        let file = scratch.path().join("package");
        run(Command::new("curl").args(["-fsSL", "--retry", "3", "--connect-timeout", "30", &url, "-o"]).arg(&file))
            .with_context(|| format!("cannot download {path}: check the network, or set {MIRROR} to a mirror"))?;
        let found = sha256(&fs::read(&file)?);
        ensure!(found == expected, "{path} has SHA-256 {found}, not the pinned {expected}");
        extract(&file, scratch.path(), dir)?;
    }
    Ok(())
}

fn channel() -> Result<String> {
    if let Ok(mirror) = env::var(MIRROR) {
        return Ok(mirror);
    }
    match ["micromamba", "mamba", "conda"].into_iter().find_map(tool::find) {
        Some(client) => ask_client(&client),
        None => ask_rattler(),
    }
}

fn ask_client(client: &Path) -> Result<String> {
    #[derive(Deserialize)]
    struct Info {
        channels: Vec<String>,
    }
    let answer = run(Command::new(client).args(["info", "--json"]).env("CONDA_CHANNELS", CHANNEL))?;
    let info: Info = serde_json::from_str(&answer).with_context(|| format!("cannot parse {answer}"))?;
    let mut bases = info.channels.iter().filter_map(|url| url.strip_suffix("/noarch"));
    let base = bases.find(|base| base.ends_with(CHANNEL));
    Ok(base.with_context(|| format!("{} does not list it", client.display()))?.to_owned())
}

/// Rattler is a conda client that pip can install.
fn ask_rattler() -> Result<String> {
    let packages = store::cached("rattler", include_str!("../pins/rattler.txt"), wheels::install)?;
    let query = format!("import rattler; print(rattler.Channel('{CHANNEL}').base_url)");
    Ok(run(Command::new("python3").args(["-B", "-c", &query]).env("PYTHONPATH", packages))?.trim().to_owned())
}

/// A `.conda` file is a zip that holds the package's files as `pkg-*.tar.zst`.
fn extract(file: &Path, scratch: &Path, dir: &Path) -> Result<()> {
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

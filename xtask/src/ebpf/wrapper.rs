//! Stands between cargo and rustc, so that the object does not depend on where anything is installed.
//!
//! `--remap-path-prefix` alone is not enough: cargo hashes the location of `core`'s source into `-C metadata`, from
//! which rustc derives every symbol's name.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use super::TARGET;
use crate::cargo;

const REQUEST: &str = "XTASK_WRAPS_RUSTC";

/// Has `cargo` start this program in place of rustc.
pub fn configure(cargo: &mut Command) -> Result<()> {
    cargo.env("RUSTC_WRAPPER", env::current_exe()?).env(REQUEST, "1");
    Ok(())
}

/// Whether this program was started in place of rustc.
pub fn is_requested() -> bool {
    env::var_os(REQUEST).is_some()
}

/// Becomes the compiler that the arguments name. Returns only on failure.
pub fn run() -> Result<()> {
    let mut args = env::args_os().skip(1);
    let mut rustc = Command::new(args.next().context("cargo named no compiler")?);
    let mut args: Vec<OsString> = args.collect();
    if let Some(metadata) = args.iter().position(|arg| arg.as_encoded_bytes().starts_with(b"metadata="))
        && args.iter().any(|arg| arg == TARGET)
    {
        let package = format!("{}-{}", env::var("CARGO_PKG_NAME")?, env::var("CARGO_PKG_VERSION")?);
        args[metadata] = format!("metadata={package}").into();
        // The workspace's files stay readable under their new names, so BTF can quote their lines.
        let dir = env::current_dir()?;
        let name = if dir == cargo::root() { "." } else { &package };
        args.push(format!("--remap-path-prefix={}={name}", dir.display()).into());
    }
    Err(rustc.args(args).exec()).context("cannot run the compiler")
}

//! Has a script of `tests/consumers/` read a file for a virtual machine.
//!
//! Chromium takes minutes to start under emulation, and what it makes of a file does not depend on the kernel.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{Program, consumers, guest, tool};

/// A script, the file that it reads, and its other arguments.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    /// The script's name.
    pub script: String,
    /// The file. In a request, its path is relative to the shared folder.
    pub file: PathBuf,
    /// What follows the file on the command line.
    pub arguments: Vec<OsString>,
}

impl Reading {
    /// The command that does it on this machine.
    pub fn program(&self) -> Result<Program> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("consumers").join(&self.script);
        Ok(consumers()?.args([&script, &self.file]).args(&self.arguments))
    }

    /// In a virtual machine, has the host do it, and returns what the script printed.
    pub fn on_host(&self) -> Result<Option<String>> {
        let Some(exchange) = guest::exchange() else { return Ok(None) };
        let folder = tempfile::tempdir_in(&exchange)?;
        let copy = folder.path().join(self.file.file_name().context("the file has no name")?);
        fs::copy(&self.file, &copy)?;
        let (script, arguments) = (self.script.clone(), self.arguments.clone());
        let request = Self { script, file: copy.strip_prefix(&exchange)?.into(), arguments };
        let printed = guest::ask(&exchange, "reading", &request)?;
        Ok(Some(fs::read_to_string(exchange.join(printed))?))
    }

    /// Does it for a virtual machine. Returns where in the shared folder the script's output is.
    pub(crate) fn serve(self, exchange: &Path) -> Result<PathBuf> {
        let printed = self.file.with_added_extension("printed");
        let program = Self { file: exchange.join(&self.file), ..self }.program()?;
        fs::write(exchange.join(&printed), tool::run(&mut program.command())?)?;
        Ok(printed)
    }
}

//! A command line with its environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use crate::{Workload, process, tool};

/// A program that is ready to run: unlike a [`Command`], it can be cloned and taken apart.
#[derive(Clone, Debug)]
pub struct Program {
    /// The executable.
    pub path: PathBuf,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// What it needs added to the environment. `LD_LIBRARY_PATH` chooses between real libraries and stand-ins.
    pub env: BTreeMap<String, OsString>,
}

impl Program {
    /// A program with no arguments and no variables of its own.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), args: Vec::new(), env: BTreeMap::new() }
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets a variable.
    #[must_use]
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    /// Puts a folder at the front of `LD_LIBRARY_PATH`.
    #[must_use]
    pub fn library_dir(self, dir: &Path) -> Self {
        let mut search = dir.as_os_str().to_owned();
        if let Some(rest) = self.env.get("LD_LIBRARY_PATH") {
            search.extend([OsStr::new(":"), rest]);
        }
        self.env("LD_LIBRARY_PATH", search)
    }

    /// Swaps the stand-ins for the real runtimes and the machine's own driver, and has results checked.
    pub fn on_real_gpu(mut self) -> Result<Self> {
        self.env.remove("LD_PRELOAD");
        self.env.remove("LD_LIBRARY_PATH");
        // Containers often find their driver through the inherited search path.
        if let Some(inherited) = std::env::var_os("LD_LIBRARY_PATH") {
            self = self.env("LD_LIBRARY_PATH", inherited);
        }
        // PyTorch brings its own runtime.
        if !self.env.contains_key("PYTHONPATH") {
            for cuda in [crate::Cuda::V12, crate::Cuda::V13] {
                self = self.library_dir(&crate::toolkit(cuda)?.lib);
            }
        }
        Ok(self.env("WORKLOAD_REAL_GPU", "1"))
    }

    /// The command that runs the program straight through.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.args).envs(&self.env);
        command
    }

    /// Runs the program straight through, and returns the totals it printed.
    pub fn run<T: DeserializeOwned>(&self) -> Result<T> {
        ensure!(self.path.exists(), "{} does not exist", self.path.display());
        process::parse_totals(tool::run(&mut self.command())?.lines())
    }

    /// Starts the program gated, and waits until it is ready.
    pub fn spawn(&self) -> Result<Workload> {
        Workload::spawn(self.command()).with_context(|| format!("cannot start {}", self.path.display()))
    }
}

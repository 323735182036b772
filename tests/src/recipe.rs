//! How a folder of the kit is made: a download, generated files, and commands.
//!
//! A recipe is plain data, so that a virtual machine can have its host follow it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{Arch, conda, debian, guest, store, tool, wheels};

/// The tools that a host replaces with their cross versions.
const TOOLCHAIN: [&str; 7] = ["gcc", "g++", "as", "ld", "ar", "strip", "objcopy"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Recipe {
    dir: PathBuf,
    arch: Arch,
    download: Option<(Source, String)>,
    generated: Vec<(String, String)>,
    steps: Vec<Step>,
}

/// Where pinned packages come from.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Source {
    /// Wheels that suit any Python.
    Wheels,
    /// Wheels for this minor version of CPython 3.
    WheelsFor(u32),
    Conda,
    Debian,
}

#[derive(Serialize, Deserialize)]
struct Step {
    tool: String,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl Recipe {
    /// An empty folder under `root`, whose name changes with `key`.
    pub(crate) fn new(root: &Path, name: &str, key: &[u8]) -> Self {
        let name = if Arch::THIS == Arch::X86_64 { name.into() } else { format!("{name}-{}", Arch::THIS) };
        let dir = store::place(root, &name, key);
        Self { dir, arch: Arch::THIS, download: None, generated: Vec::new(), steps: Vec::new() }
    }

    /// A folder of the cache with the packages in `pins`.
    pub(crate) fn download(name: &str, source: Source, pins: &str) -> Result<Self> {
        Ok(Self { download: Some((source, pins.into())), ..Self::new(&store::cache_dir()?, name, pins.as_bytes()) })
    }

    pub(crate) fn file(&mut self, name: &str, text: &str) {
        self.generated.push((name.into(), text.into()));
    }

    /// Adds a command, which runs in the folder.
    pub(crate) fn then(mut self, command: &Command) -> Self {
        let text = |word: &OsStr| word.to_string_lossy().into_owned();
        self.steps.push(Step {
            tool: text(command.get_program()),
            args: command.get_args().map(text).collect(),
            env: command.get_envs().filter_map(|(name, value)| Some((text(name), text(value?)))).collect(),
        });
        self
    }

    /// Returns the folder. If it does not exist yet, this machine or its host makes it.
    pub(crate) fn finish(self) -> Result<PathBuf> {
        match guest::exchange() {
            Some(exchange) if !self.dir.exists() => guest::ask(&exchange, "recipe", &self),
            _ => self.follow(),
        }
    }

    /// Returns the folder. If it does not exist yet, this machine makes it.
    pub(crate) fn follow(&self) -> Result<PathBuf> {
        store::entry(&self.dir, |dir| {
            if let Some((source, pins)) = &self.download {
                eprintln!("downloading {}", self.dir.file_name().context("the folder has no name")?.display());
                match *source {
                    Source::Wheels => wheels::install_for(self.arch, None, pins, dir)?,
                    Source::WheelsFor(minor) => wheels::install_for(self.arch, Some(minor), pins, dir)?,
                    Source::Conda => conda::unpack(pins, dir)?,
                    Source::Debian => debian::unpack(self.arch, pins, dir)?,
                }
            }
            for (name, text) in &self.generated {
                fs::write(dir.join(name), text)?;
            }
            self.steps.iter().try_for_each(|step| tool::run(step.command(self.arch).current_dir(dir)).map(drop))
        })
    }
}

impl Step {
    /// The command that has this machine do the step for `arch`.
    fn command(&self, arch: Arch) -> Command {
        let tool = self.tool.as_str();
        let mut command = Command::new(if TOOLCHAIN.contains(&tool) { arch.tool(tool) } else { tool.into() });
        command.args(&self.args).envs(self.env.iter().cloned());
        if arch != Arch::THIS && tool.ends_with("/nvcc") {
            // The toolkit has a folder of headers for this processor alone, and they suit both.
            command.arg("-ccbin").arg(arch.tool("g++")).arg("-target-dir").arg(format!("{}-linux", Arch::THIS));
        }
        if arch != Arch::THIS && tool == "go" {
            command.env("GOARCH", arch.debian()).env("CC", arch.tool("gcc"));
        }
        command
    }
}

/// Returns the folder of the cache that holds the packages in `pins`.
pub(crate) fn download(name: &str, source: Source, pins: &str) -> Result<PathBuf> {
    Recipe::download(name, source, pins)?.finish()
}

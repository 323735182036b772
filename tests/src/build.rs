//! Compiles sources into a folder named after everything that went into it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::recipe::Recipe;
use crate::{Arch, Cuda, guest, nvidia, store};

/// How distributions build for arm64: return addresses are signed, and functions begin with a landing pad.
const BRANCH_PROTECTION: Option<&str> =
    if cfg!(target_arch = "aarch64") { Some("-mbranch-protection=standard") } else { None };

/// Commands that run in order in an empty folder. They run again when one of them, or an input, changes.
pub(crate) struct Build {
    name: String,
    inputs: Vec<u8>,
    generated: Vec<(&'static str, String)>,
    steps: Vec<Command>,
}

impl Build {
    pub(crate) fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), inputs: Vec::new(), generated: Vec::new(), steps: Vec::new() }
    }

    /// Makes a file under `tests/` an input, and returns its full path.
    pub(crate) fn input(&mut self, file: impl AsRef<Path>) -> Result<PathBuf> {
        let path = Path::new(store::TESTS_DIR).join(file);
        self.inputs.extend(fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?);
        Ok(path)
    }

    /// Makes each file directly in a folder under `tests/` an input, and returns the C sources among them.
    pub(crate) fn input_dir(&mut self, dir: &str) -> Result<Vec<PathBuf>> {
        let dir = Path::new(store::TESTS_DIR).join(dir);
        let entries = fs::read_dir(&dir).with_context(|| format!("cannot read {}", dir.display()))?;
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
        files.sort();
        for file in &files {
            self.input(file)?;
        }
        files.retain(|file| file.extension() == Some(OsStr::new("c")));
        Ok(files)
    }

    /// Puts a file in the folder before the first step.
    pub(crate) fn generate(&mut self, name: &'static str, text: String) -> &'static str {
        self.generated.push((name, text));
        name
    }

    /// Adds a step, for the caller to give its arguments.
    pub(crate) fn step(&mut self, tool: impl AsRef<OsStr>) -> &mut Command {
        self.steps.push_mut(Command::new(tool))
    }

    /// The step added last.
    pub(crate) fn last_step(&mut self) -> Option<&mut Command> {
        self.steps.last_mut()
    }

    /// Adds a step of `gcc` or `g++`: optimised, strict, without frame pointers, with NVIDIA's headers in `include`.
    pub(crate) fn compile(&mut self, compiler: &str, include: &Path) -> &mut Command {
        self.step(compiler)
            .args(["-O2", "-fomit-frame-pointer", "-fasynchronous-unwind-tables", "-pthread"])
            .args(["-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-isystem"])
            .arg(include)
            .args(BRANCH_PROTECTION)
    }

    /// Adds a step of a release's nvcc.
    pub(crate) fn nvcc(&mut self, cuda: Cuda) -> Result<&mut Command> {
        Ok(self.step(nvidia::nvcc(cuda)?).args(BRANCH_PROTECTION.iter().flat_map(|flag| ["-Xcompiler", flag])))
    }

    /// Returns the folder of results, running the steps if it does not exist.
    pub(crate) fn finish(self) -> Result<PathBuf> {
        self.recipe(&store::build_dir()?).finish()
    }

    /// As [`Self::finish`], for steps that need more of the system than its C and C++ libraries. A host has no more
    /// than those for arm64, so that virtual machine runs the steps itself.
    pub(crate) fn finish_natively(self) -> Result<PathBuf> {
        if Arch::THIS == Arch::Aarch64 && guest::exchange().is_some() {
            return self.recipe(&env::temp_dir().join("testkit")).follow();
        }
        self.finish()
    }

    fn recipe(mut self, root: &Path) -> Recipe {
        self.inputs.extend(format!("{:?}{:?}", self.generated, self.steps).bytes());
        let mut recipe = Recipe::new(root, &self.name, &self.inputs);
        self.generated.iter().for_each(|(name, text)| recipe.file(name, text));
        self.steps.iter().fold(recipe, Recipe::then)
    }
}

//! Finds what the machine has besides the driver: nvcc, Python's packages, and CUDA's libraries.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Program, Rig};
use crate::selftest::absent;

const GATE: &str = include_str!("../sources/selftest_gate.py");
const PACKAGES: &str = include_str!("../sources/selftest_packages.py");
/// How the sonames of CUDA's libraries end, with their major release, newest first.
const RELEASES: [(u64, &str); 4] = [(13, "13"), (12, "12"), (11, "11.8"), (11, "11.0")];

#[derive(Default)]
pub struct Toolkit {
    pub nvcc: Option<PathBuf>,
    python: Option<Python>,
    /// The folders that may hold CUDA's libraries, in the order in which they are searched.
    library_dirs: Vec<PathBuf>,
    /// The newest major release of CUDA that the driver runs.
    major: u64,
}

#[derive(Deserialize)]
struct Python {
    executable: PathBuf,
    /// The frameworks that this Python can import.
    packages: Vec<String>,
    /// The folders of NVIDIA's wheels.
    library_dirs: Vec<PathBuf>,
}

impl Toolkit {
    /// Fails if `--python` names something that is no Python.
    pub fn find(rig: &Rig) -> Result<Self> {
        let python = match &rig.options.python {
            Some(path) => Some(Python::ask(rig, path).with_context(|| {
                format!("cannot use {}. Give --python the path of a Python 3.8 or later", path.display())
            })?),
            None => Python::ask(rig, Path::new("python3")).ok(),
        };
        let listed = |name| env::var_os(name).map_or(Vec::new(), |list| env::split_paths(&list).collect());
        let homes = [listed("CUDA_HOME"), vec!["/usr/local/cuda".into()]].concat();
        let bins = listed("PATH").into_iter().chain(homes.iter().map(|home| home.join("bin")));
        let nvcc = bins.map(|dir| dir.join("nvcc")).find(|path| path.is_file());

        let mut library_dirs = listed("LD_LIBRARY_PATH");
        library_dirs.extend(python.iter().flat_map(|python| python.library_dirs.clone()));
        for home in nvcc.iter().filter_map(|nvcc| nvcc.ancestors().nth(2)).chain(homes.iter().map(PathBuf::as_path)) {
            library_dirs.extend(["lib64", "lib", "extras/CUPTI/lib64"].map(|dir| home.join(dir)));
        }
        Ok(Self { nvcc, python, library_dirs, major: rig.machine["cuda_version"].as_u64().unwrap_or(0) / 1000 })
    }

    /// The names under which a library such as `libcudart` may be installed, of the releases that the driver runs.
    pub fn sonames(&self, library: &str) -> Vec<String> {
        let runnable = RELEASES.iter().filter(|(major, _)| *major <= self.major);
        runnable.map(|(_, ending)| format!("{library}.so.{ending}")).collect()
    }

    /// Finds the first file with one of those names. The loader may know of others.
    pub fn library(&self, library: &str) -> Option<PathBuf> {
        let names = self.sonames(library);
        self.library_dirs.iter().flat_map(|dir| names.iter().map(|name| dir.join(name))).find(|path| path.is_file())
    }

    /// Returns the command that runs an embedded script, if the Python has every one of `packages`.
    pub fn script(&self, rig: &Rig, packages: &[&str], name: &str, text: &str) -> Result<Program> {
        let Some(python) = &self.python else { return absent("no python3 runs here. Name a Python with --python") };
        if let Some(missing) = packages.iter().find(|wanted| !python.packages.iter().any(|it| it == *wanted)) {
            return absent(format!("{} has no {missing}. --python names another", python.executable.display()));
        }
        Ok(Program::new(&python.executable).args([rig.place(name, text)?]))
    }
}

impl Python {
    fn ask(rig: &Rig, path: &Path) -> Result<Self> {
        rig.place("selftest_gate.py", GATE)?;
        let script = rig.place("selftest_packages.py", PACKAGES)?;
        Ok(Self::deserialize(rig.start(&Program::new(path).args([script]))?.next()?)?)
    }
}

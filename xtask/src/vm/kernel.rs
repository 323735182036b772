//! The kernels that can be booted.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use gputrace_testkit::{cached, debian};

pub struct Kernel {
    pub series: &'static str,
    /// The release of Debian that has it.
    suite: &'static str,
    /// The kind of link that gputrace must choose on it.
    pub links: &'static str,
}

const KERNELS: [Kernel; 2] = [
    Kernel { series: "6.1", suite: "bookworm", links: "perf" },
    Kernel { series: "6.12", suite: "trixie", links: "uprobe_multi" },
];

impl Kernel {
    pub fn named(series: &str) -> Result<&'static Self, String> {
        let known = KERNELS.iter().find(|kernel| kernel.series == series);
        known.ok_or_else(|| format!("give one of {}", KERNELS.map(|kernel| kernel.series).join(", ")))
    }

    /// Debian's cloud build of it.
    pub fn image(&self) -> Result<PathBuf> {
        let dir = cached(&format!("linux-{}", self.series), self.suite, |suite, dir| {
            let (archive, files) = (debian::Archive::open(suite)?, tempfile::tempdir_in(dir)?);
            let package = archive.resolve("linux-image-cloud-amd64")?;
            archive.unpack(&package, self.series, files.path())?;
            let image = files.path().join("boot").join(package.replace("linux-image", "vmlinuz"));
            fs::rename(image, dir.join("vmlinuz")).with_context(|| format!("{package} holds no kernel image"))
        })?;
        Ok(dir.join("vmlinuz"))
    }
}

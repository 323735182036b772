//! The kernels that can be booted.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{Arch, cached, debian, tool};

use super::large_pages;
use crate::system::{self, Package};

/// What mounting the host's files takes, in the order of loading. A kernel may have any of them built in.
const MODULES: &str =
    "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache 9pnet 9pnet_virtio 9p";

/// Each series, with the release of Debian that has it.
pub const SERIES: [(&str, &str); 3] = [("5.10", "bullseye"), ("6.1", "bookworm"), ("6.12", "trixie")];
pub const NEWEST: &str = SERIES[SERIES.len() - 1].0;

#[derive(Clone, Copy)]
pub struct Kernel {
    pub arch: Arch,
    pub series: &'static str,
    /// Whether its pages are of 64 KiB.
    pub has_large_pages: bool,
}

impl Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}{}", self.arch, self.series, if self.has_large_pages { "-64k" } else { "" })
    }
}

/// Parses the name of a series.
pub fn series(name: &str) -> Result<&'static str, String> {
    let known = SERIES.map(|(series, _)| series);
    known.into_iter().find(|series| *series == name).ok_or_else(|| format!("give one of {}", known.join(", ")))
}

impl Kernel {
    /// They came with Linux 6.6, and Debian has not backported them.
    pub fn has_multi_links(&self) -> bool {
        !matches!(self.series, "5.10" | "6.1")
    }

    /// The system packages that [`Self::files`] needs.
    pub fn build_tools(&self) -> &'static [Package] {
        if self.has_large_pages { system::KERNEL_BUILD } else { &[] }
    }

    /// A folder with Debian's `vmlinuz`, and `modules` whose names sort in the order of loading. The smaller cloud build
    /// lacks 9P.
    pub fn files(&self) -> Result<PathBuf> {
        let (_, suite) = SERIES.into_iter().find(|(series, _)| *series == self.series).context("no such kernel")?;
        if self.has_large_pages {
            return large_pages::build(suite, self.series);
        }
        let name = format!("linux-{}{}", self.series, if self.arch == Arch::X86_64 { "" } else { "-aarch64" });
        cached(&name, &format!("{suite} {MODULES}"), |_, dir| {
            let (archive, files) = (debian::Archive::open(suite, self.arch)?, tempfile::tempdir_in(dir)?);
            let package = archive.resolve(&format!("linux-image-{}", self.arch.debian()))?;
            archive.unpack(&package, self.series, files.path())?;
            let image = files.path().join("boot").join(package.replace("linux-image", "vmlinuz"));
            fs::rename(image, dir.join("vmlinuz")).with_context(|| format!("{package} holds no kernel image"))?;
            take_modules(files.path(), &dir.join("modules"))
        })
    }
}

fn take_modules(package: &Path, dir: &Path) -> Result<()> {
    fs::create_dir(dir)?;
    let all = tool::run(Command::new("find").arg(package).args(["-name", "*.ko", "-o", "-name", "*.ko.xz"]))?;
    for (position, name) in MODULES.split(' ').enumerate() {
        let is_it = |path: &&str| path.trim_end_matches(".xz").ends_with(&format!("/{name}.ko"));
        if let Some(path) = all.lines().find(is_it) {
            if path.ends_with(".xz") {
                tool::run(Command::new("xz").args(["--decompress", path]))?;
            }
            fs::rename(path.trim_end_matches(".xz"), dir.join(format!("{position:02}-{name}.ko")))?;
        }
    }
    Ok(())
}

//! The kernels that can be booted.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{cached, debian, tool};

/// What mounting the host's files takes, in the order of loading. A kernel may have any of them built in.
const MODULES: &str =
    "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache 9pnet 9pnet_virtio 9p";

pub struct Kernel {
    pub series: &'static str,
    /// The release of Debian that has it.
    suite: &'static str,
}

pub const KERNELS: [Kernel; 3] = [
    Kernel { series: "5.10", suite: "bullseye" },
    Kernel { series: "6.1", suite: "bookworm" },
    Kernel { series: "6.12", suite: "trixie" },
];

impl Kernel {
    pub fn named(series: &str) -> Result<&'static Self, String> {
        let known = KERNELS.iter().find(|kernel| kernel.series == series);
        known.ok_or_else(|| format!("give one of {}", KERNELS.map(|kernel| kernel.series).join(", ")))
    }

    /// A folder with Debian's `vmlinuz`, and `modules` whose names sort in the order of loading. The smaller cloud build
    /// lacks 9P.
    pub fn files(&self) -> Result<PathBuf> {
        cached(&format!("linux-{}", self.series), &format!("{} {MODULES}", self.suite), |_, dir| {
            let (archive, files) = (debian::Archive::open(self.suite)?, tempfile::tempdir_in(dir)?);
            let package = archive.resolve("linux-image-amd64")?;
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

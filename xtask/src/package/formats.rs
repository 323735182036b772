//! Packs one prefix in each format.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{Arch, packaging, tool};

use super::{VERSION, binary::GLIBC};
use crate::cargo;

const SUMMARY: &str = "Attach to a running CUDA process: call latencies, GPU memory leaks and whole stacks";

/// The files of the three packages for one processor.
pub struct Packages {
    arch: Arch,
    pub tarball: PathBuf,
    pub deb: PathBuf,
    pub wheel: PathBuf,
}

impl Packages {
    pub fn in_folder(output: &Path, arch: Arch) -> Self {
        Self {
            arch,
            tarball: output.join(format!("gputrace-{VERSION}-{arch}-linux.tar.gz")),
            deb: output.join(format!("gputrace_{VERSION}_{}.deb", arch.debian())),
            wheel: output.join(format!("gputrace-{VERSION}-{}.whl", wheel_tag(arch))),
        }
    }

    pub fn write(&self, prefix: &Path, scratch: &Path) -> Result<()> {
        tarball(prefix, &self.tarball)?;
        deb(self.arch, prefix, &scratch.join("deb"), &self.deb)?;
        wheel(self.arch, prefix, &scratch.join("wheel"), self.wheel.parent().context("the wheel has no folder")?)
    }
}

fn tarball(prefix: &Path, file: &Path) -> Result<()> {
    let (parent, name) = prefix.parent().zip(prefix.file_name()).context("the prefix has no name")?;
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "-czf"]).arg(file);
    tool::run(tar.arg("-C").arg(parent).arg(name)).map(drop)
}

fn deb(arch: Arch, prefix: &Path, root: &Path, file: &Path) -> Result<()> {
    fs::create_dir_all(root.join("DEBIAN"))?;
    copy(prefix, &root.join("usr"))?;
    let share = root.join("usr/share");
    fs::rename(share.join("zsh/site-functions"), share.join("zsh/vendor-completions"))?;
    fs::rename(share.join("doc/gputrace/LICENSE"), share.join("doc/gputrace/copyright"))?;
    tool::run(Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(share.join("man")))?;
    let usage = tool::run(Command::new("du").args(["-sk", "--apparent-size"]).arg(root.join("usr")))?;
    let (kibibytes, [major, minor]) = (usage.split_whitespace().next().context("du gave no size")?, GLIBC);
    let control = format!(
        "Package: gputrace\nVersion: {VERSION}\nArchitecture: {}\nMaintainer: The gputrace project\n\
         Installed-Size: {kibibytes}\nDepends: libc6 (>= {major}.{minor}), libgcc-s1 | libgcc1\n\
         Section: devel\nPriority: optional\nDescription: {SUMMARY}\n \
         gputrace puts eBPF uprobes on the CUDA runtime and driver of one process.\n \
         It needs Linux 5.10 or later.\n",
        arch.debian()
    );
    fs::write(root.join("DEBIAN/control"), control)?;
    // Ubuntu's default, zstd, is unknown to the dpkg of Debian 10 and 11.
    tool::run(Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).args([root, file]))
        .map(drop)
}

/// It has no Python code. An installer puts `scripts` into the environment's `bin`, and `data` beside that.
fn wheel(arch: Arch, prefix: &Path, root: &Path, output: &Path) -> Result<()> {
    let [data, info] = ["data", "dist-info"].map(|kind| root.join(format!("gputrace-{VERSION}.{kind}")));
    fs::create_dir_all(&data)?;
    fs::create_dir_all(info.join("licenses"))?;
    copy(prefix, &data.join("data"))?;
    fs::rename(data.join("data/bin"), data.join("scripts"))?;
    fs::copy(cargo::root().join("LICENSE"), info.join("licenses/LICENSE"))?;
    let (readme, license) = (fs::read_to_string(cargo::root().join("README.md"))?, env!("CARGO_PKG_LICENSE"));
    let metadata = format!(
        "Metadata-Version: 2.4\nName: gputrace\nVersion: {VERSION}\nSummary: {SUMMARY}\nLicense-Expression: {license}\n\
         License-File: LICENSE\nDescription-Content-Type: text/markdown\n\n{readme}"
    );
    fs::write(info.join("METADATA"), metadata)?;
    let tag = wheel_tag(arch);
    fs::write(
        info.join("WHEEL"),
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n"),
    )?;
    tool::run(packaging::wheel_tool()?.command().args(["pack", "--dest-dir"]).args([output, root])).map(drop)
}

fn wheel_tag(arch: Arch) -> String {
    format!("py3-none-manylinux_{}_{}_{arch}", GLIBC[0], GLIBC[1])
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    tool::run(Command::new("cp").arg("-a").args([from, to])).map(drop)
}

//! A kernel for arm64 with pages of 64 KiB, as Grace machines run. Debian has none, so it is built from Debian's source.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};
use gputrace_testkit::{Arch, cached, debian, tool};

const CONFIGURATION: &str = include_str!("large_pages.config");

/// A folder with `vmlinuz`, and an empty `modules`.
pub fn build(suite: &str, series: &str) -> Result<PathBuf> {
    cached(&format!("linux-{series}-aarch64-64k"), CONFIGURATION, |_, dir| {
        let (scratch, package) = (tempfile::tempdir_in(dir)?, format!("linux-source-{series}"));
        debian::Archive::open(suite, Arch::Aarch64)?.unpack(&package, series, scratch.path())?;
        let archive = format!("usr/src/{package}.tar.xz");
        tool::run(Command::new("tar").args(["--no-same-owner", "-xf", &archive]).current_dir(&scratch))?;
        let source = scratch.path().join(package);
        eprintln!("building Linux {series} with pages of 64 KiB, which takes some minutes");
        configure(&source)?;
        tool::run(make(&source).arg(format!("-j{}", thread::available_parallelism()?)).arg("Image"))?;
        fs::rename(source.join("arch/arm64/boot/Image"), dir.join("vmlinuz"))?;
        Ok(fs::create_dir(dir.join("modules"))?)
    })
}

fn configure(source: &Path) -> Result<()> {
    fs::write(source.join("wanted.config"), CONFIGURATION)?;
    tool::run(make(source).args(["KCONFIG_ALLCONFIG=wanted.config", "allnoconfig"]))?;
    // An option whose prerequisites are missing is dropped without a word.
    let chosen = fs::read_to_string(source.join(".config"))?;
    let wanted = CONFIGURATION.lines().filter(|line| line.starts_with("CONFIG_"));
    let dropped: Vec<_> = wanted.filter(|option| !chosen.lines().any(|line| line == *option)).collect();
    ensure!(dropped.is_empty(), "the kernel's configuration lacks {}", dropped.join(", "));
    Ok(())
}

fn make(source: &Path) -> Command {
    let mut make = Command::new("nice");
    make.args(["make", "ARCH=arm64"]).arg(format!("CROSS_COMPILE={}", Arch::Aarch64.tool(""))).current_dir(source);
    make
}

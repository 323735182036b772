//! Builds a binary that asks for nothing newer than glibc 2.28.
//!
//! Rust's standard library is compiled for a much older glibc. The versions of its symbols are chosen by the final
//! link, so that alone needs the old system's libraries, and every compiled crate is shared with an ordinary build.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use gputrace_testkit::{Arch, packaging, tool};

use crate::{cargo, cross};

pub const GLIBC: [u32; 2] = [2, 28];

pub fn build(arch: Arch, profile: &str) -> Result<PathBuf> {
    let root = packaging::old_glibc(arch)?.display().to_string();
    // -B is for the start-up files, and the paths come before the compiler's own.
    let linker = [format!("--sysroot={root}"), format!("-B{root}/usr/lib64"), format!("-L{root}/lib64")];
    let linker = linker.map(|argument| format!("-Clink-arg={argument}"));
    let mut arguments = vec!["--package", "gputrace", "--bin", "gputrace", "--profile", profile, "--"];
    arguments.extend(linker.iter().map(String::as_str));
    let binary = cargo::gputrace_in(&cross::compile(arch, "rustc", &arguments)?)?;
    let newest = newest_glibc(&tool::run(Command::new("readelf").args(["--version-info", "--wide"]).arg(&binary))?);
    ensure!(
        newest.as_deref().is_some_and(|newest| newest <= &GLIBC[..]),
        "{} asks for glibc {newest:?}, and must run on {GLIBC:?}",
        binary.display()
    );
    Ok(binary)
}

/// Fails unless a program or library loads whatever the size of the kernel's pages, which on arm64 is up to 64 KiB.
pub fn check_alignment(arch: Arch, file: &Path) -> Result<()> {
    let page = if arch == Arch::Aarch64 { 64 << 10 } else { 4 << 10 };
    let least = least_alignment(&tool::run(Command::new("readelf").args(["--segments", "--wide"]).arg(file))?);
    ensure!(least >= Some(page), "a segment of {} is not aligned for pages of {page} bytes", file.display());
    Ok(())
}

/// The least alignment of a loaded segment in what `readelf --segments` prints.
fn least_alignment(listing: &str) -> Option<u64> {
    let loads = listing.lines().filter(|line| line.trim_start().starts_with("LOAD "));
    loads.map(|line| u64::from_str_radix(line.rsplit_once(" 0x")?.1, 16).ok()).min().flatten()
}

/// The newest version in what `readelf --version-info` prints. One that is no number is newer than any.
fn newest_glibc(listing: &str) -> Option<Vec<u32>> {
    let versions = listing.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    versions.map(|version| version.split('.').map(|part| part.parse().unwrap_or(u32::MAX)).collect()).max()
}

/// The old system's dynamic loader, with the arguments that keep it to that system's glibc.
pub fn old_loader() -> Result<(PathBuf, [PathBuf; 2])> {
    let libraries = packaging::old_glibc(Arch::THIS)?.join("lib64");
    let loader = if Arch::THIS == Arch::Aarch64 { "ld-linux-aarch64.so.1" } else { "ld-linux-x86-64.so.2" };
    Ok((libraries.join(loader), [Path::new("--library-path").into(), libraries]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loaded_segments_need_alignment() {
        let listing = "  PHDR 0x40 0x40 0x40 0x2a0 0x2a0 R 0x8\n  LOAD 0x0 0x0 0x0 0x9 0x9 R E 0x10000\n";
        assert_eq!(least_alignment(listing), Some(65536));
        assert_eq!(least_alignment(&format!("{listing}  LOAD 0x0 0x0 0x0 0x9 0x9 RW 0x1000\n")), Some(4096));
    }

    #[test]
    fn versions_are_compared_as_numbers() {
        assert_eq!(newest_glibc("Name: GLIBC_2.3.4  Name: GLIBC_2.28  Name: GLIBC_2.9 GCC_4.2"), Some(vec![2, 28]));
        assert!(newest_glibc("Name: GLIBC_2.2.5  Name: GLIBC_ABI_DT_RELR").unwrap() > GLIBC.to_vec());
        assert_eq!(newest_glibc("No version information found in this file."), None);
    }
}

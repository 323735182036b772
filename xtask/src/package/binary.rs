//! Builds a binary that asks for nothing newer than glibc 2.28.
//!
//! Rust's standard library is compiled for a much older glibc. The versions of its symbols are chosen by the final
//! link, so that alone needs the old system's libraries, and every compiled crate is shared with an ordinary build.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use gputrace_testkit::{packaging, tool};

use crate::cargo;

pub const GLIBC: [u32; 2] = [2, 28];

pub fn build(profile: &str) -> Result<PathBuf> {
    let root = packaging::old_glibc(gputrace_testkit::Arch::THIS)?.display().to_string();
    // -B is for the start-up files, and the paths come before the compiler's own.
    let linker = [format!("--sysroot={root}"), format!("-B{root}/usr/lib64"), format!("-L{root}/lib64")];
    let linker = linker.map(|argument| format!("-Clink-arg={argument}"));
    let mut arguments = vec!["--package", "gputrace", "--bin", "gputrace", "--profile", profile, "--"];
    arguments.extend(linker.iter().map(String::as_str));
    let binary = cargo::gputrace_in(&cargo::compile("rustc", &arguments)?)?;
    let newest = newest_glibc(&tool::run(Command::new("readelf").args(["--version-info", "--wide"]).arg(&binary))?);
    ensure!(
        newest.as_deref().is_some_and(|newest| newest <= &GLIBC[..]),
        "{} asks for glibc {newest:?}, and must run on {GLIBC:?}",
        binary.display()
    );
    Ok(binary)
}

/// The newest version in what `readelf --version-info` prints. One that is no number is newer than any.
fn newest_glibc(listing: &str) -> Option<Vec<u32>> {
    let versions = listing.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    versions.map(|version| version.split('.').map(|part| part.parse().unwrap_or(u32::MAX)).collect()).max()
}

/// The old system's dynamic loader, with the arguments that keep it to that system's glibc.
pub fn old_loader() -> Result<(PathBuf, [PathBuf; 2])> {
    let libraries = packaging::old_glibc(gputrace_testkit::Arch::THIS)?.join("lib64");
    Ok((libraries.join("ld-linux-x86-64.so.2"), [Path::new("--library-path").into(), libraries]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        assert_eq!(newest_glibc("Name: GLIBC_2.3.4  Name: GLIBC_2.28  Name: GLIBC_2.9 GCC_4.2"), Some(vec![2, 28]));
        assert!(newest_glibc("Name: GLIBC_2.2.5  Name: GLIBC_ABI_DT_RELR").unwrap() > GLIBC.to_vec());
        assert_eq!(newest_glibc("No version information found in this file."), None);
    }
}

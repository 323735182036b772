//! Builds for a processor that may not be this machine's.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use gputrace_testkit::{Arch, Program, cached};

use crate::cargo::{self, Artifact};
use crate::ebpf::toolchain::{library_source, rustc};
use crate::{shell, system};

/// With 1, nothing for another processor is optimised or has debug data. That is quicker when few tests will run.
const QUICK: &str = "GPUTRACE_QUICK_CROSS";

/// As [`cargo::compile`], for that processor.
pub fn compile(arch: Arch, subcommand: &str, args: &[&str]) -> Result<Vec<Artifact>> {
    let mut cargo = cargo::command(subcommand);
    if arch != Arch::THIS {
        system::require(&[system::DOWNLOADS, system::cross_tools(arch)])?;
        let (target, compiler) = (target(arch), arch.tool("gcc"));
        let word = target.replace('-', "_");
        let setting = |name| format!("CARGO_TARGET_{}_{name}", word.to_uppercase());
        cargo.args(["--target", &target]).env(setting("LINKER"), &compiler).env(format!("CC_{word}"), &compiler);
        let mut flags = Vec::new();
        if !Path::new(&rustc(&["--print", "target-libdir", "--target", &target])?).exists() {
            flags.push(format!("--sysroot={}", standard_library(arch)?.display()));
        }
        if env::var_os(QUICK).is_some_and(|value| value == "1") {
            flags.push("-Copt-level=0 -Cdebuginfo=0".into());
            cargo.env(format!("CFLAGS_{word}"), "-O0");
        }
        cargo.env(setting("RUSTFLAGS"), flags.join(" "));
    }
    cargo::executables(cargo, args)
}

/// The command that runs a program for that processor on this machine's kernel. It cannot trace.
pub fn runnable(arch: Arch, program: &Path) -> Program {
    if arch == Arch::THIS {
        return Program::new(program);
    }
    Program::new(format!("qemu-{arch}")).arg("-L").arg(format!("/usr/{arch}-linux-gnu")).arg(program)
}

fn target(arch: Arch) -> String {
    format!("{arch}-unknown-linux-gnu")
}

/// A sysroot with the standard library, built from its source. Using `-Zbuild-std` for each build instead would make
/// cargo compile the procedural macros, and all that uses them, whenever it changes between processors.
fn standard_library(arch: Arch) -> Result<PathBuf> {
    // A release build optimises across crates, for which it needs their bitcode.
    const FLAGS: &str = "-Cembed-bitcode=yes";
    cached(&format!("rust-std-{arch}"), &(rustc(&["--version"])? + FLAGS), |_, dir| {
        let (scratch, target) = (tempfile::tempdir_in(dir)?, target(arch));
        let manifest = "[package]\nname = \"empty\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n[workspace]\n";
        fs::write(scratch.path().join("Cargo.toml"), manifest)?;
        fs::write(scratch.path().join("lib.rs"), "")?;
        let mut cargo = cargo::command("build");
        cargo
            .args(["--release", "-Zbuild-std=std,panic_unwind,test", "--target", &target, "--manifest-path"])
            .arg(scratch.path().join("Cargo.toml"))
            .env("CARGO_TARGET_DIR", scratch.path())
            .env("RUSTFLAGS", FLAGS)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", library_source(Path::new(&rustc(&["--print", "sysroot"])?))?);
        shell::run(&mut cargo, "building Rust's standard library")?;
        let libraries = dir.join("lib/rustlib").join(&target);
        fs::create_dir_all(&libraries)?;
        Ok(fs::rename(scratch.path().join(&target).join("release/deps"), libraries.join("lib"))?)
    })
}

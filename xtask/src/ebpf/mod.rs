//! `build-ebpf`: compiles the BPF programs into the object that is committed.

mod toolchain;
pub mod wrapper;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::toolchain::Toolchain;
use crate::{cargo, shell, system};

const OBJECT: &str = "tracer-ebpf/programs.bpf.o";
const TARGET: &str = "bpfel-unknown-none";
const RUSTFLAGS: [&str; 3] = ["--cfg=bpf_target_arch=\"x86_64\"", "-Clink-arg=--btf", "-Ctarget-cpu=v3"];

#[derive(clap::Args)]
pub struct Options {
    /// Write nothing, and fail if the object differs from what its source compiles to
    #[arg(long)]
    check: bool,
    /// Lint the programs, with warnings denied; compiles them only together with --check
    #[arg(long)]
    clippy: bool,
}

pub fn run(options: &Options) -> Result<()> {
    system::require(&[system::DOWNLOADS])?;
    let toolchain = Toolchain::prepare()?;
    if options.clippy {
        shell::run(cargo_for_bpf("clippy", &toolchain)?.args(["--", "-D", "warnings"]), "clippy on the BPF programs")?;
        if !options.check {
            return Ok(());
        }
    }
    let object = compile(&toolchain)?;
    let path = cargo::root().join(OBJECT);
    if fs::read(&path).is_ok_and(|current| current == object) {
        println!("{OBJECT} matches its source");
        return Ok(());
    }
    ensure!(!options.check, "{OBJECT} does not match its source: run `cargo xtask build-ebpf` and commit the result");
    fs::write(&path, &object).with_context(|| format!("cannot write {}", path.display()))?;
    println!("wrote {OBJECT} ({} bytes)", object.len());
    Ok(())
}

fn compile(toolchain: &Toolchain) -> Result<Vec<u8>> {
    shell::run(&mut cargo_for_bpf("build", toolchain)?, "compiling the BPF programs")?;
    let linked = build_dir().join(TARGET).join("bpf/examples/programs");
    let stripped = build_dir().join("programs.bpf.o");
    shell::run(toolchain.objcopy().arg("--strip-debug").args([&linked, &stripped]), "stripping DWARF")?;
    let object = fs::read(&stripped)?;
    if let Some(path) = absolute_source_path(&object) {
        anyhow::bail!("the object names {path}, so it would differ elsewhere: remap it in xtask/src/ebpf/wrapper.rs");
    }
    Ok(object)
}

fn cargo_for_bpf(subcommand: &str, toolchain: &Toolchain) -> Result<Command> {
    let mut cargo = cargo::command(subcommand);
    cargo
        .args(["--locked", "--package", "gputrace-ebpf", "--example", "programs", "--features", "programs"])
        .args(["--profile", "bpf", "--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(build_dir())
        .env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"))
        .env("CARGO_INCREMENTAL", "0");
    toolchain.configure(&mut cargo);
    wrapper::configure(&mut cargo)?;
    Ok(cargo)
}

fn build_dir() -> PathBuf {
    cargo::target_dir().join("bpf-programs")
}

/// The first of an object's strings that is the absolute path of a Rust file.
fn absolute_source_path(object: &[u8]) -> Option<&str> {
    let mut strings = object.split(|&byte| byte == 0).filter_map(|bytes| str::from_utf8(bytes).ok());
    strings.find(|text| text.starts_with('/') && text.ends_with(".rs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_only_absolute_paths() {
        assert_eq!(absolute_source_path(b"\0./src/a.rs\0core-0.0.0/src/b.rs\0// text\0"), None);
        assert_eq!(absolute_source_path(b"\0./src/a.rs\0/home/me/b.rs\0"), Some("/home/me/b.rs"));
    }
}

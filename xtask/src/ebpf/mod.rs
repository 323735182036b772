//! `build-ebpf`: compiles the BPF programs into the objects that are committed.

pub mod toolchain;
pub mod wrapper;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::toolchain::Toolchain;
use crate::{cargo, shell, system};

const TARGET: &str = "bpfel-unknown-none";
const RUSTFLAGS: [&str; 2] = ["-Clink-arg=--btf", "-Ctarget-cpu=v3"];

/// One way to build the programs.
#[derive(Clone, Copy)]
struct Build {
    processor: &'static str,
    is_legacy: bool,
}

/// Between them, the first two have every line of the source.
const BUILDS: [Build; 4] = [
    Build { processor: "x86_64", is_legacy: false },
    Build { processor: "aarch64", is_legacy: true },
    Build { processor: "x86_64", is_legacy: true },
    Build { processor: "aarch64", is_legacy: false },
];

impl Build {
    fn object(self) -> String {
        format!("tracer-ebpf/objects/{}{}.bpf.o", self.processor, if self.is_legacy { "-legacy" } else { "" })
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Write nothing, and fail if an object differs from what the source compiles to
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
        for build in &BUILDS[..2] {
            let mut clippy = cargo_for_bpf("clippy", *build, &toolchain)?;
            shell::run(clippy.args(["--", "-D", "warnings"]), "clippy on the BPF programs")?;
        }
        if !options.check {
            return Ok(());
        }
    }
    BUILDS.into_iter().try_for_each(|build| update(build, &toolchain, options.check))
}

fn update(build: Build, toolchain: &Toolchain, only_checks: bool) -> Result<()> {
    let (object, name) = (compile(build, toolchain)?, build.object());
    let path = cargo::root().join(&name);
    if fs::read(&path).is_ok_and(|current| current == object) {
        println!("{name} matches its source");
        return Ok(());
    }
    ensure!(!only_checks, "{name} does not match its source: run `cargo xtask build-ebpf` and commit the result");
    fs::write(&path, &object).with_context(|| format!("cannot write {}", path.display()))?;
    println!("wrote {name} ({} bytes)", object.len());
    Ok(())
}

fn compile(build: Build, toolchain: &Toolchain) -> Result<Vec<u8>> {
    shell::run(&mut cargo_for_bpf("build", build, toolchain)?, "compiling the BPF programs")?;
    let linked = build_dir().join(TARGET).join("bpf/examples/programs");
    let stripped = build_dir().join("programs.bpf.o");
    shell::run(toolchain.objcopy().arg("--strip-debug").args([&linked, &stripped]), "stripping DWARF")?;
    let object = fs::read(&stripped)?;
    if let Some(path) = absolute_source_path(&object) {
        anyhow::bail!("the object names {path}, so it would differ elsewhere: remap it in xtask/src/ebpf/wrapper.rs");
    }
    Ok(object)
}

fn cargo_for_bpf(subcommand: &str, build: Build, toolchain: &Toolchain) -> Result<Command> {
    let processor = format!("--cfg=bpf_target_arch=\"{}\"", build.processor);
    let mut cargo = cargo::command(subcommand);
    cargo
        .args(["--locked", "--package", "gputrace-ebpf", "--example", "programs", "--features"])
        .arg(if build.is_legacy { "legacy" } else { "programs" })
        .args(["--profile", "bpf", "--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(build_dir())
        .env("CARGO_ENCODED_RUSTFLAGS", [&[&*processor], &RUSTFLAGS[..]].concat().join("\x1f"))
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

//! What a stable toolchain lacks for BPF: a linker, and the source of `core`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{cached, conda, tool};

use crate::{cargo, shell};

/// Any other compiler gives other bytes.
const RUST: &str = "1.95.0";
const LINKER: &str = "bpf-linker@0.13.0";
const LINKER_LLVM: &str = "llvm-22";
const LIBRARY_SOURCE: &str = "lib/rustlib/src/rust/library";

pub struct Toolchain {
    sysroot: PathBuf,
    linker: PathBuf,
    library_source: PathBuf,
}

impl Toolchain {
    /// Checks the compiler, and puts what is missing into the cache.
    pub fn prepare() -> Result<Self> {
        let version = rustc(&["--version"])?;
        ensure!(
            version.split(' ').nth(1) == Some(RUST),
            "the BPF object is reproducible only with rustc {RUST}, and this is {version}: \
             run `rustup toolchain install {RUST}`, then `cargo +{RUST} xtask build-ebpf`"
        );
        let sysroot = PathBuf::from(rustc(&["--print", "sysroot"])?);
        let linker = cached("bpf-linker", &format!("{LINKER} {RUST}"), |_, dir| install_linker(&sysroot, dir))?;
        Ok(Self { linker: linker.join("bin/bpf-linker"), library_source: library_source(&sysroot)?, sysroot })
    }

    /// Lets `cargo` build `core` and link for BPF.
    pub fn configure(&self, cargo: &mut Command) {
        cargo
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library_source)
            .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &self.linker)
            .env("LD_LIBRARY_PATH", self.sysroot.join("lib"));
    }

    /// LLVM's objcopy, which comes with rustc.
    pub fn objcopy(&self) -> Command {
        let mut objcopy = Command::new(self.sysroot.join("lib/rustlib/x86_64-unknown-linux-gnu/bin/rust-objcopy"));
        objcopy.env("LD_LIBRARY_PATH", self.sysroot.join("lib"));
        objcopy
    }
}

pub fn rustc(args: &[&str]) -> Result<String> {
    Ok(tool::run(Command::new("rustc").args(args).current_dir(cargo::root()))?.trim().to_owned())
}

/// Builds the linker against the LLVM inside the Rust toolchain. LLVM does the work, so a debug build is as fast.
fn install_linker(sysroot: &Path, dir: &Path) -> Result<()> {
    let libraries = sysroot.join("lib");
    let llvm = fs::read_dir(&libraries)?
        .flatten()
        .find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"libLLVM.so."))
        .with_context(|| format!("{} has no libLLVM: install Rust {RUST} with rustup", libraries.display()))?;
    let scratch = tempfile::tempdir_in(dir)?;
    let lib = scratch.path().join("lib");
    fs::create_dir(&lib)?;
    symlink(llvm.path(), lib.join(llvm.file_name()))?;
    symlink(llvm.path(), lib.join("libLLVM.so"))?;
    let mut install = cargo::command("install");
    install
        .args([LINKER, "--locked", "--debug", "--no-default-features", "--features", LINKER_LLVM, "--root"])
        .arg(dir)
        .arg("--target-dir")
        .arg(scratch.path().join("target"))
        .env("LLVM_PREFIX", scratch.path());
    shell::run(&mut install, "building bpf-linker")
}

/// The source of the standard library.
pub fn library_source(sysroot: &Path) -> Result<PathBuf> {
    let from_rustup = sysroot.join(LIBRARY_SOURCE);
    if from_rustup.exists() {
        return Ok(from_rustup);
    }
    let unpacked = cached("rust-src", include_str!("../../../tests/pins/rust-src.txt"), conda::unpack)
        .context("the source of `core` is missing; `rustup component add rust-src` also supplies it")?;
    Ok(unpacked.join(LIBRARY_SOURCE))
}

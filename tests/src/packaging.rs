//! What `cargo xtask package` builds with.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::recipe::{Recipe, Source};
use crate::store::cached;
use crate::{Arch, Program, wheels};

/// The root of a system with glibc 2.28, as RHEL 8 has it.
pub fn old_glibc(arch: Arch) -> Result<PathBuf> {
    let root = format!("{arch}-conda-linux-gnu/sysroot");
    let pins = match arch {
        Arch::X86_64 => include_str!("../pins/glibc-2.28.txt"),
        Arch::Aarch64 => include_str!("../pins/aarch64/glibc-2.28.txt"),
    };
    // The machine's own unwinder may need its own glibc.
    let unwinder = ["lib/libgcc_s.so.1", &format!("{root}/lib64/libgcc_s.so.1")];
    let dir = Recipe::download("glibc-2.28", Source::Conda, pins)?.then(Command::new("mv").args(unwinder)).finish()?;
    Ok(dir.join(root))
}

/// Python's `wheel` command.
pub fn wheel_tool() -> Result<Program> {
    let packages = cached("wheel", include_str!("../pins/wheel.txt"), wheels::install)?;
    Ok(Program::new("python3").args(["-B", "-m", "wheel"]).env("PYTHONPATH", packages))
}

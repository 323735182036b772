//! Programs whose text is moved to other memory while they run.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::workloads::{c_program, program_without_runtime};
use crate::{Driver, Linkage, Program, real_driver};

/// The ways in which a call reaches the C library: through a stub, a protected stub, and its slot alone.
pub const CALL_FORMS: [&[&str]; 3] = [&["-O0"], PROTECTED_STUBS, &["-fno-plt"]];
/// On arm64 a program with `-z pac-plt` crashes, since glibc signs no slots, so `-no-pie` is tested instead.
const PROTECTED_STUBS: &[&str] =
    if cfg!(target_arch = "aarch64") { &["-no-pie"] } else { &["-fcf-protection", "-Wl,-z,ibtplt"] };

/// Moves its own text, with a runtime linked in.
pub fn moves_itself(flags: &[&str]) -> Result<Program> {
    c_program("moved_text", Linkage::Static, |gcc| gcc.arg("-DMOVES").args(flags))
}

/// The same program without the code that moves it.
pub fn stays() -> Result<Program> {
    c_program("moved_text", Linkage::Static, |gcc| gcc)
}

/// That program, linked to the library that moves it.
pub fn linked_to_mover() -> Result<Program> {
    let mover = mover()?;
    c_program("moved_text", Linkage::Static, |gcc| gcc.arg("-Wl,--no-as-needed").arg(mover))
}

/// A program that starts with the real driver mapped, which is large enough to be moved.
pub fn linked_to_driver() -> Result<Program> {
    let driver = real_driver(Driver::NEWEST)?;
    let program = program_without_runtime("linked_driver", |gcc| gcc.arg(&driver))?;
    Ok(program.library_dir(driver.parent().context("the driver has no folder")?))
}

/// A library that moves the text of the program that it is loaded into, and of that program's large libraries.
pub fn mover() -> Result<PathBuf> {
    Ok(program_without_runtime("text_mover", |gcc| gcc.args(["-shared", "-fPIC"]))?.path)
}

pub(crate) fn prepare() -> Result<()> {
    CALL_FORMS.into_iter().try_for_each(|flags| moves_itself(flags).map(drop))?;
    stays().and(linked_to_mover()).and(linked_to_driver()).map(drop)
}

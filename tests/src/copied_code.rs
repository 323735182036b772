//! Programs whose text is moved to other memory while they run.

use std::path::PathBuf;

use anyhow::Result;

use crate::workloads::{c_program, program_without_runtime};
use crate::{Linkage, Program};

/// The ways in which a call reaches the C library: through a stub, a stub with `endbr64`, and its slot alone.
pub const CALL_FORMS: [&[&str]; 3] = [&["-O0"], &["-fcf-protection", "-Wl,-z,ibtplt"], &["-fno-plt"]];

/// Moves its own text, with a runtime linked in.
pub fn moves_itself(flags: &[&str]) -> Result<Program> {
    c_program("moved_text", Linkage::Static, |gcc| gcc.arg("-DMOVES").args(flags))
}

/// The same program without the code that moves it.
pub fn stays() -> Result<Program> {
    c_program("moved_text", Linkage::Static, |gcc| gcc)
}

/// A library that moves the text of the program into which it is preloaded.
pub fn mover() -> Result<PathBuf> {
    Ok(program_without_runtime("text_mover", |gcc| gcc.args(["-shared", "-fPIC"]))?.path)
}

pub(crate) fn prepare() -> Result<()> {
    CALL_FORMS.into_iter().try_for_each(|flags| moves_itself(flags).map(drop))?;
    stays().and(mover()).map(drop)
}

//! Tells from its files whether a program that ended before it was probed could have made a traced call.
//!
//! Scripts run many such programs. Without this, `uname` would make a run incomplete.

use std::path::Path;

use super::needed;
use crate::{probes::Tracer, symbols::Elf, target::Process};

/// Files that import `dlopen` for modules of their own.
const HARMLESS_LOADERS: [&str; 5] = ["bash", "zsh", "gawk", "libselinux.so.1", "libc.so.6"];

/// Whether the program could have made a traced call. `relative` is a process that sees the same files. When unsure,
/// the answer is yes.
pub fn could_call(program: &Path, relative: &Process, tracer: &mut Tracer) -> bool {
    // A relative path cannot be followed, since the process's working folder is not known any more.
    let is_known = program.is_absolute() && !tracer.options.traces_host();
    let Some(program) = needed::open(relative, program, &mut tracer.files).filter(|_| is_known) else { return true };
    let can_call = |elf: &Elf, tracer: &mut Tracer| may_load_more(elf) || tracer.survey(elf).has_sites();
    !needed::add_libraries(&mut vec![program], relative, tracer, can_call)
}

fn may_load_more(elf: &Elf) -> bool {
    if HARMLESS_LOADERS.contains(&elf.file_name()) {
        return false;
    }
    // A static program has no imports to go by.
    let (bytes, sign): (_, &[u8]) = match elf.section(".dynstr").filter(|_| elf.needed().next().is_some()) {
        Some((_, names)) => (names, b"dlopen\0"),
        None => (elf.data(), b"libcuda"),
    };
    let found = memchr::memmem::find(bytes, sign).is_some();
    elf.release_pages();
    found
}

//! Finds the libraries that the dynamic loader maps before a program starts, by following `DT_NEEDED` through the
//! files.

use std::{path::Path, sync::Arc};

use crate::{
    probes::Tracer,
    symbols::{Elf, ElfCache},
    target::{Process, search},
};

/// A program that needs more libraries than this is not looked into any further.
const MAX_FILES: usize = 64;

/// Opens a file as `process` sees it.
pub(super) fn open(process: &Process, path: &Path, files: &mut ElfCache) -> Option<Arc<Elf>> {
    files.open(process.open_path(path).ok()?, &path.to_string_lossy()).ok()
}

/// Adds to `found`, which begins with the program, every library that those files need, directly or not. The walk ends
/// at the first file for which `ends_at` holds. Returns whether it came to its end and found every library.
pub(super) fn add_libraries(
    found: &mut Vec<Arc<Elf>>,
    process: &Process,
    tracer: &mut Tracer,
    ends_at: fn(&Elf, &mut Tracer) -> bool,
) -> bool {
    let (mut next, mut is_whole) = (0, true);
    while let Some(elf) = found.get(next).cloned() {
        next += 1;
        if next > MAX_FILES || ends_at(&elf, tracer) {
            return false;
        }
        let program = found[0].clone();
        let askers = [&elf, &program].map(|elf| (Path::new(&*elf.path), elf.built_in_path()));
        for name in elf.needed().take(MAX_FILES) {
            if found.iter().any(|known| known.soname() == Some(name)) {
                continue;
            }
            let paths = search::candidates(process, &askers, &String::from_utf8_lossy(name));
            match paths.iter().find_map(|path| open(process, path, &mut tracer.files)) {
                Some(library) if found.iter().all(|known| known.id != library.id) => found.push(library),
                Some(_) => {}
                None => is_whole = false,
            }
        }
    }
    is_whole
}

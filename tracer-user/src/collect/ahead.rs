//! Finds the libraries that a process is likely to load. A probe on a file takes effect when the file is mapped, so
//! these can be traced from their first call. See `uprobe_mmap` in
//! <https://github.com/torvalds/linux/blob/v6.12/kernel/events/uprobes.c>.

use std::{path::Path, sync::Arc};

use super::needed;
use crate::{
    probes::api::{LIBRARIES, cuda},
    symbols::{AddressSpace, Elf, ElfCache},
    target::{Process, helpers, python, search},
};

/// The most files of a Python environment that are probed ahead. An environment has a handful.
const MAX_FILES: usize = 24;

/// Opens the libraries that the process is likely to load and has not mapped yet.
pub fn expected(process: &Process, space: &AddressSpace, files: &mut ElfCache) -> Vec<Arc<Elf>> {
    let Some(executable) = process.executable() else { return Vec::new() };
    let elves = || space.modules().map(|module| &*module.elf);
    let is_runtime = |elf: &&Elf| elf.soname().is_some_and(|name| cuda::RUNTIME.has_file(name));
    // It is the runtime that loads the driver, if there is one, so its search path counts as well as the program's.
    let askers: Vec<_> = elves()
        .filter(is_runtime)
        .chain(elves().filter(|elf| Path::new(&*elf.path) == executable))
        .map(|elf| (Path::new(&*elf.path), elf.built_in_path()))
        .collect();
    let is_python = elves().any(|elf| {
        let name = elf.file_name();
        name.starts_with("python") || name.starts_with("libpython")
    });

    let mut open = |path: &Path| needed::open(process, path, files);
    let mut found = Vec::new();
    for name in [cuda::DRIVER_SONAME].into_iter().chain(cuda::RUNTIME_SONAMES.into_iter().filter(|_| is_python)) {
        if elves().all(|elf| elf.soname() != Some(name.as_bytes())) {
            found.extend(search::candidates(process, &askers, name).iter().find_map(|path| open(path)));
        }
    }
    let helpers = [&helpers::NVTX, &helpers::HEAP].into_iter().filter_map(|helper| helper.path_in(process));
    found.extend(
        helpers.filter_map(|path| open(Path::new(&path))).filter(|elf| elves().all(|other| other.id != elf.id)),
    );
    let in_packages: Vec<_> = LIBRARIES.iter().flat_map(|library| library.in_packages).copied().collect();
    let packaged = if is_python { python::libraries(process, &in_packages) } else { Vec::new() };
    for elf in packaged.iter().filter_map(|path| open(path)) {
        let is_new = elves().all(|other| other.id != elf.id) && found.iter().all(|other| other.id != elf.id);
        if is_new && found.len() < MAX_FILES {
            found.push(elf);
        }
    }
    found
}

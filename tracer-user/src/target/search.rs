//! Finds a library where the target's dynamic loader would, so that it can be probed before it is loaded.

use std::{
    ffi::OsStr,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{Process, loader_cache};
use crate::arch::{Arch, Native};

/// A real `ld.so.cache` has some hundred kilobytes.
const MAX_CACHE_BYTES: u64 = 16 << 20;

/// The search path written into an ELF file.
#[derive(Clone, Debug, Default)]
pub struct BuiltInPath {
    pub rpath: Vec<u8>,
    pub runpath: Vec<u8>,
}

/// The paths at which the loader would look for `name`, in its order. They need not exist.
///
/// `askers` are the file that will load it and those that loaded that one, each with its own search path.
pub fn candidates(process: &Process, askers: &[(&Path, BuiltInPath)], name: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let mut add = |list: &[u8], file: &Path| {
        paths.extend(folders(list, file.parent().unwrap_or(file)).map(|folder| folder.join(name)));
    };
    for (file, built_in) in askers.iter().filter(|(_, built_in)| built_in.runpath.is_empty()) {
        add(&built_in.rpath, file);
    }
    add(process.variable("LD_LIBRARY_PATH").unwrap_or_default().as_bytes(), &process.executable().unwrap_or_default());
    if let Some((file, built_in)) = askers.first() {
        add(&built_in.runpath, file);
    }
    let mut cache = Vec::new();
    if let Ok(file) = process.open_path(Path::new("/etc/ld.so.cache")) {
        let _ = file.take(MAX_CACHE_BYTES).read_to_end(&mut cache);
    }
    paths.extend(loader_cache::paths(&cache, name));
    paths.extend(Native::LIBRARY_FOLDERS.split(':').map(|folder| Path::new(folder).join(name)));
    paths
}

fn folders<'a>(list: &'a [u8], origin: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    list.split(|byte| *byte == b':').filter(|folder| !folder.is_empty()).map(move |folder| {
        match folder.strip_prefix(b"$ORIGIN").or_else(|| folder.strip_prefix(b"${ORIGIN}")) {
            Some(rest) => OsStr::from_bytes(&[origin.as_os_str().as_bytes(), rest].concat()).into(),
            None => OsStr::from_bytes(folder).into(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn origin_is_expanded_and_empty_entries_are_dropped() {
        let found: Vec<_> = folders(b"$ORIGIN/../lib::/opt/cuda:${ORIGIN}", Path::new("/app/bin")).collect();
        assert_eq!(found, ["/app/bin/../lib", "/opt/cuda", "/app/bin"].map(PathBuf::from));
    }
}

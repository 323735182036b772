//! Finds the separate files that an ELF file refers to, where gdb looks for them, and only within the target's root.
//!
//! See <https://sourceware.org/gdb/current/onlinedocs/gdb.html/Separate-Debug-Files.html>.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use gimli::{EndianSlice, LittleEndian, Reader};
use object::Object;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{
    symbols::Elf,
    target::{Process, path_of},
};

/// Where distributions install debug data.
pub const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// The most that MiniDebugInfo may grow to, and the most memory that decompressing it may take.
const MAX_MINI_BYTES: u32 = 256 << 20;

/// A file that is referred to and was not found, or was found only from another build.
pub struct Missing(pub PathBuf);

pub fn open(process: &Process, path: &Path) -> Option<Arc<Elf>> {
    Elf::open(process.open_path(path).ok()?, &path.to_string_lossy()).ok().map(Arc::new)
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn folder_of(elf: &Elf) -> &Path {
    Path::new(&*elf.path).parent().unwrap_or(Path::new("/"))
}

pub fn has_dwarf(elf: &Elf) -> bool {
    [".debug_info", ".zdebug_info"].iter().any(|name| elf.section(name).is_some_and(|(_, bytes)| !bytes.is_empty()))
}

fn build_id(elf: &Elf) -> Option<&[u8]> {
    object::File::parse(elf.data()).ok()?.build_id().ok()?
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into())
}

/// The file that holds what was stripped from `elf`, by build id or by debug link.
pub fn separate(elf: &Elf, process: &Process) -> Result<Option<Arc<Elf>>, Missing> {
    let id = build_id(elf);
    let link = object::File::parse(elf.data()).ok().and_then(|file| file.gnu_debuglink().ok()?);
    let name = link.and_then(|(name, _)| as_path(name).file_name());
    let folder = folder_of(elf);
    // Where `/lib` is a link to `/usr/lib`, a package may know its files by the shorter path.
    let mirrors =
        ["/", "/usr"].into_iter().filter_map(|top| Some(Path::new(DEBUG_FOLDER).join(folder.strip_prefix(top).ok()?)));
    let linked =
        [folder.into(), folder.join(".debug")].into_iter().chain(mirrors).filter_map(|it| Some(it.join(name?)));
    let mut is_stale = false;
    for found in id.and_then(by_build_id).into_iter().chain(linked).filter_map(|path| open(process, &path)) {
        // A debug link may have the name of the file itself.
        if found.id == elf.id {
            continue;
        }
        let matches = match (id, build_id(&found)) {
            (Some(wanted), Some(its)) => wanted == its,
            _ => link.is_some_and(|(_, checksum)| crc32fast::hash(found.data()) == checksum),
        };
        if matches {
            return Ok(Some(found));
        }
        is_stale = true;
    }
    // Nearly every installed file has a debug link to a package that nobody installs, which is not worth a note.
    let is_installed =
        elf.file_name().contains(".so") || ["/usr", "/bin", "/sbin"].iter().any(|top| folder.starts_with(top));
    name.filter(|_| is_stale || !is_installed).map_or(Ok(None), |name| Err(Missing(name.into())))
}

/// The file into which `dwz` moved what `debug` shares with other files.
pub fn supplementary(debug: &Elf, process: &Process) -> Result<Option<Arc<Elf>>, Missing> {
    let gnu_link = || object::File::parse(debug.data()).ok()?.gnu_debugaltlink().ok()?;
    let Some((name, id)) = gnu_link().or_else(|| debug_sup(debug)) else { return Ok(None) };
    let name = as_path(name);
    // A relative name starts from where the file really is, and those in `.build-id` can be links.
    let real = fs::read_link(path_of(debug.file.as_fd())).ok();
    let in_dwz_folder: PathBuf = name.iter().skip_while(|part| *part != ".dwz").collect();
    let paths = [
        Some(folder_of(debug).join(name)),
        real.and_then(|real| Some(real.parent()?.join(name))),
        by_build_id(id),
        Some(Path::new(DEBUG_FOLDER).join(in_dwz_folder)),
    ];
    let matches = |found: &Arc<Elf>| build_id(found) == Some(id) || debug_sup(found).is_some_and(|(_, its)| its == id);
    let mut found = paths.into_iter().flatten().filter_map(|path| open(process, &path));
    found.find(|found| found.id != debug.id && matches(found)).map(Some).ok_or_else(|| Missing(name.into()))
}

/// The file name and the checksum in `.debug_sup` (DWARF 5, section 7.3.6).
fn debug_sup(elf: &Elf) -> Option<(&[u8], &[u8])> {
    const VERSION_AND_FLAG_BYTES: usize = 3;
    let mut rest = EndianSlice::new(elf.section(".debug_sup")?.1.get(VERSION_AND_FLAG_BYTES..)?, LittleEndian);
    let name = rest.read_null_terminated_slice().ok()?;
    let length = rest.read_uleb128().ok()?;
    Some((name.slice(), rest.slice().get(..length as usize)?))
}

/// Unpacks a file's MiniDebugInfo, which is an embedded ELF file, compressed with xz, with the symbols that are not
/// exported.
pub fn mini_debug_info(elf: &Elf) -> Option<io::Result<Elf>> {
    let decompress = |compressed: &[u8]| {
        let mut file = File::from(memfd_create("gnu_debugdata", MemfdFlags::CLOEXEC)?);
        let reader = lzma_rust2::XzReader::new_mem_limit(compressed, false, MAX_MINI_BYTES >> 10);
        if io::copy(&mut reader.take(MAX_MINI_BYTES.into()), &mut file)? == u64::from(MAX_MINI_BYTES) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Elf::open(file, &elf.path)
    };
    elf.section(".gnu_debugdata").map(|(_, compressed)| decompress(compressed))
}

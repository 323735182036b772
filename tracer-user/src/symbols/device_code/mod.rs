//! Finds the cubins that hold a kernel, and what the kernel uses in each.

mod cubin;
pub(crate) mod fatbin;
mod registrations;

use std::{
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::cubin::{Architecture, Resources};
use self::{fatbin::Kernels, registrations::Registrations};
use super::{Elf, FileId, demangle::length_prefixed};
use crate::target::Process;

const MAX_NAME_BYTES: usize = 64 << 10;
/// The largest image that is read from a file of its own, or from the target's memory.
const MAX_IMAGE_BYTES: u64 = 256 << 20;
/// The largest `.nv_fatbin` that is read whole, for a kernel whose own fat binary is not known.
const MAX_SECTION_BYTES: usize = 64 << 20;
/// The most fat binaries that are read for one kernel. A template has a copy in each file that instantiates it.
const MAX_COPIES: usize = 64;
/// The most kernels whose resources are cached, launched or not, so that a fat binary is read only once.
const MAX_REMEMBERED: usize = 100_000;

/// Where a kernel's machine code came from.
#[derive(Clone)]
pub enum Image {
    /// A file that registers it with the runtime.
    Registered(Arc<Elf>),
    /// A mapped file, and the address of the image in it.
    Mapped(Arc<Elf>, u64),
    File(PathBuf),
    /// An image in memory. `head` has the offsets and values of some of its words at the load, to check that the
    /// program has not freed it since.
    Memory {
        address: u64,
        head: Vec<(u16, u64)>,
    },
}

/// What is known of a kernel's machine code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The kernel's resources in each cubin, sorted and without repeats.
    Cubins(Vec<Resources>),
    /// Why there is none.
    Missing(String),
}

impl Code {
    fn of(mut cubins: Vec<Resources>) -> Self {
        cubins.sort();
        cubins.dedup();
        match cubins[..] {
            [] => Self::Missing("no cubin holds it, so the driver compiles its PTX".into()),
            _ => Self::Cubins(cubins),
        }
    }
}

/// The error is a sentence for the report.
type Outcome<T> = Result<T, String>;

#[derive(Default)]
pub struct DeviceCode {
    registrations: FxHashMap<FileId, Registrations>,
    /// The key has the address of a fat binary, or `None` for all those of the file.
    fatbins: FxHashMap<(FileId, Option<u64>), Outcome<Kernels>>,
    remembered: usize,
}

impl DeviceCode {
    /// The kernels that a file registers with the CUDA runtime. Each file is read once.
    pub fn registrations(&mut self, elf: &Elf) -> &Registrations {
        self.registrations.entry(elf.id).or_insert_with(|| Registrations::of(elf))
    }

    /// Returns the name under which a kernel is registered. Its stub's symbol has the name mangled, even if it is
    /// `extern "C"`.
    pub fn as_registered<'a>(&mut self, elf: &Elf, mangled: &'a [u8]) -> &'a [u8] {
        let registrations = self.registrations(elf);
        let is_registered = |name: &&[u8]| !registrations.fatbins_with(name).is_empty();
        let bare =
            mangled.strip_prefix(b"_Z").and_then(|rest| length_prefixed(rest, 0)).map(|(identifier, _)| identifier);
        [Some(mangled), bare].into_iter().flatten().find(is_registered).unwrap_or(mangled)
    }

    pub fn code(&mut self, process: &Process, image: &Image, symbol: &[u8]) -> Code {
        let in_bytes = |bytes: Vec<u8>| Ok(fatbin::kernels(&bytes)?.remove(symbol).unwrap_or_default());
        let found = match image {
            Image::Registered(elf) => self.registered(elf, symbol),
            Image::Mapped(elf, address) => {
                let fatbin = self.registrations(elf).fatbin_of(*address).unwrap_or(*address);
                self.in_file(elf, Some(fatbin), symbol)
            }
            Image::File(path) => read_file(process, path).and_then(in_bytes),
            Image::Memory { address, head } => read_memory(process, *address, head).and_then(in_bytes),
        };
        if let Image::Registered(elf) | Image::Mapped(elf, _) = image {
            elf.release_pages();
        }
        found.map_or_else(Code::Missing, Code::of)
    }

    /// The mangled name and the code of the one kernel in an image.
    pub(super) fn only_kernel(&mut self, process: &Process, image: &Image) -> Outcome<(Box<[u8]>, Code)> {
        let kernels = match image {
            Image::Registered(_) => Ok(Kernels::default()),
            Image::Mapped(elf, address) => {
                let fatbin = self.registrations(elf).fatbin_of(*address).unwrap_or(*address);
                fatbin::kernels(elf.bytes_at(fatbin).unwrap_or_default())
            }
            Image::File(path) => fatbin::kernels(&read_file(process, path)?),
            Image::Memory { address, head } => fatbin::kernels(&read_memory(process, *address, head)?),
        };
        let [(symbol, cubins)] = <[_; 1]>::try_from(Vec::from_iter(kernels?))
            .map_err(|_| "it was found by enumeration, in an image that does not have exactly one kernel")?;
        Ok((symbol, Code::of(cubins)))
    }

    fn registered(&mut self, elf: &Elf, symbol: &[u8]) -> Outcome<Vec<Resources>> {
        let (start, section) = elf.section(fatbin::SECTION).ok_or("its file has no fat binary")?;
        let mut own = self.registrations(elf).fatbins_with(symbol).to_vec();
        // Relocatable device code registers what it was before it was linked, which lies elsewhere.
        own.retain(|address| address.wrapping_sub(start) < section.len() as u64);
        if own.is_empty() || own.len() > MAX_COPIES {
            return self.in_file(elf, None, symbol);
        }
        let copies: Outcome<Vec<_>> = own.into_iter().map(|at| self.in_file(elf, Some(at), symbol)).collect();
        Ok(copies?.concat())
    }

    fn in_file(&mut self, elf: &Elf, address: Option<u64>, symbol: &[u8]) -> Outcome<Vec<Resources>> {
        if self.remembered > MAX_REMEMBERED && !self.fatbins.contains_key(&(elf.id, address)) {
            (self.fatbins, self.remembered) = Default::default();
        }
        let kernels = self.fatbins.entry((elf.id, address)).or_insert_with(|| {
            let kernels = match (address, elf.section(fatbin::SECTION)) {
                (Some(address), _) => fatbin::kernels(elf.bytes_at(address).unwrap_or_default()),
                (None, Some((_, section))) if section.len() <= MAX_SECTION_BYTES => fatbin::kernels_of_section(section),
                (None, _) => Err("its file has too much device code to search".into()),
            };
            self.remembered += kernels.as_ref().map_or(1, Kernels::len);
            kernels
        });
        Ok(kernels.as_ref()?.get(symbol).cloned().unwrap_or_default())
    }
}

fn read_file(process: &Process, path: &Path) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = process.open_path(path).and_then(|file| file.take(MAX_IMAGE_BYTES).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| format!("{} cannot be read: {error}", path.display()))
}

fn read_memory(process: &Process, address: u64, head: &[(u16, u64)]) -> Outcome<Vec<u8>> {
    const GONE: &str = "the memory that it was loaded from has been freed";
    let memory = process.memory().ok_or(GONE)?;
    let is_intact = || {
        let is_same = |(offset, word): &(u16, u64)| memory.word(address.wrapping_add((*offset).into())) == Some(*word);
        !head.is_empty() && head.iter().all(is_same)
    };
    let start = memory.bytes(address, fatbin::HEAD_BYTES).filter(|_| is_intact()).ok_or(GONE)?;
    let length = fatbin::image_bytes(&start).ok_or(fatbin::NO_MACHINE_CODE)?;
    if length > MAX_IMAGE_BYTES {
        return Err("its image is too large to read".into());
    }
    Ok(memory.bytes(address, length as usize).filter(|_| is_intact()).ok_or(GONE)?)
}

/// The little-endian number of `N` bytes at an offset.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let field = bytes.get(offset..)?.first_chunk::<N>()?;
    Some(field.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

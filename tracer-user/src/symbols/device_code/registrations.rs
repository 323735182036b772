//! Learns which kernels a file registers by reading its constructors, so that neither symbols nor seeing the calls is
//! needed.
//!
//! For each source file nvcc writes a constructor that passes a wrapper in `.nvFatBinSegment` to the runtime, and then
//! calls `__cudaRegisterFunction(binary, stub, name, name, ...)` with constants, itself or in a callback.

use object::{LittleEndian as LE, elf};
use rustc_hash::FxHashMap;

use super::{MAX_NAME_BYTES, number};
use crate::{
    arch::{Arch, Constants, Decode, Native},
    symbols::{Elf, function_at},
};

/// The most code that is decoded in one file.
const MAX_CODE_BYTES: u64 = 64 << 20;
const WRAPPER_MAGIC: u64 = 0x4662_43b1;

#[derive(Default)]
pub struct Registrations {
    /// Maps the address of a wrapper to that of its fat binary.
    wrappers: FxHashMap<u64, u64>,
    /// Maps the address of a host stub to that of its name.
    stubs: FxHashMap<u64, u64>,
    /// Maps the hash of a name to its fat binaries. A collision only means that one more of them is searched.
    fatbins: FxHashMap<u32, Vec<u64>>,
}

impl Registrations {
    pub fn of(elf: &Elf) -> Self {
        let is_wrapper = |at: &u64| elf.bytes_at(*at).and_then(|bytes| number::<4>(bytes, 0)) == Some(WRAPPER_MAGIC);
        let fields = pointers(elf, ".nvFatBinSegment").into_iter().map(|(at, value)| (at.wrapping_sub(8), value));
        let mut found = Self { wrappers: fields.filter(|(at, _)| is_wrapper(at)).collect(), ..Self::default() };
        if found.wrappers.is_empty() {
            return found;
        }
        let mut room = MAX_CODE_BYTES;
        let mut scan = |start: u64| {
            let function = function_at(elf, start).filter(|function| function.start == start)?;
            room = room.checked_sub(function.end.checked_sub(start)?)?;
            Some(Native::constants(elf.bytes_in(&function), start))
        };
        for (_, constructor) in pointers(elf, ".init_array") {
            let Some(constants) = scan(constructor) else { continue };
            if let (Some(fatbin), false) = found.take(elf, &constants, None) {
                for callback in constants.loaded.into_iter().filter_map(&mut scan) {
                    found.take(elf, &callback, Some(fatbin));
                }
            }
        }
        found
    }

    /// Records the registrations among a function's calls. Returns the fat binary that it named last, and whether it
    /// registered anything.
    fn take(&mut self, elf: &Elf, constants: &Constants, mut fatbin: Option<u64>) -> (Option<u64>, bool) {
        let mut any = false;
        for [first, stub, device_function, name] in constants.calls.iter().copied() {
            fatbin = first.and_then(|wrapper| self.fatbin_of(wrapper)).or(fatbin);
            let Some((fatbin, name)) = fatbin.zip(name).filter(|_| device_function == name) else { continue };
            let Some(text) = name_at(elf, name) else { continue };
            self.fatbins.entry(crc32fast::hash(text)).or_default().push(fatbin);
            self.stubs.extend(stub.map(|stub| (stub, name)));
            any = true;
        }
        (fatbin, any)
    }

    pub fn fatbin_of(&self, wrapper: u64) -> Option<u64> {
        self.wrappers.get(&wrapper).copied()
    }

    pub fn fatbins_with(&self, symbol: &[u8]) -> &[u64] {
        self.fatbins.get(&crc32fast::hash(symbol)).map_or(&[], Vec::as_slice)
    }

    pub fn name_of_stub<'a>(&self, elf: &'a Elf, stub: u64) -> Option<&'a [u8]> {
        name_at(elf, *self.stubs.get(&stub)?)
    }

    /// Names the kernel that the function around `caller` launches. CUDA 13 launches by a handle, which it gets from
    /// `__cudaGetKernel(&variable, stub)` in the same function. `holds_handle` tells the right variable by its address.
    pub fn name_of_handle<'a>(
        &self,
        elf: &'a Elf,
        caller: u64,
        holds_handle: impl Fn(u64) -> bool,
    ) -> Option<&'a [u8]> {
        let function = function_at(elf, caller)?;
        let calls = Native::constants(elf.bytes_in(&function), function.start).calls;
        calls.into_iter().find_map(|[variable, stub, ..]| {
            self.name_of_stub(elf, stub?).filter(|_| variable.is_some_and(&holds_handle))
        })
    }
}

fn name_at(elf: &Elf, address: u64) -> Option<&[u8]> {
    let bytes = elf.bytes_at(address)?;
    let length = memchr::memchr(0, &bytes[..bytes.len().min(MAX_NAME_BYTES)])?;
    Some(&bytes[..length]).filter(|name| !name.is_empty() && name.iter().all(u8::is_ascii_graphic))
}

/// The words of a section by their addresses, relocated as if the file were loaded at 0.
fn pointers(file: &Elf, section: &str) -> FxHashMap<u64, u64> {
    let Some((start, bytes)) = file.section(section) else { return FxHashMap::default() };
    let address = |index: usize| start.wrapping_add(8 * index as u64);
    let words = bytes.as_chunks().0.iter().enumerate();
    let mut words: FxHashMap<_, _> = words.map(|(index, word)| (address(index), u64::from_le_bytes(*word))).collect();
    let table = file.section(".rela.dyn").and_then(|(_, table)| object::slice_from_all_bytes(table).ok());
    let relocations: &[elf::Rela64<LE>] = table.unwrap_or_default();
    for relocation in relocations.iter().filter(|it| it.r_type(LE, false) == Native::RELATIVE_RELOCATION) {
        words.entry(relocation.r_offset.get(LE)).and_modify(|word| *word = relocation.r_addend.get(LE) as u64);
    }
    words
}

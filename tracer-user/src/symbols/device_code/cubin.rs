//! Reads a cubin: an ELF file of machine code for one architecture. NVIDIA does not document its attributes, so a test
//! compares them with `cuobjdump -res-usage`.

use std::fmt;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{MAX_NAME_BYTES, number};

const ELF_64: &[u8] = b"\x7fELF\x02\x01";
const EM_CUDA: u64 = 190;
const SHT_SYMTAB: u64 = 2;
const SYMBOL_BYTES: usize = 24;
/// The format of an attribute whose value has a length of its own. The others have two bytes.
const SIZED: u8 = 4;
const MIN_STACK_SIZE: u8 = 0x12;
const REGISTER_COUNT: u8 = 0x2f;
const BARRIER_COUNT: u8 = 0x4c;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Architecture {
    pub major: u32,
    pub minor: u32,
    /// Whether it is like `sm_90a`, whose code runs on no later minor version.
    pub specific: bool,
}

impl Architecture {
    pub(super) fn numbered(number: u32, specific: bool) -> Self {
        Self { major: number / 10, minor: number % 10, specific }
    }

    pub fn runs_on(self, (major, minor): (u32, u32)) -> bool {
        self.major == major && (self.minor == minor || (self.minor < minor && !self.specific))
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "sm_{}{}{}", self.major, self.minor, if self.specific { "a" } else { "" })
    }
}

/// What one kernel uses in one cubin. Registers, stack and local memory are counted per thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    pub architecture: Architecture,
    pub registers: u32,
    /// From `sm_90` on, this can include the kibibyte that CUDA reserves in each block.
    pub shared_bytes: u64,
    /// `None` if the compiler could not bound it, as with recursion.
    pub stack_bytes: Option<u64>,
    pub local_bytes: u64,
    pub barriers: u32,
}

/// The section headers of a recent cubin lie at any offset, which the `object` crate refuses.
#[derive(Clone, Copy)]
struct Section<'a> {
    name: u64,
    kind: u64,
    flags: u64,
    size: u64,
    link: usize,
    /// It is empty for a section that takes no room in the file.
    contents: &'a [u8],
}

impl<'a> Section<'a> {
    fn all(file: &'a [u8]) -> Option<Vec<Self>> {
        let table = file.get(number::<8>(file, 40)? as usize..)?;
        // A count that does not fit the file's header is the size of the first section.
        let count = number::<2>(file, 60).filter(|count| *count != 0).or_else(|| number::<8>(table, 32))?;
        let section = |header: &[u8; 64]| {
            let (offset, size) = (number::<8>(header, 24)?, number::<8>(header, 32)?);
            Some(Self {
                name: number::<4>(header, 0)?,
                kind: number::<4>(header, 4)?,
                flags: number::<8>(header, 8)?,
                size,
                link: number::<4>(header, 40)? as usize,
                contents: file.get(offset as usize..).and_then(|rest| rest.get(..size as usize)).unwrap_or_default(),
            })
        };
        table.as_chunks().0.get(..count as usize)?.iter().map(section).collect()
    }

    fn string(self, offset: u64) -> Option<&'a [u8]> {
        let rest = self.contents.get(offset as usize..)?;
        Some(&rest[..memchr::memchr(0, &rest[..rest.len().min(MAX_NAME_BYTES)])?])
    }
}

/// Calls `found` with each kernel's name and resources. Returns `None` if the bytes are not a cubin. `stated` is the
/// architecture that the fat binary gives for it.
pub fn read(bytes: &[u8], stated: Option<Architecture>, mut found: impl FnMut(&[u8], Resources)) -> Option<()> {
    number::<2>(bytes, 18).filter(|machine| *machine == EM_CUDA && bytes.starts_with(ELF_64))?;
    let abi_version = number::<1>(bytes, 8)?;
    let in_header = number::<1>(bytes, if abi_version < 8 { 48 } else { 49 })?;
    let architecture = stated.unwrap_or(Architecture::numbered(in_header as u32, false));
    let sections = Section::all(bytes)?;
    let names = sections.get(number::<2>(bytes, 62)? as usize)?;
    let by_name: FxHashMap<_, _> = sections.iter().filter_map(|it| Some((names.string(it.name)?, *it))).collect();
    let Some(symbols) = sections.iter().find(|section| section.kind == SHT_SYMTAB) else { return Some(()) };
    let section = |prefix: &str, name: &[u8]| by_name.get(&[prefix.as_bytes(), name].concat()[..]);
    let info = |prefix, name: &[u8]| attributes(section(prefix, name).map(|section| section.contents));
    let by_symbol = |wanted: u8| -> FxHashMap<u64, u64> {
        let values = info(".nv.info", b"").filter(|(attribute, _)| *attribute == wanted);
        values.filter_map(|(_, value)| number::<4>(value, 0).zip(number::<4>(value, 4))).collect()
    };
    let stacks = by_symbol(MIN_STACK_SIZE);
    for (index, registers) in by_symbol(REGISTER_COUNT) {
        let name = sections.get(symbols.link)?.string(number::<4>(symbols.contents, index as usize * SYMBOL_BYTES)?)?;
        let size = |prefix| section(prefix, name).map_or(0, |section| section.size);
        let barriers = info(".nv.info.", name).find(|(attribute, _)| *attribute == BARRIER_COUNT);
        // Older compilers put the count among the flags of the code.
        let in_flags = || section(".text.", name).map_or(0, |section| section.flags >> 20 & 0x1f);
        let resources = Resources {
            architecture,
            registers: registers as u32,
            shared_bytes: size(".nv.shared."),
            stack_bytes: stacks.get(&index).copied().filter(|bytes| *bytes != u64::from(u32::MAX)),
            local_bytes: size(".nv.local."),
            barriers: barriers.and_then(|(_, value)| number::<1>(value, 0)).unwrap_or_else(in_flags) as u32,
        };
        found(name, resources);
    }
    Some(())
}

fn attributes(section: Option<&[u8]>) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = section.unwrap_or_default();
    std::iter::from_fn(move || {
        let (head, after) = rest.split_first_chunk::<4>()?;
        let value;
        (value, rest) = match head[0] {
            SIZED => after.split_at_checked(number::<2>(head, 2)? as usize)?,
            _ => (&head[2..], after),
        };
        Some((head[1], value))
    })
}

//! Unpacks a fat binary: a header, and an entry for each cubin or piece of PTX.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Architecture, Outcome, Resources, cubin, number};

pub const SECTION: &str = ".nv_fatbin";
/// Enough of an image to tell its size.
pub const HEAD_BYTES: usize = 64;
pub const NO_MACHINE_CODE: &str = "its image is neither a cubin nor a fat binary, so the driver compiles it";
const DAMAGED: &str = "its image is damaged, or of a format that gputrace does not know";

const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const CUBIN: u64 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
/// The most that one cubin may grow to, and that all those of one search may.
const MAX_CUBIN_BYTES: u64 = 256 << 20;
const MAX_UNPACKED_BYTES: u64 = 2 << 30;

/// Maps each kernel's mangled name to its resources in each cubin.
pub type Kernels = FxHashMap<Box<[u8]>, Vec<Resources>>;

/// Whether an image with these first bytes is a cubin or a fat binary, and not PTX.
pub fn is_binary(head: &[u8]) -> bool {
    head.starts_with(&MAGIC) || head.starts_with(&object::elf::ELFMAG)
}

/// The size of the cubin or fat binary that starts with `head`.
pub fn image_bytes(head: &[u8]) -> Option<u64> {
    if head.starts_with(&MAGIC) {
        return number::<2>(head, 6)?.checked_add(number::<8>(head, 8)?);
    }
    let table_end = |start, size, count| {
        number::<8>(head, start)?.checked_add(number::<2>(head, size)? * number::<2>(head, count)?)
    };
    // The program headers and the section headers come last.
    Some(table_end(32, 54, 56)?.max(table_end(40, 58, 60)?)).filter(|_| head.starts_with(&object::elf::ELFMAG))
}

/// The kernels of the cubin or fat binary at the start of `bytes`.
pub fn kernels(bytes: &[u8]) -> Outcome<Kernels> {
    let mut search = Search::default();
    let read = if bytes.starts_with(&MAGIC) {
        search.fatbin(bytes).map(drop)
    } else if bytes.starts_with(&object::elf::ELFMAG) {
        search.cubin(bytes, None)
    } else {
        return Err(NO_MACHINE_CODE.into());
    };
    search.conclude(read)
}

/// The kernels of every fat binary in a section. There can be padding between them.
pub fn kernels_of_section(mut section: &[u8]) -> Outcome<Kernels> {
    let mut search = Search::default();
    while let Some(at) = memchr::memmem::find(section, &MAGIC) {
        let Some(rest) = search.fatbin(&section[at..]) else { return search.conclude(None) };
        section = rest;
    }
    search.conclude(Some(()))
}

#[derive(Default)]
struct Search {
    kernels: Kernels,
    unpacked_bytes: u64,
    too_large: bool,
}

impl Search {
    /// Fails unless everything was read, since the cubin that the GPU runs may be in the part that was not.
    fn conclude(self, read: Option<()>) -> Outcome<Kernels> {
        let reason = if self.too_large { "its cubins are too large to unpack" } else { DAMAGED };
        read.map(|()| self.kernels).ok_or_else(|| reason.into())
    }

    fn cubin(&mut self, bytes: &[u8], stated: Option<Architecture>) -> Option<()> {
        cubin::read(bytes, stated, |name, resources| self.kernels.entry(name.into()).or_default().push(resources))
    }

    /// Reads one fat binary, and returns the bytes that follow it.
    fn fatbin<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (whole, after) = bytes.split_at_checked(image_bytes(bytes)? as usize)?;
        let mut entries = whole.get(number::<2>(whole, 6).filter(|header| *header >= 16)? as usize..)?;
        while !entries.is_empty() {
            let (header, rest) = entries.split_at_checked(number::<4>(entries, 4)? as usize)?;
            let payload;
            (payload, entries) = rest.split_at_checked(number::<8>(header, 8)? as usize)?;
            if number::<2>(header, 0)? == CUBIN {
                let specific = number::<8>(header, 40)? & ARCHITECTURE_SPECIFIC != 0;
                let architecture = Architecture::numbered(number::<4>(header, 28)? as u32, specific);
                let unpacked = self.unpack(header, payload)?;
                self.cubin(&unpacked, Some(architecture))?;
            }
        }
        Some(after)
    }

    fn unpack<'a>(&mut self, header: &[u8], payload: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let flags = number::<8>(header, 40)?;
        if flags & (LZ4 | ZSTD) == 0 {
            return Some(payload.into());
        }
        let (packed, length) = (payload.get(..number::<4>(header, 16)? as usize)?, number::<8>(header, 56)?);
        self.unpacked_bytes = self.unpacked_bytes.saturating_add(length);
        self.too_large = length > MAX_CUBIN_BYTES || self.unpacked_bytes > MAX_UNPACKED_BYTES;
        match flags & ZSTD {
            _ if self.too_large => None,
            0 => lz4_flex::block::decompress(packed, length as usize).ok().map(Cow::Owned),
            _ => zstd::bulk::decompress(packed, length as usize).ok().map(Cow::Owned),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A cubin with one kernel, `k`, that has 42 registers, 16 bytes of stack and 512 of shared memory.
    fn cubin() -> Vec<u8> {
        let names = b"\0k\0.nv.info\0.nv.shared.k\0".to_vec();
        let symbols = [vec![0; 24], [1u32, 0, 0, 0, 0, 0].map(u32::to_le_bytes).concat()].concat();
        let info = [0x0008_2f04_u32, 1, 42, 0x0008_1204, 1, 16].map(u32::to_le_bytes).concat();
        let mut file = [&b"\x7fELF\x02\x01\x01\x33\x07"[..], &[0; 55]].concat();
        let mut headers = vec![0; 64];
        for (name, kind, contents) in [(0u64, 3u64, names), (0, 2, symbols), (3, 1, info), (12, 8, vec![0; 512])] {
            let words = [name | kind << 32, 0, 0, file.len() as u64, contents.len() as u64, 1, 1, 24];
            headers.extend(words.map(u64::to_le_bytes).concat());
            file.extend(contents);
            file.resize(file.len().next_multiple_of(8), 0);
        }
        let fields = [(18, 190), (40, file.len() as u16), (48, 86), (58, 64), (60, 5), (62, 1)];
        fields.into_iter().for_each(|(at, value)| file[at..at + 2].copy_from_slice(&value.to_le_bytes()));
        [file, headers].concat()
    }

    fn fatbin(flags: u64, payload: &[u8], unpacked: usize) -> Vec<u8> {
        let length = payload.len() as u64;
        let header = [0x0010_0001_ba55_ed50, 64 + length];
        let entry = [CUBIN | 64 << 32, length, length, 90 << 32, 0, flags, 0, unpacked as u64];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&entry), payload].concat()
    }

    pub fn images() -> [Vec<u8>; 4] {
        let cubin = cubin();
        let (lz4, zstd) = (lz4_flex::block::compress(&cubin), zstd::bulk::compress(&cubin, 1).unwrap());
        [fatbin(0, &cubin, 0), fatbin(LZ4, &lz4, cubin.len()), fatbin(ZSTD, &zstd, cubin.len()), cubin]
    }

    #[test]
    fn every_packing_gives_the_same_figures() {
        for (image, architecture) in images().iter().zip(["sm_90", "sm_90", "sm_90", "sm_86"]) {
            assert_eq!(image_bytes(&image[..HEAD_BYTES]), Some(image.len() as u64));
            let found = kernels(image).unwrap()[&b"k"[..]][0];
            assert_eq!((found.registers, found.stack_bytes, found.shared_bytes), (42, Some(16), 512));
            assert_eq!(found.architecture.to_string(), architecture);
        }
    }

    #[test]
    fn a_bomb_is_not_unpacked() {
        assert_eq!(kernels(&fatbin(ZSTD, &[0; 8], 1 << 40)), Err("its cubins are too large to unpack".into()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cut_image_is_refused_and_a_damaged_one_is_survived(
            which in 0..4usize, cut: prop::sample::Index, damage: [(prop::sample::Index, u8); 3]
        ) {
            let mut image = images()[which].clone();
            prop_assert!(kernels(&image[..cut.index(image.len())]).is_err());
            for (at, byte) in damage {
                *at.get_mut(&mut image) = byte;
            }
            let _ = (kernels(&image), kernels_of_section(&image));
        }
    }
}

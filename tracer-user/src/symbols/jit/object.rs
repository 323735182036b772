//! Reads an ELF object that a JIT compiler has registered. Its section headers say where the code was put, and its
//! unwind and debug data have usually not been relocated.

use std::ops::Range;

use gimli::{BaseAddresses, EndianSlice, LittleEndian};
use gputrace_ebpf::unwind::Rule;
use object::{
    LittleEndian as LE, SectionIndex, SymbolIndex,
    elf::{self, FileHeader64, SectionHeader64},
    read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable},
};

use crate::{
    arch::{Arch, Native, Relocation},
    symbols::{Frame, debug, rules},
};

const MAX_SECTIONS: usize = 4096;

type Header = FileHeader64<LE>;

/// The addresses of a section, if it is code that was loaded.
fn code_of(section: &SectionHeader64<LE>) -> Option<Range<u64>> {
    let (start, is_code) = (section.sh_addr(LE), section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0);
    (is_code && start != 0).then(|| start..start.saturating_add(section.sh_size(LE)))
}

/// The addresses that the code of the object at `address` spans, from its headers alone.
pub fn code_span(address: u64, read: &mut impl FnMut(u64, usize) -> Option<Vec<u8>>) -> Option<Range<u64>> {
    let header = read(address, size_of::<Header>())?;
    let header = Header::parse(&header[..]).ok()?;
    let length = usize::from(header.e_shnum(LE)).min(MAX_SECTIONS) * size_of::<SectionHeader64<LE>>();
    let sections = read(address.checked_add(header.e_shoff(LE))?, length)?;
    let code = object::pod::slice_from_all_bytes(&sections).ok()?.iter().filter_map(code_of);
    code.reduce(|all, part| all.start.min(part.start)..all.end.max(part.end))
}

struct Parsed<'a> {
    bytes: &'a [u8],
    is_relocatable: bool,
    sections: SectionTable<'a, Header>,
    symbols: SymbolTable<'a, Header>,
}

impl<'a> Parsed<'a> {
    fn new(bytes: &'a [u8]) -> Option<Self> {
        let header = Header::parse(bytes).ok().filter(|header| header.e_machine(LE) == Native::ELF_MACHINE)?;
        let sections = header.sections(LE, bytes).ok().filter(|sections| sections.len() <= MAX_SECTIONS)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB).ok()?;
        Some(Self { bytes, is_relocatable: header.e_type(LE) == elf::ET_REL, sections, symbols })
    }

    fn section(&self, name: &str) -> Option<(&'a SectionHeader64<LE>, &'a [u8])> {
        let section = self.sections.section_by_name(LE, name.as_bytes())?.1;
        Some((section, section.data(LE, self.bytes).ok()?))
    }

    fn code(&self) -> impl Iterator<Item = Range<u64>> {
        self.sections.iter().filter_map(code_of)
    }

    /// Where a section is taken to be. Unwind data that was not loaded needs some address within 32 bits of the code.
    fn address_of(&self, section: &SectionHeader64<LE>, code_start: u64) -> u64 {
        match section.sh_addr(LE) {
            _ if section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) == 0 => 0,
            0 => code_start,
            address => address,
        }
    }

    fn value(&self, symbol: &elf::Sym64<LE>, code_start: u64) -> u64 {
        let section = self.sections.section(SectionIndex(symbol.st_shndx(LE).into())).ok();
        let base = section.filter(|_| self.is_relocatable).map_or(0, |section| self.address_of(section, code_start));
        base.wrapping_add(symbol.st_value(LE))
    }

    /// Applies the relocations of everything but code to a copy of the object.
    fn relocate(&self, copy: &mut [u8], code_start: u64) -> Option<()> {
        // Sections can overlap, and so have more relocations than the object has room for.
        let mut allowed = copy.len() / size_of::<elf::Rela64<LE>>();
        for section in self.sections.iter().filter(|_| self.is_relocatable) {
            let Some((relocations, _)) = section.rela(LE, self.bytes).ok()? else { continue };
            allowed = allowed.checked_sub(relocations.len())?;
            let target = self.sections.section(section.info_link(LE)).ok()?;
            let Some((start, size)) = target.file_range(LE).filter(|_| code_of(target).is_none()) else { continue };
            let contents = copy.get_mut(start as usize..)?.get_mut(..size as usize)?;
            for relocation in relocations {
                let symbol = self.symbols.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize));
                let value = symbol.map_or(0, |symbol| self.value(symbol, code_start));
                let (value, offset) =
                    (value.wrapping_add_signed(relocation.r_addend.get(LE)), relocation.r_offset.get(LE));
                let relative = value.wrapping_sub(self.address_of(target, code_start)).wrapping_sub(offset);
                let (value, width) = match Native::relocation(relocation.r_type(LE, false)) {
                    Some(Relocation::Absolute(width)) => (value, width),
                    Some(Relocation::PcRelative(width)) => (relative, width),
                    None => continue,
                };
                contents.get_mut(offset as usize..)?.get_mut(..width)?.copy_from_slice(&value.to_le_bytes()[..width]);
            }
        }
        Some(())
    }
}

/// An object whose unwind and debug data give addresses in memory.
pub struct JitObject {
    bytes: Vec<u8>,
    code_start: u64,
}

impl JitObject {
    /// Relocates an object. Returns `None` if the bytes are not an object with code that was loaded.
    pub fn link(bytes: Vec<u8>) -> Option<Self> {
        let parsed = Parsed::new(&bytes)?;
        let (mut copy, code_start) = (bytes.clone(), parsed.code().next()?.start);
        parsed.relocate(&mut copy, code_start)?;
        Some(Self { bytes: copy, code_start })
    }

    pub fn has_code_at(&self, address: u64) -> bool {
        Parsed::new(&self.bytes).is_some_and(|parsed| parsed.code().any(|code| code.contains(&address)))
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let parsed = Parsed::new(&self.bytes)?;
        let (section, bytes) = parsed.section(".eh_frame")?;
        let bases = BaseAddresses::default().set_eh_frame(parsed.address_of(section, self.code_start));
        rules::rule_in_section(bytes, bases.set_text(self.code_start), address)
    }

    pub fn symbol(&self, address: u64) -> Option<&[u8]> {
        let parsed = Parsed::new(&self.bytes)?;
        let mut functions =
            parsed.symbols.symbols().iter().filter(|it| it.st_type() == elf::STT_FUNC && !it.is_undefined(LE));
        let function = functions.find(|it| address.wrapping_sub(parsed.value(it, self.code_start)) < it.st_size(LE))?;
        parsed.symbols.symbol_name(LE, function).ok()
    }

    /// The frames that its DWARF gives, innermost first.
    pub fn frames(&self, address: u64) -> Option<Vec<Frame>> {
        let parsed = Parsed::new(&self.bytes)?;
        let bytes = |id: gimli::SectionId| parsed.section(id.name()).map_or(&[][..], |(_, bytes)| bytes);
        let section = |id| gimli::Result::Ok(EndianSlice::new(bytes(id), LittleEndian));
        let context = addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()?;
        context.find_frames(address).skip_all_loads().and_then(debug::frames_of).ok()
    }
}

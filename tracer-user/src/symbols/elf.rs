//! Reads the segments, sections and symbols of an ELF file that a traced process uses.

use std::{
    fs::File,
    hash::BuildHasher,
    io,
    ops::Range,
    os::unix::fs::MetadataExt,
    sync::{Arc, Weak},
};

use object::{
    LittleEndian as LE,
    elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64},
    read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym},
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    arch::{Arch, Native},
    sys::mapped::{Bytes, Mapped},
    target::{Mapping, search::BuiltInPath},
};

// Linked files have about ten segments and forty sections, and the largest libraries a million symbols.
const MAX_SEGMENTS: usize = 256;
const MAX_SECTIONS: usize = 4096;
const MAX_SYMBOLS: u64 = 32 << 20;
/// A longer name is read as empty.
const MAX_NAME_BYTES: usize = 1 << 20;
/// No function that gputrace looks for by name has a longer one.
const SHORT_NAME_BYTES: usize = 128;
const GO_SECTIONS: [&str; 3] = [".go.buildinfo", ".note.go.buildid", ".gopclntab"];

/// Identifies a file, and differs for one that was rewritten in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl FileId {
    /// A number that is the same in every container. Each overlay shows a file with a device and an inode of its own.
    pub(crate) fn fingerprint(self) -> u64 {
        FxBuildHasher.hash_one((self.size, self.modified))
    }
}

pub struct Elf {
    pub id: FileId,
    /// The path within the target's root.
    pub path: Arc<str>,
    pub file: File,
    /// The address of the entry point, or 0 if there is none.
    pub entry_point: u64,
    pub has_go_code: bool,
    data: Arc<Mapped>,
    segments: Vec<ProgramHeader64<LE>>,
}

/// A defined symbol. Its name is looked up only on request, since that touches another page of the file.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    entry: &'a Sym64<LE>,
    /// The rest of the string table, from its name on.
    name: &'a [u8],
    /// It is in the dynamic symbol table.
    pub exported: bool,
}

impl<'a> Symbol<'a> {
    /// The name, without the version that a static symbol table may append.
    pub fn name(&self) -> &'a [u8] {
        self.name_within(MAX_NAME_BYTES)
    }

    /// Like [`Self::name`], but empty if the name is long. It keeps a pass over every symbol fast.
    pub fn short_name(&self) -> &'a [u8] {
        self.name_within(SHORT_NAME_BYTES)
    }

    fn name_within(&self, limit: usize) -> &'a [u8] {
        &self.name[..memchr::memchr2(0, b'@', &self.name[..self.name.len().min(limit)]).unwrap_or(0)]
    }

    pub fn name_starts_with(&self, prefix: &[u8]) -> bool {
        self.name.starts_with(prefix)
    }

    pub fn address(&self) -> u64 {
        self.entry.st_value(LE)
    }

    pub fn size(&self) -> u64 {
        self.entry.st_size(LE)
    }

    pub fn is_function(&self) -> bool {
        self.entry.st_type() == elf::STT_FUNC
    }

    /// Whether it is an IFUNC, so that the function at its address only chooses the real one.
    pub fn is_resolver(&self) -> bool {
        self.entry.st_type() == elf::STT_GNU_IFUNC
    }

    pub fn is_local(&self) -> bool {
        self.entry.st_bind() == elf::STB_LOCAL
    }
}

/// Shares one [`Elf`] among the processes that map its file.
#[derive(Default)]
pub struct ElfCache(FxHashMap<FileId, Weak<Elf>>);

impl ElfCache {
    pub fn open(&mut self, file: File, path: &str) -> io::Result<Arc<Elf>> {
        if let Some(elf) = self.0.get(&identify(&file)?).and_then(Weak::upgrade) {
            return Ok(elf);
        }
        let elf = Arc::new(Elf::open(file, path)?);
        self.0.retain(|_, elf| elf.strong_count() != 0);
        self.0.insert(elf.id, Arc::downgrade(&elf));
        Ok(elf)
    }
}

fn identify(file: &File) -> io::Result<FileId> {
    let meta = file.metadata()?;
    Ok(FileId { device: meta.dev(), inode: meta.ino(), size: meta.size(), modified: (meta.mtime(), meta.mtime_nsec()) })
}

/// Segments and sections are searched one by one, and all code is read, so these bound the time that a file takes.
fn check_limits(segments: &[ProgramHeader64<LE>], sections: &[SectionHeader64<LE>], size: usize) -> io::Result<()> {
    let bytes = |wanted: fn(&SectionHeader64<LE>) -> bool| {
        let ranges = sections.iter().filter(|section| wanted(section)).filter_map(|section| section.file_range(LE));
        ranges.fold(0u64, |sum, (_, size)| sum.saturating_add(size))
    };
    let symbol_bytes = bytes(|section| matches!(section.sh_type(LE), elf::SHT_SYMTAB | elf::SHT_DYNSYM));
    let excess = if segments.len() > MAX_SEGMENTS {
        format!("it has more than {MAX_SEGMENTS} segments")
    } else if sections.len() > MAX_SECTIONS {
        format!("it has more than {MAX_SECTIONS} sections")
    } else if symbol_bytes / size_of::<Sym64<LE>>() as u64 > MAX_SYMBOLS {
        format!("it has more than {MAX_SYMBOLS} symbols")
    } else if bytes(|_| true) / 2 > size as u64 {
        "its sections add up to more than twice its size".into()
    } else {
        return Ok(());
    };
    Err(io::Error::new(io::ErrorKind::FileTooLarge, excess))
}

impl Elf {
    /// Fails with `InvalidData` if the file is not ELF, with `Unsupported` if it is for another machine, and with
    /// `FileTooLarge` if it is past a limit.
    pub fn open(file: File, path: &str) -> io::Result<Self> {
        let data = Arc::new(Mapped::new(&file)?);
        if !data.starts_with(&elf::ELFMAG) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it is not an ELF file"));
        }
        let header =
            FileHeader64::<LE>::parse(&data[..]).ok().filter(|header| header.e_machine(LE) == Native::ELF_MACHINE);
        let header = header
            .ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, format!("it is not for {}", Native::NAME)))?;
        let segments = header.program_headers(LE, &data[..]).unwrap_or_default();
        check_limits(segments, header.section_headers(LE, &data[..]).unwrap_or_default(), data.len())?;
        let segments = segments.to_vec();
        let (id, entry_point) = (identify(&file)?, header.e_entry(LE));
        let elf = Self { id, path: path.into(), file, entry_point, has_go_code: false, data, segments };
        Ok(Self { has_go_code: GO_SECTIONS.iter().any(|name| elf.section(name).is_some()), ..elf })
    }

    /// Its path without the folders.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The file's bytes, for a reader that may outlive this.
    pub(super) fn shared_data(&self) -> Bytes {
        Bytes::Mapped(self.data.clone())
    }

    /// Gives back the pages that have been read, so that a scan of a large file does not stay in the resident set.
    pub fn release_pages(&self) {
        self.data.release_pages();
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    /// The address of the first segment of a kind.
    pub fn segment_address(&self, kind: u32) -> Option<u64> {
        self.segments(kind).next().map(|segment| segment.p_vaddr(LE))
    }

    fn code_segments(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments(elf::PT_LOAD).filter(|segment| segment.p_flags(LE) & elf::PF_X != 0)
    }

    pub fn is_writable(&self, address: u64) -> bool {
        let holds = |segment: &ProgramHeader64<LE>| address.wrapping_sub(segment.p_vaddr(LE)) < segment.p_memsz(LE);
        self.segments(elf::PT_LOAD).any(|segment| segment.p_flags(LE) & elf::PF_W != 0 && holds(segment))
    }

    /// The addresses that its executable segments span.
    pub fn code_range(&self) -> Option<Range<u64>> {
        let start = self.code_segments().map(|segment| segment.p_vaddr(LE)).min()?;
        let end = self.code_segments().map(|segment| segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE))).max()?;
        Some(start..end)
    }

    /// What was added to the file's addresses to give those of a mapping of its code.
    pub fn bias(&self, mapping: &Mapping) -> Option<u64> {
        self.code_segments().find_map(|segment| mapping.bias(segment.file_range(LE), segment.p_vaddr(LE)))
    }

    /// Where an address is in the file, and how many bytes of its segment follow.
    fn locate(&self, address: u64) -> Option<(u64, u64)> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(LE)).filter(|within| *within < segment.p_filesz(LE))?;
            Some((segment.p_offset(LE).checked_add(within)?, segment.p_filesz(LE) - within))
        })
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.locate(address).map(|(offset, _)| offset)
    }

    /// The bytes from an address to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let (offset, length) = self.locate(address)?;
        self.data.get(offset as usize..)?.get(..length as usize)
    }

    /// As much of a range of addresses as the file holds.
    pub fn bytes_in(&self, range: &Range<u64>) -> &[u8] {
        let bytes = self.bytes_at(range.start).unwrap_or_default();
        &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)]
    }

    pub fn string_at(&self, address: u64) -> Option<&[u8]> {
        let bytes = self.bytes_at(address)?;
        Some(&bytes[..memchr::memchr(0, bytes)?])
    }

    fn sections(&self) -> SectionTable<'_, FileHeader64<LE>> {
        FileHeader64::<LE>::parse(self.data()).and_then(|header| header.sections(LE, self.data())).unwrap_or_default()
    }

    /// The address and bytes of a section.
    pub fn section(&self, name: &str) -> Option<(u64, &[u8])> {
        self.contents(self.sections().section_by_name(LE, name.as_bytes())?.1)
    }

    fn contents(&self, section: &SectionHeader64<LE>) -> Option<(u64, &[u8])> {
        Some((section.sh_addr(LE), section.data(LE, self.data()).ok()?))
    }

    /// The address and bytes of each section of code. A segment will not do: it may hold data too.
    pub fn code(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let executable = |section: &&SectionHeader64<LE>| section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0;
        self.sections().iter().filter(executable).filter_map(|section| self.contents(section))
    }

    /// The bytes of each section that can hold an address for the loader to relocate: relocations, and writable data.
    pub(crate) fn pointer_sections(&self) -> impl Iterator<Item = &[u8]> {
        let can_hold = |it: &&SectionHeader64<LE>| {
            it.sh_type(LE) == elf::SHT_RELA || it.sh_flags(LE) & u64::from(elf::SHF_WRITE) != 0
        };
        self.sections().iter().filter(can_hold).filter_map(|section| Some(self.contents(section)?.1))
    }

    /// Every entry of the static or the dynamic symbol table, defined or not.
    fn table(&self, kind: u32) -> impl Iterator<Item = Symbol<'_>> {
        let sections = self.sections();
        let table = sections.symbols(LE, self.data(), kind).unwrap_or_default();
        let strings = sections.section(table.string_section()).and_then(|section| section.data(LE, self.data()));
        let strings = strings.unwrap_or_default();
        table.symbols().iter().map(move |entry| Symbol {
            entry,
            name: strings.get(entry.st_name(LE) as usize..).unwrap_or_default(),
            exported: kind == elf::SHT_DYNSYM,
        })
    }

    /// The defined symbols: the dynamic ones, then the static ones. A symbol can be in both.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let all = [elf::SHT_DYNSYM, elf::SHT_SYMTAB].into_iter().flat_map(|kind| self.table(kind));
        all.filter(|symbol| !symbol.entry.is_undefined(LE))
    }

    /// The short names of the functions that it cannot run without.
    pub fn imports(&self) -> impl Iterator<Item = &[u8]> {
        self.table(elf::SHT_DYNSYM)
            .filter(|it| it.entry.is_undefined(LE) && !it.entry.is_weak())
            .map(|it| it.short_name())
    }

    /// The function of this file's own that the loader binds a slot of its linkage table to, unless it is interposed.
    pub fn own_function_in_slot(&self, slot: u64) -> Option<u64> {
        let sections = self.sections();
        sections.iter().filter_map(|section| section.rela(LE, self.data()).ok()?).find_map(|(relocations, table)| {
            let relocation = relocations.iter().find(|relocation| relocation.r_offset.get(LE) == slot)?;
            let symbols = sections.symbol_table_by_index(LE, self.data(), table).ok()?;
            let symbol = symbols.symbols().get(relocation.r_sym(LE, false) as usize)?;
            (symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE)).then(|| symbol.st_value(LE))
        })
    }

    /// The slots that the loader fills with the address of an imported symbol, each with that symbol's short name.
    pub(crate) fn bound_slots(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let sections = self.sections();
        let table = sections.symbols(LE, self.data(), elf::SHT_DYNSYM).unwrap_or_default();
        let strings = sections.section(table.string_section()).and_then(|section| section.data(LE, self.data()));
        let strings = strings.unwrap_or_default();
        let relocations = sections.iter().filter_map(|section| section.rela(LE, self.data()).ok()?);
        let dynamic = relocations.filter(move |(_, symbols)| *symbols == table.section()).flat_map(|(list, _)| list);
        dynamic.filter_map(move |relocation| {
            let entry = table.symbols().get(relocation.r_sym(LE, false) as usize).filter(|it| it.is_undefined(LE))?;
            let name = strings.get(entry.st_name(LE) as usize..)?;
            Some((relocation.r_offset.get(LE), Symbol { entry, name, exported: false }.short_name()))
        })
    }

    fn dynamic_strings(&self, tag: u32) -> impl Iterator<Item = &[u8]> {
        let entries = self.segments.iter().find_map(|segment| segment.dynamic(LE, self.data()).ok()?);
        let values = move |tag| {
            entries.into_iter().flatten().filter(move |entry| entry.tag32(LE) == Some(tag)).map(|entry| entry.d_val(LE))
        };
        let table = values(elf::DT_STRTAB).next();
        values(tag).map_while(move |offset| self.string_at(table?.checked_add(offset)?))
    }

    /// The names of the libraries that are loaded with it.
    pub fn needed(&self) -> impl Iterator<Item = &[u8]> {
        self.dynamic_strings(elf::DT_NEEDED)
    }

    pub fn soname(&self) -> Option<&[u8]> {
        self.dynamic_strings(elf::DT_SONAME).next()
    }

    pub fn built_in_path(&self) -> BuiltInPath {
        let text = |tag| self.dynamic_strings(tag).next().unwrap_or_default().to_vec();
        BuiltInPath { rpath: text(elf::DT_RPATH), runpath: text(elf::DT_RUNPATH) }
    }
}

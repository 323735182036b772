//! Gives gimli a file's DWARF sections, in place or decompressed.

use std::sync::Arc;

use gimli::{EndianReader, LittleEndian, SectionId};
use object::{CompressionFormat, Object, ObjectSection};

use crate::sys::mapped::Bytes;

/// The most that one compressed debug section may grow to.
const MAX_SECTION_BYTES: u64 = 2 << 30;

pub type Reader = EndianReader<LittleEndian, Bytes>;

/// The debug data is damaged, too large, or in a form that is not known.
pub struct Unreadable;

impl<E: std::error::Error> From<E> for Unreadable {
    fn from(_: E) -> Self {
        Self
    }
}

pub fn empty() -> Reader {
    Reader::new(Bytes::Buffer(Arc::default()), LittleEndian)
}

/// The sections of one ELF file.
pub struct Sections<'a> {
    bytes: &'a Bytes,
    file: object::File<'a>,
}

impl<'a> Sections<'a> {
    pub fn of(bytes: &'a Bytes) -> Result<Self, Unreadable> {
        Ok(Self { bytes, file: object::File::parse(&bytes[..])? })
    }

    /// The DWARF of a program, a library or a supplementary file, without the large sections that only describe
    /// variables, types and macros.
    pub fn dwarf(&self) -> Result<gimli::Dwarf<Reader>, Unreadable> {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
        let is_needed = |id| !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes);
        gimli::Dwarf::load(|id| self.get(is_needed(id).then(|| id.name())))
    }

    /// A section of a `.dwo` or `.dwp` file.
    pub fn split(&self, id: SectionId) -> Result<Reader, Unreadable> {
        self.get(id.dwo_name())
    }

    /// Each `.debug_info.dwo`. GCC gives every type unit one of its own.
    pub fn split_units(&self) -> impl Iterator<Item = Reader> {
        let holds_units = |section: &object::Section| section.name().is_ok_and(|it| it.ends_with("debug_info.dwo"));
        self.file.sections().filter(holds_units).filter_map(|section| self.read(&section).ok())
    }

    /// A section that is absent is empty.
    fn get(&self, name: Option<&str>) -> Result<Reader, Unreadable> {
        let section = name.and_then(|name| self.file.section_by_name(name));
        section.map_or_else(|| Ok(empty()), |section| self.read(&section))
    }

    fn read(&self, section: &object::Section) -> Result<Reader, Unreadable> {
        let range = section.compressed_file_range()?;
        let is_compressed = range.format != CompressionFormat::None;
        if is_compressed && range.uncompressed_size > MAX_SECTION_BYTES {
            return Err(Unreadable);
        }
        let (contents, start) = (section.uncompressed_data()?, range.offset as usize);
        if is_compressed || contents.is_empty() {
            return Ok(Reader::new(Bytes::Buffer(contents.into()), LittleEndian));
        }
        Ok(Reader::new(self.bytes.clone(), LittleEndian).range(start..start + contents.len()))
    }
}

//! Function names, inlined frames and source lines of one file.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    sync::Arc,
};

use gimli::{EndianReader, LittleEndian};
use object::{CompressionFormat, Object, ObjectSection};

use super::{Elf, Frame, demangle};
use crate::target::Process;

/// The most that one compressed debug section may grow to.
const MAX_SECTION_BYTES: u64 = 2 << 30;
/// Inlined frames kept of one location.
const MAX_INLINED: usize = 64;

type Reader = EndianReader<LittleEndian, Bytes>;

/// The bytes of a debug section's home: the mapped file, or a buffer for one that was compressed.
#[derive(Clone)]
enum Bytes {
    File(Arc<Elf>),
    Buffer(Arc<[u8]>),
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::File(elf) => elf.data(),
            Self::Buffer(bytes) => bytes,
        }
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

// SAFETY: both variants point to shared memory that neither moves nor changes while any clone lives.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: as above.
unsafe impl gimli::CloneStableDeref for Bytes {}

struct Function {
    address: u64,
    size: u32,
    /// Where its name is in the file.
    name: std::ops::Range<u64>,
}

pub struct Names {
    /// The file with the most symbols: the separate debug file, if there is one.
    elf: Arc<Elf>,
    /// In order of address.
    functions: Vec<Function>,
    lines: Option<addr2line::Context<Reader>>,
}

impl Names {
    pub fn load(elf: &Arc<Elf>, process: &Process) -> Self {
        let separate = debug_file(elf, process).map(Arc::new);
        let lines = lines(separate.as_ref().unwrap_or(elf));
        let elf = separate.filter(|separate| separate.symbols().next().is_some()).unwrap_or_else(|| elf.clone());
        let mut symbols: Vec<_> = elf.symbols().filter(|symbol| symbol.is_function()).collect();
        // Of several names for one address, the public one is the one that people know.
        symbols.sort_by_key(|symbol| (symbol.address(), symbol.is_local(), symbol.name_starts_with(b"__")));
        symbols.dedup_by_key(|symbol| symbol.address());
        let function = |symbol: &super::Symbol| {
            let (name, size) = (symbol.name(), symbol.size().try_into().unwrap_or(u32::MAX));
            let start = name.as_ptr().addr().wrapping_sub(elf.data().as_ptr().addr()) as u64;
            Function { address: symbol.address(), size, name: start..start.wrapping_add(name.len() as u64) }
        };
        let functions = symbols.iter().map(function).collect();
        Self { elf, functions, lines }
    }

    pub fn elf(&self) -> &Elf {
        &self.elf
    }

    /// The start and mangled name of the function that holds an address. In a stripped file the nearest name before an
    /// address is usually another function's, so its size must cover the address.
    pub fn function(&self, address: u64) -> Option<(u64, &[u8])> {
        let function =
            self.functions[..self.functions.partition_point(|function| function.address <= address)].last()?;
        let name = self.elf.data().get(function.name.start as usize..function.name.end as usize)?;
        (address - function.address < u64::from(function.size.max(1))).then_some((function.address, name))
    }

    /// Innermost first.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        if let Some(Ok(mut found)) = self.lines.as_ref().map(|lines| lines.find_frames(address).skip_all_loads()) {
            while let (Ok(Some(frame)), true) = (found.next(), frames.len() < MAX_INLINED) {
                frames.push(Frame {
                    function: frame.function.as_ref().map(|function| demangle(function.name.bytes())),
                    symbol: frame.function.and_then(|function| mangled(function.name.bytes())),
                    file: frame.location.as_ref().and_then(|location| location.file).map(Into::into),
                    line: frame.location.and_then(|location| location.line),
                });
            }
        }
        if let Some((_, symbol)) = self.function(address) {
            if frames.is_empty() {
                frames.push(Frame::default());
            }
            // Debug information gives a static C++ function its bare name; its symbol has the scope and parameters.
            let outermost = frames.len() - 1;
            if frames[outermost].function.as_ref().is_none_or(|name| !name.contains('(') && symbol.starts_with(b"_Z")) {
                frames[outermost].function = Some(demangle(symbol));
                frames[outermost].symbol = mangled(symbol);
            }
        }
        frames
    }
}

fn mangled(symbol: &[u8]) -> Option<String> {
    matches!(symbol, [b'_', b'Z' | b'R', ..]).then(|| String::from_utf8_lossy(symbol).into_owned())
}

fn lines(elf: &Arc<Elf>) -> Option<addr2line::Context<Reader>> {
    let file = object::File::parse(elf.data()).ok()?;
    file.section_by_name(".debug_info")?;
    let read = |id: gimli::SectionId| -> Option<Reader> {
        let section = file.section_by_name(id.name())?;
        let range =
            section.compressed_file_range().ok().filter(|range| range.uncompressed_size <= MAX_SECTION_BYTES)?;
        match (range.format, section.uncompressed_data().ok()?) {
            (CompressionFormat::None, Cow::Borrowed(bytes)) if !bytes.is_empty() => {
                let start = range.offset as usize;
                Some(Reader::new(Bytes::File(elf.clone()), LittleEndian).range(start..start + bytes.len()))
            }
            (_, bytes) => Some(Reader::new(Bytes::Buffer(bytes.into()), LittleEndian)),
        }
    };
    let empty = || Reader::new(Bytes::Buffer(Arc::default()), LittleEndian);
    let dwarf = gimli::Dwarf::load(|id| Ok::<_, ()>(read(id).unwrap_or_else(empty))).ok()?;
    addr2line::Context::from_dwarf(dwarf).ok()
}

/// Finds separate debug information within the target's root, by build id or by debug link.
fn debug_file(elf: &Elf, process: &Process) -> Option<Elf> {
    let file = object::File::parse(elf.data()).ok()?;
    if file.section_by_name(".debug_info").is_some() {
        return None;
    }
    let open = |path: PathBuf| Elf::open(process.open_path(&path).ok()?, &path.to_string_lossy()).ok();
    let build_id = file.build_id().ok().flatten();
    let hex: String = build_id.unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect();
    let by_id = hex.split_at_checked(2).map(|(head, tail)| format!("/usr/lib/debug/.build-id/{head}/{tail}.debug"));
    by_id.and_then(|path| open(path.into())).or_else(|| {
        let (name, checksum) = file.gnu_debuglink().ok()??;
        let name = Path::new(str::from_utf8(name).ok()?).file_name()?;
        let folder = Path::new(&*elf.path).parent()?;
        let mirrored = Path::new("/usr/lib/debug").join(folder.strip_prefix("/").unwrap_or(folder));
        [folder.into(), folder.join(".debug"), mirrored]
            .into_iter()
            .filter_map(|folder: PathBuf| open(folder.join(name)))
            .find(|found| match build_id {
                Some(id) => object::File::parse(found.data()).is_ok_and(|file| file.build_id() == Ok(Some(id))),
                None => crc32fast::hash(found.data()) == checksum,
            })
    })
}

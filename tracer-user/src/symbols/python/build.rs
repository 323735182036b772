//! Recognises the version and build of CPython from its file alone, since the process may not have started its
//! interpreter yet.

use std::ops::Range;

use gputrace_ebpf::python::Layout;
use object::{LittleEndian as LE, elf::Rela64};
use rustc_hash::FxHashMap;

use super::{evaluator, layouts};
use crate::symbols::Elf;

// These are offsets in `PyTypeObject`, in a build with the GIL.
const TYPE_BASIC_SIZE: u64 = 32;
const TYPE_DESTRUCTOR: u64 = 48;
// These are offsets in the `_Py_DebugOffsets` with which `_PyRuntime` begins from 3.13.
const PUBLISHED_FREE_THREADED: u64 = 16;
const PUBLISHED_INTERPRETERS: u64 = 40;
const PUBLISHED_NEXT: u64 = 64;
const PUBLISHED_THREADS: u64 = 72;
/// For each minor version, those of `interpreter_state.gc` and of `gc.collecting`.
const PUBLISHED_COLLECTOR: [(u8, u64, u64); 3] = [(13, 80, 576), (14, 88, 656), (15, 88, 760)];
/// The release level from which a version's structs are settled.
const RELEASE_CANDIDATE: u8 = 0xc;

/// A CPython whose frames can be read. Addresses are the file's.
#[derive(Clone)]
pub struct Build {
    pub layout: Layout,
    pub runtime: u64,
    /// The size of `_PyRuntime`, which has the main interpreter's GIL inside it.
    pub(crate) runtime_bytes: u64,
    /// From 3.13, where an interpreter's state has the flag that a collection is under way.
    pub(crate) collecting: Option<u64>,
    /// The type of code objects.
    pub(crate) code_type: u64,
    /// The function that frees a code object.
    pub code_destructor: u64,
    /// What the helper of `--preload` needs: the functions that give a thread's state, whether Python is finalizing, and
    /// the main interpreter; and the place where the type of code objects has their destructor.
    pub(crate) for_helper: Option<[u64; 4]>,
    /// The parts of `_PyEval_EvalFrameDefault`.
    evaluator: Vec<Range<u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("PyPy")]
    PyPy,
    #[error("a Python older than 3.9")]
    Old,
    #[error("Python {0}.{1}")]
    Version(u8, u8),
    #[error("a pre-release of Python 3.{0}")]
    PreRelease(u8),
    #[error("an unusual build of Python 3.{0}")]
    Unusual(u8),
}

impl Build {
    /// Returns `None` if the file holds no Python. A program can embed one without exporting it. A library's unexported
    /// symbols are not searched, since there can be millions.
    pub fn find(elf: &Elf, is_program: bool) -> Option<Result<Self, Unsupported>> {
        let symbols: FxHashMap<&[u8], u64> = elf
            .symbols()
            .take_while(|symbol| is_program || symbol.exported)
            .filter(|symbol| symbol.name_starts_with(b"Py") || symbol.name_starts_with(b"_Py"))
            .map(|symbol| (symbol.short_name(), symbol.address()))
            .collect();
        let address = |name: &str| symbols.get(name.as_bytes()).copied();
        if address("PyPy_IsInitialized").is_some() {
            return Some(Err(Unsupported::PyPy));
        }
        address("_PyEval_EvalFrameDefault").or(address("PyEval_EvalFrameEx"))?;
        let inspect = |minor| Self::inspect(elf, minor, address).ok_or(Unsupported::Unusual(minor));
        Some(minor_version(elf, address).and_then(inspect))
    }

    fn inspect(elf: &Elf, minor: u8, address: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let (runtime, code_type) = (address("_PyRuntime")?, address("PyCode_Type")?);
        let is_free_threaded = minor >= 13 && word(elf, runtime.checked_add(PUBLISHED_FREE_THREADED)?)? == 1;
        let mut layout = layouts().find(|it| (it.minor, it.header_extra != 0) == (minor.into(), is_free_threaded))?;
        let type_fields = code_type.checked_add(layout.header_extra.into())?;
        // Builds that trace references have longer object headers still, which move this field.
        if word(elf, type_fields.checked_add(TYPE_BASIC_SIZE)?)? != u64::from(layout.code_size) {
            return None;
        }
        if minor >= 13 {
            // These lie behind large private structs, which a patch release may change.
            let published = |offset| word(elf, runtime.checked_add(offset)?)?.try_into().ok();
            layout.runtime_interpreters = published(PUBLISHED_INTERPRETERS)?;
            layout.interpreter_next = published(PUBLISHED_NEXT)?;
            layout.interpreter_threads = published(PUBLISHED_THREADS)?;
        }
        let runtime_bytes = elf.symbols().find(|symbol| symbol.name_starts_with(b"_PyRuntime\0"))?.size();
        let collecting = PUBLISHED_COLLECTOR.iter().find(|it| it.0 == minor).and_then(|(_, state, flag)| {
            word(elf, runtime.checked_add(*state)?)?.checked_add(word(elf, runtime.checked_add(*flag)?)?)
        });
        let code_destructor = pointer(elf, type_fields.checked_add(TYPE_DESTRUCTOR)?)?;
        let evaluator = evaluator::parts(elf, address("_PyEval_EvalFrameDefault")?);
        let for_helper = || {
            let is_finalizing = address("Py_IsFinalizing").or_else(|| address("_Py_IsFinalizing"))?;
            let (state, main) = (address("PyGILState_GetThisThreadState")?, address("PyInterpreterState_Main")?);
            Some([state, is_finalizing, main, type_fields.checked_add(TYPE_DESTRUCTOR)?])
        };
        elf.code_range()?.contains(&code_destructor).then_some(Self {
            layout,
            runtime,
            runtime_bytes,
            collecting,
            code_type,
            code_destructor,
            for_helper: for_helper(),
            evaluator,
        })
    }

    /// Whether a native frame at this address is one that runs Python frames.
    pub fn evaluates_at(&self, address: u64) -> bool {
        self.evaluator.iter().any(|part| part.contains(&address))
    }
}

fn minor_version(elf: &Elf, address: impl Fn(&str) -> Option<u64>) -> Result<u8, Unsupported> {
    let Some(version) = address("Py_Version").and_then(|at| word(elf, at)) else {
        // That symbol came with 3.11. These functions came with 3.10 and 3.9.
        let known = [("PyIter_Send", 10), ("PyFrame_GetBack", 9)].into_iter().find(|(name, _)| address(name).is_some());
        return known.map(|(_, minor)| minor).ok_or(Unsupported::Old);
    };
    let [major, minor, _, release] = (version as u32).to_be_bytes();
    if major != 3 || !layouts().any(|layout| layout.minor == u16::from(minor)) {
        return Err(Unsupported::Version(major, minor));
    }
    if release >> 4 < RELEASE_CANDIDATE { Err(Unsupported::PreRelease(minor)) } else { Ok(minor) }
}

fn word(elf: &Elf, address: u64) -> Option<u64> {
    elf.bytes_at(address)?.first_chunk().copied().map(u64::from_le_bytes)
}

/// A pointer into the file itself. Some linkers leave it to a relocation, and store nothing in its place.
fn pointer(elf: &Elf, address: u64) -> Option<u64> {
    word(elf, address).filter(|stored| *stored != 0).or_else(|| {
        let relocations = object::pod::slice_from_all_bytes::<Rela64<LE>>(elf.section(".rela.dyn")?.1).ok()?;
        let relocation = relocations.iter().find(|relocation| relocation.r_offset.get(LE) == address)?;
        relocation.r_addend.get(LE).try_into().ok()
    })
}

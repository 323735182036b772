//! What one NCCL library says of itself: its version, where it lists its communicators, and their layout.

use std::{cell::OnceCell, sync::Arc};

use super::{code::Functions, dwarf, layout::Layout};
use crate::symbols::Elf;

/// The first release that lists its communicators, for its RAS subsystem.
const FIRST_WITH_LIST: u64 = 22_400;
/// The first release in which `seqNumber` counts without a profiler plugin. The other counters do not serve: `opCount`
/// counts launches, those of sends too, and `collOpCount` leaves out work on the ranks that need no proxy thread for
/// it. See <https://github.com/NVIDIA/nccl/blob/v2.30.7-1/src/plugin/profiler.cc#L503-L515>.
const FIRST_WITH_COUNTS: u64 = 22_600;
/// None of the functions that are decoded is nearly this long.
const MAX_FUNCTION_BYTES: u64 = 1 << 16;

/// The addresses of NCCL's variables, in the file.
#[derive(Clone, Copy, Debug)]
pub struct List {
    /// `ncclComms` points to an array of pointers, of which some are null.
    pub pointer: u64,
    /// `nNcclComms` is the length of that array.
    pub length: u64,
}

pub struct Library {
    elf: Arc<Elf>,
    version: Option<u64>,
    list: Option<List>,
    from_code: Option<Layout>,
    layout: OnceCell<Option<Layout>>,
}

impl Library {
    /// Reads the symbols and a few functions, and leaves the DWARF alone.
    pub fn open(elf: &Arc<Elf>) -> Self {
        let (mut functions, mut pointer, mut length) = (Functions::default(), None, None);
        for symbol in elf.symbols() {
            let start = symbol.address();
            let code = || elf.bytes_in(&(start..start.saturating_add(symbol.size().min(MAX_FUNCTION_BYTES))));
            match symbol.short_name() {
                b"ncclComms" => pointer = Some(start),
                b"nNcclComms" => length = Some(start),
                b"ncclGetVersion" => functions.version = code(),
                b"ncclCommUserRank" => functions.rank = code(),
                b"ncclCommCount" => functions.size = code(),
                b"_ZL16ncclCommsComparePKvS0_" => functions.compare = code(),
                b"_Z27ncclProfilerStartTaskEventsP14ncclKernelPlan" => functions.count = code(),
                _ => {}
            }
        }
        let list = pointer.zip(length).map(|(pointer, length)| List { pointer, length });
        let (version, from_code) = (functions.version(), functions.layout());
        Self { elf: elf.clone(), version, list, from_code, layout: OnceCell::new() }
    }

    /// Such as `NCCL 2.27.5`.
    pub fn name(&self) -> String {
        let name = |it| format!("NCCL {}.{}.{}", it / 10_000, it / 100 % 100, it % 100);
        self.version.map_or_else(|| "NCCL".into(), name)
    }

    /// Returns the list, or why there is none.
    pub fn list(&self) -> Result<List, String> {
        self.list.ok_or_else(|| match self.version {
            Some(..FIRST_WITH_LIST) => "it lists them only from 2.24".into(),
            _ => format!("{} lacks the symbol ncclComms, as a stripped library does", self.elf.path),
        })
    }

    /// The first call reads the DWARF.
    pub fn layout(&self) -> Option<Layout> {
        *self.layout.get_or_init(|| {
            let layout = dwarf::layout(|name| Some(self.elf.section(name)?.1)).or(self.from_code)?;
            Some(Layout { counts: layout.counts.filter(|_| self.version >= Some(FIRST_WITH_COUNTS)), ..layout })
        })
    }

    pub fn why_no_counts(&self) -> &'static str {
        match self.version {
            None => "its version could not be read, and only releases from 2.26 count them",
            Some(..FIRST_WITH_COUNTS) => "only releases from 2.26 count them alike on every rank",
            Some(_) => "its counters were not found where gputrace looks for them",
        }
    }
}

//! Recognises programs that copy their own text elsewhere, as some do to put it on huge pages.
//!
//! The copy contains the breakpoints of any probes. The kernel finds a probe by file and offset, so it does not
//! recognise those, and the first that is hit ends the process with SIGTRAP. Nothing can repair that in time, so such
//! text gets no probes at all. See `handle_swbp` in
//! <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use crate::{
    arch::{Decode, Native},
    symbols::{self, Elf},
};

/// The calls that move text are in one function or in a few beside each other.
const NEARBY_BYTES: u64 = 4096;
/// Bounds the time that a file takes. A program has some dozens of such calls.
const MAX_CALLS: usize = 1024;
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
const LINKAGE_TABLES: [&str; 3] = [".plt", ".plt.sec", ".plt.got"];

type ByAddress = BTreeMap<u64, Function>;

#[derive(Clone, Copy)]
enum Function {
    Mmap,
    Mprotect,
    Madvise,
    Mremap,
}

impl Function {
    fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"mmap" | b"mmap64" => Self::Mmap,
            b"mprotect" => Self::Mprotect,
            b"madvise" => Self::Madvise,
            b"mremap" => Self::Mremap,
            _ => return None,
        })
    }

    fn makes_executable(self, [_, _, protection, _]: [Option<u64>; 4]) -> bool {
        matches!(self, Self::Mmap | Self::Mprotect) && has(protection, libc::PROT_EXEC)
    }

    /// Whether the call asks for huge pages, or puts other memory in the place of what was there.
    fn replaces_memory(self, [_, _, advice, flags]: [Option<u64>; 4]) -> bool {
        match self {
            Self::Mmap => has(flags, libc::MAP_HUGETLB) || has(flags, libc::MAP_FIXED | libc::MAP_ANONYMOUS),
            Self::Madvise => advice == Some(libc::MADV_HUGEPAGE as u64),
            Self::Mremap => has(flags, libc::MREMAP_FIXED),
            Self::Mprotect => false,
        }
    }
}

fn has(argument: Option<u64>, bits: i32) -> bool {
    argument.is_some_and(|value| value & bits as u64 == bits as u64)
}

/// Whether a file may move its own text. Only a program is searched: libraries that compile code make similar calls.
pub(crate) fn moves_itself(elf: &Elf, is_program: bool) -> bool {
    // BOLT adds code that makes system calls of its own, and records its command line.
    let is_hugified =
        elf.section(".note.bolt_info").is_some_and(|(_, note)| memchr::memmem::find(note, b"-hugify").is_some());
    is_hugified || (is_program && calls_remap_text(elf))
}

/// Whether a file makes memory executable right beside a call that replaces memory.
pub(crate) fn calls_remap_text(elf: &Elf) -> bool {
    let slots = elf.bound_slots().filter_map(|(slot, name)| Some((slot, Function::named(name)?))).collect();
    let direct = possible_direct_calls(elf, &slots);
    let (mut executable, mut replacing) = (Vec::new(), BTreeSet::new());
    for caller in possible_callers(elf, &slots, &direct) {
        let constants = Native::constants(elf.bytes_in(&caller), caller.start);
        for ((at, slot), arguments) in constants.call_sites.into_iter().zip(constants.calls) {
            let Some(function) = slot.map_or(direct.get(&at), |slot| slots.get(&slot)) else { continue };
            executable.extend(function.makes_executable(arguments).then_some(at));
            replacing.extend(function.replaces_memory(arguments).then_some(at));
        }
    }
    elf.release_pages();
    let nearby = |at: u64| at.saturating_sub(NEARBY_BYTES)..=at.saturating_add(NEARBY_BYTES);
    executable.into_iter().any(|at| replacing.range(nearby(at)).next().is_some())
}

/// The functions that may have one of the `direct` calls, or read one of the GOT's `slots`.
fn possible_callers(elf: &Elf, slots: &ByAddress, direct: &ByAddress) -> Vec<Range<u64>> {
    let slots: Vec<_> = slots.keys().copied().collect();
    let code = elf.code().filter(|_| !slots.is_empty());
    let reads = code.flat_map(|(address, code)| Native::slot_reads(code, address, &slots));
    let places: BTreeSet<_> = direct.keys().copied().chain(reads).take(MAX_CALLS).collect();
    let callers = places.into_iter().filter_map(|at| symbols::function_at(elf, at));
    let mut callers: Vec<_> = callers.filter(|it| it.end - it.start <= MAX_FUNCTION_BYTES).collect();
    callers.dedup();
    callers
}

/// The addresses that may hold a call to one of the functions, or to its PLT stub.
fn possible_direct_calls(elf: &Elf, slots: &ByAddress) -> ByAddress {
    let mut targets: Vec<(Range<u64>, Function)> = Vec::new();
    for (address, table) in LINKAGE_TABLES.iter().filter_map(|name| elf.section(name)) {
        let stubs = Native::through_slots(table, address);
        targets.extend(stubs.filter_map(|(at, slot)| Some((Native::stub_entries(at), *slots.get(&slot)?))));
    }
    // A static program has the functions themselves.
    if elf.segment_address(object::elf::PT_INTERP).is_none() {
        let own = elf.symbols().filter(|symbol| symbol.is_function() && symbol.name_starts_with(b"m"));
        let named = own.filter_map(|symbol| Some((symbol.address(), Function::named(symbol.short_name())?)));
        targets.extend(named.map(|(address, function)| (address..address.saturating_add(1), function)));
    }
    targets.sort_by_key(|(range, _)| range.start);
    targets.dedup_by(|(later, _), (earlier, _)| later.start < earlier.end);
    let ranges: Vec<_> = targets.iter().map(|(range, _)| range.clone()).collect();
    let mut calls = ByAddress::new();
    for (address, code) in elf.code().filter(|_| !ranges.is_empty()) {
        Native::possible_branches(code, address, &ranges, |at, index| _ = calls.insert(at, targets[index].1));
    }
    calls
}

//! Recognises programs that copy their own text elsewhere, as some do to put it on huge pages.
//!
//! The copy contains the breakpoints of any probes. The kernel finds a probe by file and offset, so it does not
//! recognise those, and the first that is hit ends the process with SIGTRAP. Nothing can repair that in time, so such
//! text gets no probes at all. See `handle_swbp` in
//! <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.

use std::ops::Range;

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
    let (mut executable, mut replacing) = (Vec::new(), Vec::new());
    for (at, function) in possible_calls(elf).into_iter().take(MAX_CALLS) {
        let Some(caller) = symbols::function_at(elf, at).filter(|it| it.end - it.start <= MAX_FUNCTION_BYTES) else {
            continue;
        };
        let Some(arguments) = Native::constants(elf.bytes_in(&caller), caller.start).of_call_at(at) else { continue };
        executable.extend(function.makes_executable(arguments).then_some(at));
        replacing.extend(function.replaces_memory(arguments).then_some(at));
    }
    elf.release_pages();
    executable.iter().any(|one| replacing.iter().any(|other| one.abs_diff(*other) <= NEARBY_BYTES))
}

/// The addresses that may hold a call to one of the functions: directly, through its PLT stub, or through its GOT slot.
fn possible_calls(elf: &Elf) -> Vec<(u64, Function)> {
    let slots: Vec<_> = elf.bound_slots().filter_map(|(slot, name)| Some((slot, Function::named(name)?))).collect();
    let in_slot = |wanted: u64| slots.iter().find(|(slot, _)| *slot == wanted).map(|(_, function)| *function);
    let mut targets: Vec<(Range<u64>, Function)> = Vec::new();
    for (address, table) in LINKAGE_TABLES.iter().filter_map(|name| elf.section(name)) {
        let stubs = Native::through_slots(table, address);
        targets.extend(stubs.filter_map(|(at, slot)| Some((Native::stub_entries(at), in_slot(slot)?))));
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
    let mut calls = Vec::new();
    for (address, code) in elf.code().filter(|_| !slots.is_empty() || !ranges.is_empty()) {
        Native::possible_branches(code, address, &ranges, |at, index| calls.push((at, targets[index].1)));
        calls.extend(Native::through_slots(code, address).filter_map(|(at, slot)| Some((at, in_slot(slot)?))));
    }
    calls
}

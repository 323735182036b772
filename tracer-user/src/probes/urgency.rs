//! Decides in which order perf links are closed, so that a target stops paying long before the last one is gone.
//!
//! A probe's breakpoint stays until its link is closed, and the kernel closes about ten a second. But nearly all calls
//! are to a few functions. The tables are shared with the holder, which thus knows the order even after `kill -9`.

use std::{
    cmp::Reverse,
    io,
    os::fd::RawFd,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use gputrace_ebpf::control::Cookie;

use crate::{sys::memory, target::Pid};

/// Links with higher descriptors than this are closed last. It is the kernel's default limit.
const DESCRIPTORS: usize = 1 << 20;
/// A process and a function share a counter with any pair that has the same hash, which only upsets the order.
const COUNTER_BITS: u32 = 16;
const ON_RETURN: u64 = 1;
const FREQUENT: u64 = 2;
/// The entry of a descriptor that is no link, and must outlast them all.
const SHARED: u64 = u64::MAX;

struct Tables {
    /// By descriptor, a probe's PID, its row of the API table, and its flags, in 32, 16 and 16 bits.
    probes: &'static [AtomicU64],
    calls: &'static [AtomicU64],
}

static TABLES: OnceLock<Tables> = OnceLock::new();

/// Makes the tables. Without them, links are closed in any order.
pub(super) fn share() -> io::Result<()> {
    let (probes, calls) = (memory::share_with_children(DESCRIPTORS)?, memory::share_with_children(1 << COUNTER_BITS)?);
    TABLES.get_or_init(|| Tables { probes, calls });
    Ok(())
}

fn function(pid: Pid, row: u16) -> u64 {
    u64::from(pid.0) << 16 | u64::from(row)
}

fn counter(function: u64) -> Option<&'static AtomicU64> {
    TABLES.get()?.calls.get((function.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - COUNTER_BITS)) as usize)
}

fn entry(link: RawFd) -> Option<&'static AtomicU64> {
    TABLES.get()?.probes.get(usize::try_from(link).ok()?)
}

pub(super) fn note_link(link: RawFd, pid: Pid, cookie: Cookie, on_return: bool) {
    let flags = if on_return { ON_RETURN } else { 0 } | if cookie.has(Cookie::FREQUENT) { FREQUENT } else { 0 };
    entry(link).inspect(|entry| entry.store(function(pid, cookie.row()) << 16 | flags, Relaxed));
}

/// Notes whether a descriptor is one that links share.
pub(super) fn note_shared(fd: RawFd, is_shared: bool) {
    entry(fd).inspect(|entry| entry.store(if is_shared { SHARED } else { 0 }, Relaxed));
}

pub(super) fn is_shared(fd: RawFd) -> bool {
    entry(fd).is_some_and(|entry| entry.load(Relaxed) == SHARED)
}

/// Counts a call. Only one thread counts those of a process, so this needs no locked instruction.
pub(crate) fn note_call(pid: Pid, row: u16) {
    counter(function(pid, row)).inspect(|calls| calls.store(calls.load(Relaxed) + 1, Relaxed));
}

/// The links that sort first are closed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Urgency {
    /// Nobody pays for the probes of a process that has exited.
    pub is_gone: bool,
    calls: Reverse<u64>,
    is_rare: bool,
    /// This keeps a function's probes together, since its breakpoint goes only with the last of them.
    function: u64,
    /// An entry without its return would look abandoned, so the entry probe goes first.
    on_return: bool,
}

impl Urgency {
    pub fn of(link: RawFd) -> Self {
        let entry = entry(link).map_or(0, |entry| entry.load(Relaxed));
        let function = entry >> 16;
        Self {
            is_gone: entry == 0 || Pid((entry >> 32) as u32).is_gone(),
            calls: Reverse(counter(function).map_or(0, |calls| calls.load(Relaxed))),
            is_rare: entry & FREQUENT == 0,
            function,
            on_return: entry & ON_RETURN != 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_functions_go_first_and_ended_processes_last() {
        share().unwrap();
        let (own, ended) = (Pid(std::process::id()), Pid(i32::MAX as u32));
        // Each is a process, a row, its flags, whether it is on the return, and the calls to count.
        let in_order = [
            (own, 9, 0, false, 30),
            (own, 9, 0, true, 0),
            (own, 3, Cookie::FREQUENT, false, 20),
            (own, 3, Cookie::FREQUENT, true, 0),
            (own, 8, Cookie::FREQUENT, false, 0),
            (own, 1, 0, false, 0),
            (ended, 9, Cookie::FREQUENT, false, 99),
        ];
        let links: Vec<RawFd> = (900_000..900_007).rev().collect();
        for (link, (pid, row, flags, on_return, calls)) in links.iter().zip(in_order) {
            note_link(*link, pid, Cookie::call(0, row, flags), on_return);
            (0..calls).for_each(|_| note_call(pid, row));
        }
        assert!(links.is_sorted_by(|one, next| Urgency::of(*one) < Urgency::of(*next)));
    }
}

//! Follows the dynamic loader through `_dl_debug_state`, the empty function that it calls for debuggers.
//!
//! The list of libraries is read here, in order with the calls, because a library can be gone again before user space
//! has looked at `/proc`.

use aya_ebpf::{bindings::BPF_ANY, programs::ProbeContext};
use aya_log_ebpf::debug;
use gputrace_ebpf::{
    record::{Library, Notice, kind},
    unwind::{mix, space_key},
};

use crate::{
    arch::Probed,
    cookie, kernel,
    maps::{self, SENT, config},
    once::once,
    output,
    repeat::bounded,
};

/// The most entries of the loader's list that are read, and how many make one batch of the loop over them.
const MAX_LIBRARIES: u64 = 8192;
const BATCH: u64 = 128;
/// These stand in place of the next entry's address.
const LIST_END: u64 = 0;
const LIST_BROKEN: u64 = 1;

// From <link.h>.
const R_DEBUG_MAP: u64 = 8;
const R_DEBUG_STATE: u64 = 24;
const RT_ADD: u32 = 1;
const RT_DELETE: u32 = 2;

#[inline(always)]
pub fn changed(context: &ProbeContext) {
    let Some(cookie) = cookie::of(context) else { return };
    let process = cookie.process();
    let mut flags = 0;
    if cookie.to_r_debug() != 0 {
        let r_debug = kernel::registers(context).pc().wrapping_add_signed(cookie.to_r_debug());
        let state = kernel::read_user(r_debug + R_DEBUG_STATE).unwrap_or(0);
        debug!(context, "the loader of process number {} is in state {}", process, state);
        match state {
            RT_ADD => return,
            RT_DELETE => return maps::next_generation(process),
            _ => {}
        }
        let space = space_key(config!(seed), process, maps::generation(process));
        let mut next = kernel::read_user(r_debug + R_DEBUG_MAP).unwrap_or(LIST_BROKEN);
        bounded(MAX_LIBRARIES / BATCH, |_| {
            next = send_libraries(process.into(), space, next);
            next > LIST_BROKEN
        });
        if next == LIST_END {
            flags = Notice::WHOLE_LIST;
        }
    }
    output::notify(output::header(kind::LOADER_DONE, flags, process));
}

once!(fn send_libraries(process: u64, space: u64, next: u64) -> u64 = send_batch);
once!(fn send_library(process: u64, space: u64, entry: u64) -> u64 = send_if_new);

#[inline(always)]
fn send_batch(process: u64, space: u64, mut next: u64) -> u64 {
    bounded(BATCH, |_| {
        next = send_library(process, space, next);
        next > LIST_BROKEN
    });
    next
}

/// Returns the address of the next entry.
#[inline(always)]
fn send_if_new(process: u64, space: u64, entry: u64) -> u64 {
    // The start of `struct link_map`.
    let Some([bias, path, dynamic, next]) = kernel::read_user::<[u64; 4]>(entry) else { return LIST_BROKEN };
    let id = mix(!space, dynamic);
    if SENT.get_ptr(id).is_none() {
        let sent = output::build(|library: &mut Library| {
            library.header = output::header(kind::LIBRARY, 0, process as u16);
            (library.bias, library.dynamic) = (bias, dynamic);
            if kernel::read_user_string(&mut library.path, path) <= 0 {
                library.path[0] = 0;
            }
            true
        });
        if sent.is_none() {
            return LIST_BROKEN;
        }
        let _ = SENT.insert(id, 1, BPF_ANY.into());
    }
    next
}

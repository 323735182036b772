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
    kernel::{self, Loop},
    maps::{self, SENT, config},
    output,
};

/// The most entries of the loader's list that are read.
const MAX_LIBRARIES: u32 = 8192;

// From <link.h>.
const R_DEBUG_MAP: u64 = 8;
const R_DEBUG_STATE: u64 = 24;
const RT_ADD: u32 = 1;
const RT_DELETE: u32 = 2;

#[inline(always)]
pub fn changed(context: &ProbeContext) {
    let cookie = kernel::cookie(context);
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
        let mut list = List { process, space, next: kernel::read_user(r_debug + R_DEBUG_MAP).unwrap_or(1) };
        list.run(MAX_LIBRARIES);
        if list.next == 0 {
            flags = Notice::WHOLE_LIST;
        }
    }
    output::notify(output::header(kind::LOADER_DONE, flags, process));
}

struct List {
    process: u16,
    space: u64,
    next: u64,
}

impl Loop for List {
    #[inline(always)]
    fn round(&mut self, _index: u32) -> bool {
        // The start of `struct link_map`.
        let Some([bias, path, dynamic, next]) = kernel::read_user::<[u64; 4]>(self.next) else { return false };
        let id = mix(!self.space, dynamic);
        if SENT.get_ptr(id).is_none() {
            let sent = output::build(|library: &mut Library| {
                library.header = output::header(kind::LIBRARY, 0, self.process);
                (library.bias, library.dynamic) = (bias, dynamic);
                if kernel::read_user_string(&mut library.path, path) <= 0 {
                    library.path[0] = 0;
                }
                true
            });
            if sent.is_none() {
                return false;
            }
            let _ = SENT.insert(id, 1, BPF_ANY.into());
        }
        self.next = next;
        next != 0
    }
}

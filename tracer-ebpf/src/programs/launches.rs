//! Tells a kernel's first launch from its later ones, so that one without a name can be given a stack.

use aya_ebpf::{macros::map, maps::Array};
use gputrace_ebpf::{
    control::Cookie,
    plan::{Plan, REGISTER_WORDS},
    unwind::{mix, space_key},
};

use crate::{
    kernel,
    maps::{self, config},
};

const BUCKETS: u32 = 1 << 14;

/// The kernels that have been launched. A bucket has two keys, the newer first. A kernel that was evicted only records
/// its stack again.
#[map]
static LAUNCHED: Array<[u64; 2]> = Array::with_max_entries(BUCKETS, 0);

/// Whether this is the first launch of its kernel. The handle is the plan's first fetch, and one of the first two
/// arguments.
#[inline(always)]
pub fn is_first(cookie: Cookie, plan: &Plan, words: &[u64; REGISTER_WORDS]) -> bool {
    // Both are read first: older verifiers refuse a read through a choice of two pointers into the context.
    let [first, second] = [kernel::opaque(words[0]), kernel::opaque(words[1])];
    let handle = if plan.fetches[0].word == 0 { first } else { second };
    let key = mix(space_key(config!(seed), cookie.process(), maps::generation(cookie.process())), handle);
    let Some(bucket) = LAUNCHED.get_ptr_mut((key >> 32) as u32 % BUCKETS) else { return false };
    // SAFETY: a map value. Threads that race on it at worst both record a stack.
    let bucket = unsafe { &mut *bucket };
    if bucket[0] == key || bucket[1] == key {
        return false;
    }
    *bucket = [key, bucket[0]];
    true
}

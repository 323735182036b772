//! Counts every trap of each thread for `--max-overhead`, also those that leave no record, and says which work has been
//! switched off.
//!
//! Without the option the verifier removes all of this.

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, HashMap},
};
use gputrace_ebpf::{control::Cookie, meter::Spent};

use crate::{
    cookie, kernel,
    maps::{MAX_THREADS, ON_DEMAND, config},
    once::once,
};

#[map]
static SPENT: HashMap<u32, Spent> = HashMap::with_max_entries(MAX_THREADS, ON_DEMAND);
/// The families of calls that are no longer recorded, and perhaps `STACKS`.
#[map]
static SHED: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
fn is_on() -> bool {
    config!(metered) != 0
}

#[inline(always)]
pub fn is_shed(bits: u64) -> bool {
    is_on() && SHED.get(0).is_some_and(|shed| shed & bits != 0)
}

/// Counts the trap of a probe on a function's entry.
#[inline(always)]
pub fn entry(context: &impl EbpfContext) {
    if is_on() {
        count_trap(1, cookie::of(context).is_some_and(|cookie| cookie.has(Cookie::STEPPED)).into(), 0);
    }
}

/// Counts the trap of a probe on an instruction that the kernel single-steps, such as a `ret`.
#[inline(always)]
pub fn stepped() {
    if is_on() {
        count_trap(1, 1, 0);
    }
}

#[inline(always)]
pub fn returned() {
    if is_on() {
        count_trap(0, 0, 1);
    }
}

/// Counts the time that `walk` takes.
#[inline(always)]
pub fn walk<T>(walk: impl FnOnce() -> T) -> T {
    let began = if is_on() { kernel::now() } else { 0 };
    let result = walk();
    if is_on()
        && let Some(spent) = spent()
    {
        spent.walk_ns += kernel::now() - began;
    }
    result
}

#[inline(always)]
pub fn forget_thread(id: u32) {
    if is_on() {
        let _ = SPENT.remove(id);
    }
}

once!(fn count_trap(entries: u64, steps: u64, returns: u64) = add);

#[inline(always)]
fn add(entries: u64, steps: u64, returns: u64) {
    if let Some(spent) = spent() {
        spent.entries += entries;
        spent.steps += steps;
        spent.returns += returns;
    }
}

#[inline(always)]
fn spent() -> Option<&'static mut Spent> {
    static NOTHING: Spent = Spent { entries: 0, steps: 0, returns: 0, walk_ns: 0 };
    let id = kernel::thread_id();
    let spent = SPENT.get_ptr_mut(id).or_else(|| {
        #[expect(clippy::needless_borrows_for_generic_args, reason = "by value, it would be copied onto the stack")]
        SPENT.insert(id, &NOTHING, BPF_NOEXIST.into()).ok()?;
        SPENT.get_ptr_mut(id)
    });
    // SAFETY: only a thread's own probes write or remove its entry, and they do not interrupt each other.
    spent.map(|spent| unsafe { &mut *spent })
}

//! Sends records, and counts the ones that find no room.

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated::bpf_ringbuf_output,
};
use gputrace_ebpf::{
    control::{Counter, LostCalls, LostKey},
    plan::{Plan, SLOTS, slot},
    record::{Call, Header, Kin, Notice, OpenCall, kind},
};

use crate::{
    kernel::{self, atomic_add},
    maps::{self, COUNTERS, EVENTS, LOST, NEXT_WAKE_CHECK, PLANS, config},
    once::once,
};

/// A wake-up costs the target an interrupt, so calls ask for one at most this often.
const WAKE_CHECK_NS: u64 = 250_000;

pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;
pub const URGENTLY: u64 = BPF_RB_FORCE_WAKEUP as u64;

#[inline(always)]
pub fn fill() -> u64 {
    EVENTS.query(BPF_RB_AVAIL_DATA.into())
}

/// Sends the first `length` bytes of a record.
#[inline(always)]
pub fn send<T: bytemuck::Pod>(record: &T, length: usize, wake: u64) -> bool {
    let length = kernel::opaque(length as u64);
    // SAFETY: the length is within the record, which the helper only reads.
    length <= size_of::<T>() as u64
        && unsafe {
            bpf_ringbuf_output(
                (&raw const EVENTS).cast_mut().cast(),
                (&raw const *record).cast_mut().cast(),
                length,
                wake,
            )
        } == 0
}

/// Builds a record in place, and sends it if `write` returns true. Returns `None` if there was no room.
#[inline(always)]
pub fn build<T: bytemuck::Pod>(write: impl FnOnce(&mut T) -> bool) -> Option<bool> {
    let mut entry = EVENTS.reserve::<T>(0)?;
    // SAFETY: the reservation holds bytes of earlier records, and any bytes are a valid `T`.
    let keep = write(unsafe { entry.assume_init_mut() });
    if keep {
        entry.submit(QUIETLY);
    } else {
        entry.discard(QUIETLY);
    }
    Some(keep)
}

#[inline(always)]
pub fn send_call(call: &Call, plan: &Plan) {
    let length = Call::FIXED_BYTES + 8 * usize::from(plan.slot_count).min(SLOTS);
    if !send(call, length, wake_for(call.end_ns)) {
        lose_call(call, plan);
    }
}

#[inline(always)]
pub fn send_pair(pair: &mut [OpenCall; 2], plan: &Plan) {
    pair[0].record.header.kind = kind::CALL_PAIR;
    if !send(pair, size_of::<OpenCall>() + Call::FIXED_BYTES, wake_for(pair[0].record.end_ns)) {
        lose_call(&pair[0].record, plan);
        if let Some(plan) = PLANS.get(pair[1].record.row.into()) {
            lose_call(&pair[1].record, plan);
        }
    }
}

#[inline(always)]
pub fn wake_for(now: u64) -> u64 {
    let Some(next_check) = NEXT_WAKE_CHECK.get_ptr_mut(0) else { return QUIETLY };
    // SAFETY: a map value. Threads that race on it at worst both wake the reader.
    let next_check = unsafe { &mut *next_check };
    if now < *next_check {
        return QUIETLY;
    }
    *next_check = now + WAKE_CHECK_NS;
    if fill() > config!(wake_fill) { URGENTLY } else { QUIETLY }
}

once!(fn lose_call(call: &Call, plan: &Plan) = add_to_lost);

#[inline(always)]
fn add_to_lost(call: &Call, plan: &Plan) {
    let key = LostKey { process: call.header.process, row: call.row, nested: call.has(Call::NESTED).into() };
    let Some(lost) = count_lost(&key) else { return };
    let factor = |slot: u8| if plan.slots & 1 << slot == 0 { Some(1) } else { call.value(slot) };
    // SAFETY: fields of a map value.
    unsafe {
        if call.has(Call::RETURNED) {
            atomic_add(&raw mut (*lost).returned, 1);
            atomic_add(&raw mut (*lost).errors, (call.status != 0).into());
            atomic_add(&raw mut (*lost).total_ns, call.end_ns - call.start_ns);
        }
        if let (1.., Some(width), Some(height), Some(depth)) =
            (plan.unit_bytes, factor(slot::WIDTH), factor(slot::HEIGHT), factor(slot::DEPTH))
        {
            atomic_add(&raw mut (*lost).sized, 1);
            let units = width.wrapping_mul(height).wrapping_mul(depth);
            atomic_add(&raw mut (*lost).bytes, units.wrapping_mul(plan.unit_bytes.into()));
        }
    }
}

/// Counts one lost call, and returns its row of totals.
#[inline(always)]
pub fn count_lost(key: &LostKey) -> Option<*mut LostCalls> {
    static NONE_YET: LostCalls =
        LostCalls { count: 0, returned: 0, errors: 0, total_ns: 0, sized: 0, bytes: 0, last_ns: 0 };
    let lost = LOST.get_ptr_mut(key).or_else(|| {
        // Fails if another thread got there first, which serves as well.
        #[expect(clippy::needless_borrows_for_generic_args, reason = "by value, it would be copied onto the stack")]
        let _ = LOST.insert(key, &NONE_YET, BPF_NOEXIST.into());
        LOST.get_ptr_mut(key)
    });
    match lost {
        // SAFETY: fields of a map value.
        Some(lost) => unsafe {
            (*lost).last_ns = kernel::now();
            atomic_add(&raw mut (*lost).count, 1);
        },
        None => count(Counter::UnattributedCalls),
    }
    lost
}

#[inline(always)]
pub fn count(counter: Counter) {
    if let Some(value) = COUNTERS.get_ptr_mut(counter as u32) {
        // SAFETY: a map value.
        unsafe { atomic_add(value, 1) };
    }
}

#[inline(always)]
pub fn header(kind: u8, flags: u8, process: u16) -> Header {
    Header { kind, flags, process, thread: kernel::thread_id() }
}

/// Tells user space at once of a change that it must act on.
#[inline(always)]
pub fn notify(header: Header) {
    let notice = Notice { header, time_ns: kernel::now(), generation: maps::generation(header.process), padding: 0 };
    if !send(&notice, size_of::<Notice>(), URGENTLY) {
        count(Counter::Notices);
    }
}

/// As [`notify`], for a fork, an exec or an exit. `path` is a string of the kernel's, or 0.
#[inline(always)]
pub fn notify_lifecycle(header: Header, pid: u32, parent: u32, path: u64) {
    let Some(mut entry) = EVENTS.reserve::<Kin>(0) else { return count(Counter::Notices) };
    // SAFETY: as in `build`.
    let kin = unsafe { entry.assume_init_mut() };
    (kin.header, kin.time_ns, kin.generation) = (header, kernel::now(), maps::generation(header.process));
    (kin.pid, kin.parent) = (pid, parent);
    kernel::read_kernel_string(&mut kin.path, path);
    entry.submit(URGENTLY);
}

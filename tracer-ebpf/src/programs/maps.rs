//! The maps and globals that several programs share.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::map,
    maps::{Array, HashMap, ProgramArray, RingBuf},
};
use gputrace_ebpf::{
    control::{self, Config, Counter, Gate, LostCalls, LostKey, MAX_PROCESSES, Newborn, ProcessControl},
    plan::{MAX_ROWS, Plan},
    unwind::{MAX_SENT, RULE_BUCKETS, RuleBucket},
};

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// A field of [`CONFIG`], as the loader has set it.
macro_rules! config {
    ($($field:ident).+) => {
        // SAFETY: a read of a static. It is volatile so that the compiler does not use the zero it was built with.
        unsafe { (&raw const $crate::maps::CONFIG.$($field).+).read_volatile() }
    };
}
pub(crate) use config;

/// The flags of a hash table that takes memory only as it fills. Before Linux 6.1 a tracing program could deadlock in the
/// allocator, and loading one with such a table tainted the kernel with a warning. See `check_map_prog_compatibility` in
/// <https://github.com/gregkh/linux/blob/v5.10.200/kernel/bpf/verifier.c>.
pub const ON_DEMAND: u32 = if cfg!(feature = "legacy") { 0 } else { BPF_F_NO_PREALLOC };
/// The size of the tables that have an entry for each thread.
pub const MAX_THREADS: u32 = if cfg!(feature = "legacy") { control::MAX_LEGACY_THREADS } else { control::MAX_THREADS };

/// The ring buffer. User space sets its size.
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);
/// When the ring buffer's fill is next looked at.
#[map]
pub static NEXT_WAKE_CHECK: Array<u64> = Array::with_max_entries(1, 0);
#[map]
pub static PLANS: Array<Plan> = Array::with_max_entries(MAX_ROWS, 0);
#[map]
pub static PROCESSES: Array<ProcessControl> = Array::with_max_entries(MAX_PROCESSES, 0);
#[map]
pub static GATES: Array<Gate> = Array::with_max_entries(MAX_PROCESSES, 0);

#[map]
pub static GENERATIONS: Array<u64> = Array::with_max_entries(MAX_PROCESSES, 0);
/// The `realloc` calls of each process that have begun and have not been recorded.
#[map]
static MOVING: Array<u64> = Array::with_max_entries(MAX_PROCESSES, 0);
/// Maps a PID in the tracer's namespace to the process's number in this run.
#[map]
pub static PIDS: HashMap<u32, u32> = HashMap::with_max_entries(2 * MAX_PROCESSES, 0);
/// The forked children that user space has not dealt with yet, by the same PIDs.
#[map]
pub static NEWBORN: HashMap<u32, Newborn> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// Each process's PID in the initial namespace, once it has made a call. NVML goes by these.
#[map]
static HOST_PIDS: Array<u32> = Array::with_max_entries(MAX_PROCESSES, 0);
#[map]
pub static RULES: Array<RuleBucket> = Array::with_max_entries(RULE_BUCKETS, 0);
#[map]
pub static SENT: HashMap<u64, u8> = HashMap::with_max_entries(MAX_SENT, ON_DEMAND);
#[map]
pub static LOST: HashMap<LostKey, LostCalls> = HashMap::with_max_entries(8192, 0);
#[map]
pub static COUNTERS: Array<u64> = Array::with_max_entries(Counter::COUNT, 0);
#[map]
pub static NO_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[inline(always)]
pub fn note_host_pid(process: u16) {
    let _ = HOST_PIDS.set(process.into(), crate::kernel::process_id(), 0);
}

#[inline(always)]
pub fn generation(process: u16) -> u32 {
    GENERATIONS.get(process.into()).map_or(0, |generation| *generation as u32)
}

#[inline(always)]
pub fn count_moving(plan: &Plan, process: u16, change: i64) {
    if plan.flags & Plan::MOVES != 0
        && let Some(count) = MOVING.get_ptr_mut(process.into())
    {
        // SAFETY: a map value.
        unsafe { crate::kernel::atomic_add(count, change as u64) };
    }
}

/// Starts a new generation of a process, which invalidates all its unwind rules and stack ids.
#[inline(always)]
pub fn next_generation(process: u16) {
    if let Some(generation) = GENERATIONS.get_ptr_mut(process.into()) {
        // SAFETY: a map value.
        unsafe { crate::kernel::atomic_add(generation, 1) };
    }
}

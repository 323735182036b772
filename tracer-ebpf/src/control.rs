//! Settings that user space gives the programs, and the counters it reads back.

use bytemuck::{Pod, Zeroable};

/// The most processes that one run can trace.
pub const MAX_PROCESSES: u32 = 4096;
/// Stands in place of a process's number, for a descendant of a traced process that has no probes.
pub const UNPROBED: u16 = u16::MAX;
/// The most live threads that can have made a traced call.
pub const MAX_THREADS: u32 = 32768;
/// The same for the legacy programs, whose tables take all their memory at the start.
pub const MAX_LEGACY_THREADS: u32 = 4096;
/// The number of slots for threads. A thread's state is in an array indexed by its id modulo this. On a collision it
/// goes to a hash table, which costs a call into the kernel to search.
pub const SEATS: u32 = 256;
/// The most address ranges of CUDA code that are kept per process.
pub const MAX_CODE_RANGES: usize = 8;

/// Constants fixed at load time.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    /// Keys the stack hash, so that no target can arrange a collision.
    pub seed: u64,
    /// Bytes waiting in the ring buffer above which the reader is woken.
    pub wake_fill: u64,
    /// Bytes waiting in the ring buffer above which no more stack is copied.
    pub copy_fill: u64,
    /// The inode number of the tracer's PID namespace.
    pub pid_namespace: u64,
    /// Smaller host copies are not recorded.
    pub min_copy_bytes: u64,
    /// Nonzero if traps are counted, for `--max-overhead`.
    pub metered: u64,
    /// The table's rows for `mmap`, `munmap` and `mremap`.
    pub map_rows: [u16; 3],
    /// Nonzero if new mappings record their stack.
    pub map_stacks: u16,
    pub kernel: KernelLayout,
    pub scheduler: crate::regions::SchedulerLayout,
    /// The table's row under which lost calls of `--region` functions are counted.
    pub edge_row: u64,
    /// The number of buckets in the rule table, less one.
    pub rule_mask: u64,
}

/// Byte offsets in the running kernel's structs, from its BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct KernelLayout {
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_mm: u32,
    pub task_utask: u32,
    pub binprm_interp: u32,
    pub task_signal: u32,
    pub signal_live: u32,
    pub signal_flags: u32,
    pub signal_exec_task: u32,
    pub signal_exit_code: u32,
    pub mm_auxv: u32,
    pub task_thread_pointer: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_ns: u32,
    pub pid_namespace_inum: u32,
    pub utask_returns: u32,
    pub return_next: u32,
    pub return_sp: u32,
    pub return_address: u32,
    pub mm_slots: u32,
    pub slots_address: u32,
    pub legacy: LegacyLayout,
}

/// What the legacy programs need of the kernel, to do without the helpers that came after Linux 5.10.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct LegacyLayout {
    /// These five lead from a task that has hit a probe to the cookie in that probe's perf event.
    pub utask_dispatch: u32,
    pub dispatch_probe: u32,
    pub probe_event: u32,
    pub event_list: u32,
    pub list_cookie: i32,
    /// Where the struct at `utask_dispatch` has the address of the probe, which for a return probe is the entry's.
    pub dispatch_address: u32,
    /// These lead to the user registers at the top of a task's kernel stack. They are 0 if the kernel lacks one.
    pub task_stack: u32,
    pub task_stack_area: u32,
    pub area_pages: u32,
    pub page_bytes: u32,
    pub registers_bytes: u32,
    /// Nonzero if the kernel has `bpf_task_pt_regs`, which finds those registers instead.
    pub has_registers_helper: u32,
    /// Nonzero if the kernel may give a program a per-CPU stack.
    pub has_private_stacks: u32,
    /// Nonzero if tracing programs can allocate memory safely, which the other programs do.
    pub has_allocator: u32,
    /// Nonzero if a return probe on a perf link acts in its own process alone, as from Linux 6.13.
    pub filters_returns: u32,
    pub padding: u32,
}

/// What the programs know about one traced process.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct ProcessControl {
    /// Nonzero once every probe is in place. Until then an allocation could be seen and its free missed.
    pub live: u64,
    /// Where CUDA's own code lies. Without return probes, this is how a nested call is recognised.
    pub cuda_code: [[u64; 2]; MAX_CODE_RANGES],
}

/// What changes for a process while its probes stay. All zeros is the state of exact tracing.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Gate {
    /// A probe whose cookie has any of these bits records nothing.
    pub closed: u64,
    /// These bits of a cookie are ignored.
    pub masked: u64,
    /// When the probes on frequent calls were last removed. An earlier call of theirs is never seen to return.
    pub detached_ns: u64,
    /// How many calls have found the gate closed. Threads that race on it can lose a count.
    pub refused: u64,
    /// With `--preload`, the distance from a thread's pointer to the byte that says it is inside the allocator, or 0.
    pub heap_flag: i64,
}

/// A forked child. It is kept from its fork until it exits, or until user space has probed or dismissed it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Newborn {
    /// Its `task_struct`.
    pub task: u64,
    pub born_ns: u64,
    /// Nonzero once it has started a thread.
    pub threaded: u64,
}

/// The value a probe carries: which process and table row it belongs to.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Cookie(pub u64);

impl Cookie {
    /// No return probe accompanies this entry probe.
    pub const ENTRY_ONLY: u64 = 1 << 32;
    /// The kernel single-steps the probed instruction.
    pub const STEPPED: u64 = 1 << 33;
    /// Outermost calls record their stack.
    pub const STACK: u64 = 1 << 34;
    /// Calls record their return address.
    pub const CALLER: u64 = 1 << 35;
    /// Ordinary probes on its `ret` instructions stand in for a return probe.
    pub const BY_EXITS: u64 = 1 << 36;
    /// Outermost calls record how much of their time was off the CPU.
    pub const WAITS: u64 = 1 << 48;
    /// The first outermost launch of each kernel records its stack.
    pub const FIRST_STACK: u64 = 1 << 44;
    /// A thread that runs Python throughout records its stack without the native frames.
    pub const PYTHON_ALONE: u64 = 1 << 49;
    /// An outermost call ends a gap, and its return may begin one.
    pub const PACED: u64 = 1 << 50;
    /// The call gives the GPU work, or waits for it. Only threads that make such calls have gaps.
    pub const FEEDS: u64 = 1 << 51;
    /// The call is a frequent one, so with `--sampled` its probes are there only during a window.
    pub const FREQUENT: u64 = 1 << 52;
    /// Outermost calls record their stack, only so that hidden waits have a line.
    pub const WAIT_STACK: u64 = 1 << 53;
    /// A call from CUDA's own code is nested, although the call around it may have begun before the window did.
    pub const MAY_BE_INSIDE: u64 = 1 << 54;
    /// The call is of the heap helper. It wakes the reader, and its arguments say from which frame to walk the stack.
    pub const HELPER: u64 = 1 << 55;

    pub const fn call(process: u16, row: u16, flags: u64) -> Self {
        Self(process as u64 | (row as u64) << 16 | flags)
    }

    /// Makes the cookie of the probe in the dynamic loader. `to_r_debug` is the distance from it to `_r_debug`, or 0 if
    /// there is none.
    pub const fn loader(process: u16, to_r_debug: i32) -> Self {
        Self(process as u64 | (to_r_debug as u32 as u64) << 32)
    }

    pub const fn process(self) -> u16 {
        self.0 as u16
    }

    pub const fn row(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    pub const fn to_r_debug(self) -> i64 {
        self.0 as i64 >> 32
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct LostKey {
    pub process: u16,
    pub row: u16,
    pub nested: u32,
}

/// Totals of the calls that found no room in the ring buffer.
///
/// Only these are counted in the kernel: with the recorded calls they give exact totals, and a call that is recorded
/// pays nothing for it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct LostCalls {
    pub count: u64,
    /// Calls whose return was seen. `errors` and `total_ns` cover these.
    pub returned: u64,
    pub errors: u64,
    pub total_ns: u64,
    /// Calls whose size is a plain product of arguments. `bytes` covers these.
    pub sized: u64,
    pub bytes: u64,
    /// When the latest one was lost.
    pub last_ns: u64,
}

/// The kinds of loss that the table of lost calls does not cover. Each has a counter.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// A lost call that could not even be entered in the table of lost calls.
    UnattributedCalls,
    /// A record of a library load, an exec or a fork.
    Notices,
    /// A kernel name.
    Names,
}

impl Counter {
    pub const COUNT: u32 = 3;
}

//! The records and shared state for threads, NVTX ranges, `--region` functions and waits.

use bytemuck::{Pod, Zeroable};

use crate::record::Header;

/// The most calls of `--region` functions that can be open at once on one thread.
pub const MAX_FRAMES: usize = 32;
/// An NVTX name is cut to this, with its terminator.
pub const LABEL_BYTES: usize = 496;
/// The most that a thread's state takes. With the hash table's own header, that is two pages.
pub const MAX_THREAD_BYTES: usize = 8192 - 56;

/// The slots of an NVTX call. Its result, if it has one, is in `HANDLE`.
pub mod slot {
    /// A string, or the handle of a registered one.
    pub const TEXT: u8 = 1;
    pub const WIDE_TEXT: u8 = 2;
    /// One of [`message`](super::message), if the call has attributes.
    pub const MESSAGE_TYPE: u8 = 3;
    pub const DOMAIN: u8 = 4;
}

/// `nvtxMessageType_t`.
pub mod message {
    pub const ASCII: u64 = 1;
    pub const UNICODE: u64 = 2;
    pub const REGISTERED: u64 = 3;
}

/// The start of a thread's state, which user space reads while the thread runs.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Watch {
    /// Its `task_struct`.
    pub task: u64,
    /// When its open outermost CUDA call began, or 0 if it has none. The next five fields are of that call too.
    pub start_ns: u64,
    pub sp: u64,
    pub bp: u64,
    pub stack: u64,
    pub row: u16,
    /// Its place among the thread's open calls.
    pub depth: u8,
    /// The open calls of `--region` functions.
    pub frames: u8,
    pub process: u16,
    /// Nonzero once its [`ThreadName`] has been sent.
    pub introduced: u16,
    /// Its id in the tracer's PID namespace.
    pub visible_id: u32,
    /// How often it had gone to sleep when its latest synchronising call began, and its clocks at that time.
    pub sleeps: u32,
    pub off_cpu_ns: u64,
    pub queued_ns: u64,
    /// When its latest outermost CUDA call returned. It stays 0 if gaps are not traced.
    pub returned_ns: u64,
    /// Nonzero once it has fed the GPU.
    pub feeds: u32,
    /// Its page faults since the last that was sampled, and how many make the next sample.
    pub faults: u16,
    pub fault_stride: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadName {
    pub header: Header,
    pub name: [u8; 16],
}

impl ThreadName {
    pub const MAIN: u8 = 1;
}

/// The string passed to the NVTX call that this thread records next.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Label {
    pub header: Header,
    /// The start time of that call.
    pub start_ns: u64,
    pub text: [u8; LABEL_BYTES],
}

/// Something happened to the call of a `--region` function that is open at `depth`. Any deeper ones are gone.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Edge {
    pub header: Header,
    pub time_ns: u64,
    pub depth: u32,
    /// Its place among the functions asked for.
    pub function: u32,
}

impl Edge {
    pub const ENTERED: u8 = 1;
    pub const RETURNED: u8 = 2;
    /// It made a tail call to code whose return has no probe.
    pub const LEAPT: u8 = 4;
    /// It ended without passing an exit probe, as by an exception or a `longjmp`.
    pub const GONE: u8 = 8;
    /// It lies deeper than [`MAX_FRAMES`], and is not followed.
    pub const TOO_DEEP: u8 = 16;
    /// A probe's cookie has the first three bits, shifted by this. `RETURNED` then falls on `Cookie::STEPPED`, which is
    /// right, since the kernel single-steps a `ret`.
    pub const COOKIE_SHIFT: u32 = 32;
}

/// Where the time of an outermost synchronising call went.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Wait {
    pub header: Header,
    pub row: u32,
    pub sleeps: u32,
    pub total_ns: u64,
    pub off_cpu_ns: i64,
    /// The part of the time off the CPU in which it was ready to run. It is 0 if the kernel does not count that.
    pub queued_ns: u64,
}

/// Byte offsets in the scheduler's structs. All are 0 if the kernel lacks one that is needed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SchedulerLayout {
    pub task_exec_start: u32,
    pub task_exec_runtime: u32,
    pub task_queue: u32,
    pub task_sleeps: u32,
    /// 0 without `CONFIG_SCHED_INFO`.
    pub task_run_delay: u32,
    pub queue_cpu: u32,
    pub cpu_clock: u32,
    pub cpu_task_clock: u32,
}

//! The BPF programs. Built for the `bpfel-unknown-none` target by `cargo xtask build-ebpf`.
//!
//! They are built for each processor, and again with the feature `legacy`, for kernels that lack what came with Linux 5.11
//! to 6.1. `once.rs`, `repeat.rs`, `handle.rs` and `cookie.rs` have most of that difference.
//!
//! Uprobe programs can be preempted, and another thread can then run the same program on the same CPU. So nothing here
//! uses a per-CPU map: scratch space is the thread's own state, or a ring-buffer reservation.
//!
//! See `uprobe_prog_run` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/trace/bpf_trace.c>.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod arch;
mod arguments;
mod calls;
mod cookie;
#[cfg(bpf_target_arch = "x86_64")]
mod faults;
mod gaps;
#[cfg(feature = "legacy")]
mod handle;
mod kernel;
mod last_walk;
mod launches;
mod lifecycle;
mod loader;
mod mappings;
mod maps;
mod meter;
mod once;
mod output;
mod python;
mod regions;
mod repeat;
mod stack;
mod thread;
mod watch;

use aya_ebpf::{
    EbpfContext,
    macros::{raw_tracepoint, uprobe, uretprobe},
    programs::{ProbeContext, RawTracePointContext, RetProbeContext},
};
use gputrace_ebpf::unwind::RETURN_ADDRESS_BYTES;

use crate::{arch::Probed, maps::config};

#[uprobe]
fn call_entry(context: ProbeContext) -> u32 {
    refuse_private_stack(&context);
    meter::entry(&context);
    calls::enter(&context);
    0
}

#[uretprobe]
fn call_return(context: RetProbeContext) -> u32 {
    refuse_private_stack(&context);
    meter::returned();
    calls::leave(&context, RETURN_ADDRESS_BYTES);
    0
}

#[uprobe]
fn call_exit(context: ProbeContext) -> u32 {
    refuse_private_stack(&context);
    meter::stepped();
    calls::leave(&context, 0);
    0
}

#[uprobe]
fn long_jump(context: ProbeContext) -> u32 {
    refuse_private_stack(&context);
    meter::entry(&context);
    calls::jump(&context);
    0
}

#[uprobe]
fn region_edge(context: ProbeContext) -> u32 {
    refuse_private_stack(&context);
    meter::entry(&context);
    regions::edge(&context);
    0
}

#[uprobe]
fn loader_changed(context: ProbeContext) -> u32 {
    refuse_private_stack(&context);
    loader::changed(&context);
    0
}

#[uprobe]
fn code_freed(context: ProbeContext) -> u32 {
    refuse_private_stack(&context);
    meter::entry(&context);
    python::code_freed(&context);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn process_exec(context: RawTracePointContext) -> u32 {
    lifecycle::exec(&context);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn process_fork(context: RawTracePointContext) -> u32 {
    lifecycle::fork(&context);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn thread_exit(_context: RawTracePointContext) -> u32 {
    lifecycle::exit();
    0
}

/// This is attached to nothing. User space runs it with a PID, and reads its result, which aya's macro would drop.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn has_trapped(context: *mut core::ffi::c_void) -> u32 {
    lifecycle::trapped(RawTracePointContext::new(context).arg(0)).into()
}

/// User space runs this too, with a task and a stack pointer. It gets only 32 bits of the result, so the third argument
/// says how far to shift it.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn caller_of(context: *mut core::ffi::c_void) -> u32 {
    let context = RawTracePointContext::new(context);
    (watch::caller(context.arg(0), context.arg(1)).unwrap_or(0) >> (context.arg::<u64>(2) % 64)) as u32
}

#[raw_tracepoint(tracepoint = "sys_enter")]
fn map_entry(context: RawTracePointContext) -> u32 {
    mappings::enter(&context);
    0
}

#[raw_tracepoint(tracepoint = "sys_exit")]
fn map_return(context: RawTracePointContext) -> u32 {
    mappings::leave(&context);
    0
}

#[raw_tracepoint(tracepoint = "sched_waking")]
fn thread_waking(context: RawTracePointContext) -> u32 {
    gaps::waking(&context);
    0
}

#[cfg(bpf_target_arch = "x86_64")]
#[raw_tracepoint(tracepoint = "page_fault_user")]
fn page_fault(context: RawTracePointContext) -> u32 {
    faults::sample(&context);
    0
}

/// Does nothing, so that the benchmarks can measure the cost of a bare probe.
#[uprobe]
fn empty_entry(_context: ProbeContext) -> u32 {
    0
}

#[uretprobe]
fn empty_return(_context: RetProbeContext) -> u32 {
    0
}

/// From Linux 6.13 a program with a large frame may be given a per-CPU stack, which two preempted runs of a uprobe
/// program would share. The verifier exempts programs that contain a tail call. This one is never taken.
///
/// Tracepoint programs need no guard: the kernel does not let one run twice on a CPU. See `__bpf_trace_run` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/trace/bpf_trace.c>.
#[inline(always)]
fn refuse_private_stack(context: &impl EbpfContext) {
    // Before Linux 6.0, arm64 refuses a program that can reach both a tail call and a function.
    if cfg!(feature = "legacy") && config!(kernel.legacy.has_private_stacks) == 0 {
        return;
    }
    // No code of a process lies there, which neither the compiler nor the verifier knows, so both keep the call.
    if kernel::registers(context).pc() == u64::MAX {
        // SAFETY: called from the program's own function, and the array is empty, so the call falls through.
        unsafe { maps::NO_PROGRAMS.tail_call(context, 0) };
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects an endless loop, so a program that could panic does not load.
    loop {}
}

// The helpers that read memory are for GPL-compatible programs only.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

//! Publishes what user space may see of a running thread: its name, its open CUDA call, and how long its waits sleep.

use aya_ebpf::helpers::generated::bpf_get_current_comm;
use gputrace_ebpf::{
    control::Cookie,
    record::{Call, kind},
    regions::{ThreadName, Wait, Watch},
};

use crate::{
    kernel,
    maps::{self, config},
    once::once,
    output,
    thread::Thread,
};

once!(fn introduce_thread(thread: &mut Thread, process: u64) = send_name);
once!(fn read_clocks(watch: &mut Watch) = take_clocks);

#[inline(always)]
pub fn introduce(thread: &mut Thread, process: u16) {
    introduce_thread(thread, process.into());
}

/// Sends the thread's name, on its first call. If there is no room, its next call tries again.
#[inline(always)]
fn send_name(thread: &mut Thread, process: u64) {
    let (task, process) = (kernel::current_task(), process as u16);
    (thread.watch.process, thread.watch.task, thread.watch.visible_id) = (process, task, kernel::visible_id(task));
    maps::note_host_pid(process);
    // The record of the thread's exit is made from this header.
    thread.open[0].record.header.process = process;
    let flags = if kernel::group_leader(task) == Some(task) { ThreadName::MAIN } else { 0 };
    let sent = output::build(|record: &mut ThreadName| {
        record.header = output::header(kind::THREAD_NAME, flags, process);
        // SAFETY: the size is that of the destination.
        unsafe { bpf_get_current_comm(record.name.as_mut_ptr().cast(), size_of_val(&record.name) as u32) };
        true
    });
    thread.watch.introduced = sent.is_some().into();
}

/// Notes an outermost CUDA call. The caller writes its start time afterwards, which marks it as open.
#[inline(always)]
pub fn enter(watch: &mut Watch, cookie: Cookie, call: &Call, sp: u64, bp: u64) {
    (watch.sp, watch.bp, watch.stack, watch.row) = (sp, bp, call.stack, cookie.row());
    if cookie.has(Cookie::WAITS) {
        read_clocks(watch);
    }
}

/// The return address of a task's open call. The kernel keeps it, so the call need not pay for reading it. See
/// `prepare_uretprobe` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
#[inline(always)]
pub fn caller(task: u64, sp: u64) -> Option<u64> {
    /// The kernel's `MAX_URETPROBE_DEPTH`.
    const MAX_RETURNS: u32 = 64;
    let word = kernel::read_kernel::<u64>;
    let mut pending = word(word(task, config!(kernel.task_utask))?, config!(kernel.utask_returns))?;
    for _ in 0..MAX_RETURNS {
        if word(pending, config!(kernel.return_sp))? == sp {
            return word(pending, config!(kernel.return_address));
        }
        pending = word(pending, config!(kernel.return_next))?;
    }
    None
}

/// Marks the watched call as over, if it is the one at `depth`.
#[inline(always)]
pub fn close(watch: &mut Watch, depth: u64) {
    if u64::from(watch.depth) == depth {
        watch.start_ns = 0;
    }
}

#[inline(never)]
pub fn send_wait(watch: &mut Watch, call: &Call) {
    output::build(|wait: &mut Wait| {
        (wait.header, wait.row) = (call.header, call.row.into());
        (wait.header.kind, wait.total_ns) = (kind::WAIT, call.end_ns - call.start_ns);
        (wait.sleeps, wait.off_cpu_ns, wait.queued_ns) = (watch.sleeps, watch.off_cpu_ns as i64, watch.queued_ns);
        read_clocks(watch);
        wait.sleeps = watch.sleeps.wrapping_sub(wait.sleeps);
        wait.off_cpu_ns = (watch.off_cpu_ns as i64).wrapping_sub(wait.off_cpu_ns);
        wait.queued_ns = watch.queued_ns.wrapping_sub(wait.queued_ns);
        true
    });
}

/// Reads how long the thread has been off the CPU.
///
/// The scheduler brings a thread's CPU time up to date only once a tick, and notes when it did. The difference of the
/// two is exact at any moment: it grows only while the thread is off the CPU. See `update_curr_se` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/sched/fair.c>.
///
/// That note is on a clock that leaves out each CPU's interrupts and stolen time, so they are added back, for a thread
/// that wakes on another CPU. See `update_rq_clock_task` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/sched/core.c>.
#[inline(always)]
fn take_clocks(watch: &mut Watch) {
    let task = kernel::current_task();
    let word = |base: u64, offset: u32| kernel::read_kernel::<u64>(base, offset).unwrap_or(0);
    let cpu = word(word(task, config!(scheduler.task_queue)), config!(scheduler.queue_cpu));
    // Another CPU's wake-up or a tick can come between two reads.
    for _ in 0..3 {
        let (noted, clock) = (word(task, config!(scheduler.task_exec_start)), word(cpu, config!(scheduler.cpu_clock)));
        watch.off_cpu_ns = noted.wrapping_add(clock).wrapping_sub(word(task, config!(scheduler.task_exec_runtime)));
        watch.off_cpu_ns = watch.off_cpu_ns.wrapping_sub(word(cpu, config!(scheduler.cpu_task_clock)));
        if word(cpu, config!(scheduler.cpu_clock)) == clock {
            break;
        }
    }
    watch.sleeps = word(task, config!(scheduler.task_sleeps)) as u32;
    let run_delay = config!(scheduler.task_run_delay);
    watch.queued_ns = if run_delay == 0 { 0 } else { word(task, run_delay) };
}

//! Reports execs, forks and exits. These tracepoints fire for the whole machine, and none is on a hot path.
//!
//! A child is entered in [`PIDS`] here, so that what it does before user space has probed it is reported too.

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_NOEXIST},
    programs::RawTracePointContext,
};
use gputrace_ebpf::{
    control::{Counter, Newborn, UNPROBED},
    record::{Header, Kin, Notice, kind},
};

use crate::{
    calls, kernel,
    maps::{self, GATES, NEWBORN, PIDS, PROCESSES, config},
    meter,
    output::{self, QUIETLY},
    python, regions, thread,
};

/// The PID and the number of the current process, if it is traced or descends from one that is.
#[inline(always)]
fn watched() -> Option<(u32, u16)> {
    let pid = kernel::visible_pid(kernel::current_task());
    // SAFETY: the map is preallocated, so a value that is removed meanwhile stays readable.
    unsafe { PIDS.get(pid) }.map(|process| (pid, *process as u16))
}

/// The number of the current process, if its probes are recording.
#[inline(always)]
pub fn live_process() -> Option<u16> {
    let is_live = |process: &u16| PROCESSES.get((*process).into()).is_some_and(|process| process.live != 0);
    watched().map(|(_, process)| process).filter(is_live)
}

#[inline(always)]
pub fn exec(context: &RawTracePointContext) -> Option<()> {
    let (pid, process) = watched()?;
    // A thread that execs takes over its leader's id. The tracepoint gives the one it had. See `de_thread` and
    // `exec_binprm` in <https://github.com/gregkh/linux/blob/v6.12.122/fs/exec.c>.
    let thread = context.arg::<u32>(1);
    end_thread(thread);
    python::forget_interpreter(process);
    maps::next_generation(process);
    // The new program keeps something else where the heap helper of the old one had its flag.
    if let Some(gate) = GATES.get_ptr_mut(process.into()) {
        // SAFETY: a map value.
        unsafe { (*gate).heap_flag = 0 };
    }
    let flags = if thread == kernel::thread_id() { 0 } else { Kin::NEW_LEADER };
    let path = kernel::read_kernel(context.arg(2), config!(kernel.binprm_interp)).unwrap_or(0);
    output::notify_lifecycle(output::header(kind::EXEC, flags, process), pid, 0, path);
    Some(())
}

#[inline(always)]
pub fn fork(context: &RawTracePointContext) -> Option<()> {
    let (parent, process) = watched()?;
    let task = context.arg::<u64>(1);
    if kernel::group_leader(task)? != task {
        // SAFETY: a map value.
        unsafe { (*NEWBORN.get_ptr_mut(parent)?).threaded = 1 };
        return Some(());
    }
    let (pid, born_ns) = (kernel::visible_pid(task), kernel::now());
    let _ = PIDS.insert(pid, u32::from(UNPROBED), BPF_NOEXIST.into());
    if NEWBORN.insert(pid, Newborn { task, born_ns, threaded: 0 }, BPF_ANY.into()).is_err() {
        output::count(Counter::Notices);
    }
    let memory = |task| kernel::read_kernel::<u64>(task, config!(kernel.task_mm));
    let flags = if memory(task) == memory(kernel::current_task()) { Kin::SHARES_MEMORY } else { 0 };
    output::notify_lifecycle(output::header(kind::FORK, flags, process), pid, parent, 0);
    Some(())
}

#[inline(always)]
pub fn exit() {
    let id = kernel::thread_id();
    if let Some(header) = end_thread(id) {
        let header = Header { kind: kind::THREAD_EXIT, thread: id, ..header };
        output::send(
            &Notice { header, time_ns: kernel::now(), generation: 0, padding: 0 },
            size_of::<Notice>(),
            QUIETLY,
        );
    }
    let Some((pid, process)) = watched() else { return };
    if kernel::leaves_others_running() == Some(true) && process != UNPROBED {
        output::notify(output::header(kind::MAIN_THREAD_EXIT, 0, process));
    } else if kernel::is_last_thread() == Some(true) {
        output::notify_lifecycle(output::header(kind::EXIT, trapped(pid), process), pid, kernel::exit_status(), 0);
        // They are removed here, before the PID can be given to another process.
        let _ = PIDS.remove(pid);
        let _ = NEWBORN.remove(pid);
    }
}

/// Reports the calls that the current thread has left open, and forgets it. Returns the header of its latest call.
#[inline(always)]
fn end_thread(id: u32) -> Option<Header> {
    meter::forget_thread(id);
    let thread = thread::find(id)?;
    calls::drop_abandoned(thread, u64::MAX, calls::LEAVING);
    let header = thread.open[0].record.header;
    python::forget_thread(id);
    regions::forget_thread(id);
    thread::forget(id);
    Some(header)
}

/// Whether a child has run into a breakpoint that it inherited: [`Kin::TRAPPED`], [`Kin::NEVER_TRAPPED`], or 0 if that
/// cannot be told.
///
/// The kernel gives a task its `utask` at its first breakpoint, whoever the probe is for, and takes it away with the
/// address space. See `handle_swbp` and `uprobe_free_utask` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
#[inline(always)]
pub fn trapped(pid: u32) -> u8 {
    let ask = || {
        // SAFETY: as in `watched`.
        let child = unsafe { NEWBORN.get(pid) }?;
        if kernel::read_kernel::<u64>(child.task, config!(kernel.task_utask))? != 0 {
            return Some(Kin::TRAPPED);
        }
        let has_memory = kernel::read_kernel::<u64>(child.task, config!(kernel.task_mm))? != 0;
        (has_memory && child.threaded == 0).then_some(Kin::NEVER_TRAPPED)
    };
    ask().unwrap_or(0)
}

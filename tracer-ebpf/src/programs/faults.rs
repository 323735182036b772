//! Samples the page faults of user code, each with its stack. It runs for every such fault on the machine.
//!
//! A fault in user code cannot interrupt another program on the same thread, so the thread's state is free to use.

use aya_ebpf::programs::RawTracePointContext;
use gputrace_ebpf::{
    control::Cookie,
    meter::STACKS,
    pace::{FAULTS_PER_SAMPLE, Fault},
    record::{Header, kind},
    unwind::mix,
};

use crate::{
    arch::{self, SystemCall},
    kernel, lifecycle,
    maps::config,
    meter,
    output::{self, QUIETLY},
    stack, thread,
};

#[inline(always)]
pub fn sample(context: &RawTracePointContext) -> Option<()> {
    let (process, id) = (lifecycle::live_process()?, kernel::thread_id());
    let thread = thread::find_or_add(id)?;
    thread.watch.faults = thread.watch.faults.saturating_add(1);
    // While the buffer is half full, the faults wait for a later sample.
    if thread.watch.faults < thread.watch.fault_stride || output::fill() >= config!(copy_fill) {
        return None;
    }
    let (address, frame) = (context.arg(0), SystemCall(context.arg(1)).interrupted()?);
    // A fixed stride could keep step with a loop.
    thread.watch.fault_stride = 1 + ((mix(kernel::now(), address) >> 32) as u32 % (2 * FAULTS_PER_SAMPLE - 1)) as u16;
    let mut stack = 0;
    if config!(map_stacks) != 0 && !meter::is_shed(STACKS) {
        thread.stack.head.header = Header { kind: kind::STACK, flags: 0, process, thread: id };
        thread.stack.head.resume = frame;
        thread.close_window();
        stack::record(thread, Cookie(0));
        stack = thread.stack.head.id;
    }
    let header = Header { kind: kind::FAULT, flags: arch::fault_flags(context.arg(2)), process, thread: id };
    let (weight, visible_id) = (thread.watch.faults.into(), kernel::visible_id(kernel::current_task()));
    let fault = Fault { header, address, instruction: frame.pc, stack, weight, visible_id };
    output::send(&fault, size_of::<Fault>(), QUIETLY).then(|| thread.watch.faults = 0)
}

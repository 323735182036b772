//! The stack of open calls: pairs each return with its entry, and tells nested calls from outermost ones.

use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use aya_log_ebpf::debug;
use gputrace_ebpf::{
    control::{Cookie, LostKey, ProcessControl},
    record::{Call, Header, kind},
    unwind::Registers,
};

use crate::{
    arguments, kernel,
    maps::{self, MAX_OPEN, OpenCall, PLANS, PROCESSES, Thread},
    output, stack,
};

#[inline(always)]
pub fn enter(context: &ProbeContext) -> Option<()> {
    let cookie = kernel::cookie(context);
    let process = PROCESSES.get(cookie.process().into()).filter(|process| process.live != 0)?;
    let plan = PLANS.get(cookie.row().into())?;
    let registers = kernel::registers(context);
    let sp = registers.rsp;
    let id = kernel::thread_id();
    let Some(thread) = maps::thread(id).or_else(|| maps::new_thread(id)) else {
        debug!(context, "no room for the state of thread {}", id);
        output::count_lost(&LostKey { process: cookie.process(), row: cookie.row(), nested: 0 });
        return None;
    };
    if thread.depth != 0 {
        drop_abandoned(thread, sp, true);
    }
    let depth = kernel::opaque(thread.depth) as usize;
    if depth >= MAX_OPEN {
        debug!(context, "calls nest too deep on thread {}", id);
        output::count_lost(&LostKey { process: cookie.process(), row: cookie.row(), nested: 1 });
        return None;
    }

    let mut flags = if cookie.has(Cookie::STEPPED) { Call::STEPPED } else { 0 };
    let (mut caller, mut stack_id) = (0, 0);
    if depth != 0 {
        flags |= Call::NESTED;
    } else if cookie.has(Cookie::CALLER | Cookie::STACK | Cookie::ENTRY_ONLY) {
        caller = kernel::read_user(sp).unwrap_or(0);
        if cookie.has(Cookie::ENTRY_ONLY) && is_cuda_code(process, caller) {
            flags |= Call::NESTED;
        } else if cookie.has(Cookie::STACK) {
            thread.stack.head.header = Header { kind: kind::STACK, flags: 0, process: cookie.process(), thread: id };
            thread.stack.head.resume = Registers { pc: caller.wrapping_sub(1), sp: sp + 8, bp: registers.rbp };
            flags |= stack::record(thread);
            stack_id = thread.stack.head.id;
        }
    }

    let open = &mut thread.open[depth];
    (open.cookie, open.sp) = (cookie, sp);
    let call = &mut open.record;
    call.header = Header { kind: kind::CALL, flags, process: cookie.process(), thread: id };
    (call.row, call.status, call.caller, call.stack) = (cookie.row(), 0, caller, stack_id);
    arguments::on_entry(registers, plan, call);
    // Taken last, so that the work above is not counted as the call's time.
    call.start_ns = kernel::now();
    call.end_ns = call.start_ns;
    if cookie.has(Cookie::ENTRY_ONLY) {
        arguments::on_finish(plan, call);
        output::send_call(call, plan);
    } else {
        thread.depth += 1;
    }
    Some(())
}

#[inline(always)]
pub fn leave(context: &RetProbeContext) -> Option<()> {
    let end_ns = kernel::now();
    let thread = maps::thread(kernel::thread_id())?;
    let registers = kernel::registers(context);
    let sp = registers.rsp.wrapping_sub(8);
    let cookie = kernel::cookie(context);
    if top(thread)?.sp < sp {
        drop_abandoned(thread, sp, false);
    }
    // Some kernels run a return probe in every process that has one on the instruction. The cookie tells ours.
    let open = top(thread).filter(|open| open.sp == sp && open.cookie == cookie)?;
    let plan = PLANS.get(cookie.row().into())?;
    let call = &mut open.record;
    call.header.flags |= Call::RETURNED;
    (call.status, call.end_ns) = (registers.rax as i32, end_ns);
    arguments::on_finish(plan, call);
    output::send_call(call, plan);
    thread.depth -= 1;
    Some(())
}

#[inline(always)]
fn top(thread: &mut Thread) -> Option<&mut OpenCall> {
    thread.open.get_mut(kernel::opaque(thread.depth.wrapping_sub(1)) as usize)
}

/// Reports and forgets the open calls that will never return, as after a `longjmp`.
///
/// A call whose frame lies below `sp` is gone. On `entering` a call, so is one whose return address is no longer the
/// kernel's trampoline, which starts a page. That tells a tail call, which shares its caller's stack pointer, from a
/// later call that happens to.
#[inline(never)]
pub fn drop_abandoned(thread: &mut Thread, sp: u64, entering: bool) {
    let is_trampoline = |address: u64| address != 0 && address.is_multiple_of(4096);
    for _ in 0..MAX_OPEN {
        let Some(open) = top(thread) else { return };
        if open.sp >= sp && (!entering || kernel::read_user(open.sp).is_none_or(is_trampoline)) {
            return;
        }
        if let Some(plan) = PLANS.get(open.cookie.row().into()) {
            open.record.header.flags |= Call::ABANDONED;
            open.record.present &= !plan.deferred;
            output::send_call(&open.record, plan);
        }
        thread.depth -= 1;
    }
}

#[inline(always)]
fn is_cuda_code(process: &ProcessControl, address: u64) -> bool {
    process.cuda_code.iter().any(|[start, end]| (*start..*end).contains(&address))
}

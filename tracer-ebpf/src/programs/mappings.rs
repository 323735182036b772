//! Records `mmap`, `munmap` and `mremap` as system calls, so that it does not matter which code makes them.
//!
//! These two programs run for every system call on the machine, so they first rule out other calls as cheaply as they
//! can.

use aya_ebpf::programs::RawTracePointContext;
use gputrace_ebpf::{
    control::Cookie,
    control::LostKey,
    meter::STACKS,
    plan::{family, slot},
    record::{Call, Header, kind},
    unwind::PAGE_BYTES,
};

use crate::{
    arch::{MMAP, MREMAP, MUNMAP, SystemCall},
    arguments, calls, kernel,
    lifecycle::live_process,
    maps::{GATES, PLANS, config},
    meter, output, stack, thread,
};

const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;

/// Notes when the call began. Another thread can be given the addresses before this call returns, so an unmapping is
/// ordered by its start.
#[inline(always)]
pub fn enter(context: &RawTracePointContext) -> Option<()> {
    if matches!(context.arg(1), MMAP | MUNMAP | MREMAP) {
        live_process()?;
        let id = kernel::thread_id();
        thread::find_or_add(id)?.map_start_ns = kernel::now();
    }
    None
}

#[inline(always)]
pub fn leave(context: &RawTracePointContext) -> Option<()> {
    // All three return the start of a page, or 0. That is cheaper to look at than the call's number.
    let result = context.arg::<u64>(1);
    if !result.is_multiple_of(PAGE_BYTES) {
        return None;
    }
    let system_call = SystemCall(context.arg(0));
    let number = system_call.number()?;
    let row = match number {
        MMAP => config!(map_rows)[0],
        MUNMAP => config!(map_rows)[1],
        MREMAP => config!(map_rows)[2],
        _ => return None,
    };
    let (end_ns, process) = (kernel::now(), live_process()?);
    let words = system_call.arguments()?;
    // A file matters only where it is put in place of something else.
    if number == MMAP && words[3] & (MAP_ANONYMOUS | MAP_FIXED) == 0 {
        return None;
    }
    let (id, sp, plan) = (kernel::thread_id(), system_call.sp()?, PLANS.get(row.into())?);
    let lose = || output::count_lost(&LostKey { process, row, nested: 0 }).and(None);
    let Some(thread) = thread::find_or_add(id) else { return lose() };

    let around = calls::open_families(thread, sp, calls::SYSTEM_CALL) | helper_families(process);
    let (mut flags, mut stack_id) = (Call::RETURNED, 0);
    if around & plan.family != 0 {
        flags |= Call::NESTED | if around & (family::HEAP | family::NEW) != 0 { Call::IN_HEAP } else { 0 };
    } else if config!(map_stacks) != 0
        && !meter::is_shed(STACKS)
        && (number == MREMAP || (number == MMAP && words[3] & MAP_ANONYMOUS != 0 && words[2] != 0))
    {
        thread.stack.head.header = Header { kind: kind::STACK, flags: 0, process, thread: id };
        thread.stack.head.resume = system_call.frame()?;
        thread.close_window();
        flags |= stack::record(thread, Cookie(0));
        stack_id = thread.stack.head.id;
    }
    // It is 0 if tracing began during the call.
    let start_ns = core::mem::take(&mut thread.map_start_ns);
    let Some(scratch) = thread.open.get_mut(kernel::opaque(thread.depth) as usize) else { return lose() };
    let call = &mut scratch.record;
    call.header = Header { kind: kind::CALL, flags, process, thread: id };
    (call.row, call.status, call.caller, call.stack) = (row, 0, 0, stack_id);
    (call.start_ns, call.end_ns) = (if start_ns == 0 { end_ns } else { start_ns }, end_ns);
    arguments::on_entry(&words, plan, call, &mut thread.window);
    call.slots[usize::from(slot::HANDLE)] = result;
    output::send_call(call, plan);
    Some(())
}

/// With `--preload` a heap call has no probe, so the helper says when its thread is inside one.
#[inline(always)]
fn helper_families(process: u16) -> u8 {
    let offset = GATES.get(process.into()).map_or(0, |gate| gate.heap_flag);
    let is_inside =
        offset != 0 && kernel::read_user::<u8>(kernel::thread_pointer().wrapping_add_signed(offset)) == Some(1);
    if is_inside { family::HEAP | family::ALLOCATING } else { 0 }
}

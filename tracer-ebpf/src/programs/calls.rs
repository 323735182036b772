//! Keeps each thread's stack of open calls, which pairs each return with its entry and tells nested calls from
//! outermost ones.

use aya_ebpf::{EbpfContext, programs::ProbeContext};
use aya_log_ebpf::debug;
use gputrace_ebpf::{
    control::{Cookie, LostKey, ProcessControl},
    meter::STACKS,
    plan::{Plan, family, helper, returns, slot, tensor},
    record::{Call, Header, OpenCall, StackHead, kind},
    unwind::{RETURN_ADDRESS_BYTES, Registers, StackMemory, is_trampoline},
};

use crate::{
    arch::{self, Probed},
    arguments, cookie, gaps, kernel, launches,
    maps::{self, GATES, PLANS, PROCESSES, config},
    meter,
    once::once,
    output, regions, stack,
    thread::{self, MAX_OPEN, Thread},
    watch,
};

/// Tells [`drop_abandoned`] that no call is being entered.
pub const LEAVING: Cookie = Cookie(u64::MAX);
/// Tells [`drop_abandoned`] that a system call is being entered, which has no probe.
pub const SYSTEM_CALL: Cookie = Cookie(u64::MAX - 1);
const ENOMEM: i32 = 12;

#[inline(always)]
pub fn enter(context: &ProbeContext) -> Option<()> {
    let cookie = cookie::of(context)?;
    let process = PROCESSES.get(cookie.process().into()).filter(|process| process.live != 0)?;
    // SAFETY: a map value, of which only whole words are written.
    let gate = unsafe { &mut *GATES.get_ptr_mut(cookie.process().into())? };
    if cookie.has(gate.closed) {
        gate.refused += 1;
        return None;
    }
    let wanted = Cookie(cookie.0 & !gate.masked);
    let plan = PLANS.get(cookie.row().into())?;
    let registers = kernel::registers(context);
    let is_small = plan.family == family::COPY && registers.arguments()[2] < config!(min_copy_bytes);
    let is_tensor = plan.family == family::TENSOR;
    // PyTorch reports the host memory that it shares between processes in the same way.
    let is_elsewhere = is_tensor && registers.arguments()[tensor::DEVICE_WORD as usize] as u8 != tensor::CUDA;
    if is_small || is_elsewhere || meter::is_shed(plan.family.into()) {
        return None;
    }
    let sp = registers.sp();
    let id = kernel::thread_id();
    let Some(thread) = thread::find_or_add(id) else {
        debug!(context, "no room for the state of thread {}", id);
        output::count_lost(&LostKey { process: cookie.process(), row: cookie.row(), nested: 0 });
        return None;
    };
    if thread.watch.introduced == 0 {
        watch::introduce(thread, cookie.process());
    }
    regions::before_call(&mut thread.watch, sp);
    let around = open_families(thread, sp, cookie);
    let nested = around & plan.family != 0;
    // An allocator's use of its own functions is of no interest. Its frees are, as a `new_handler` may make them.
    if nested && plan.family != family::CUDA && !cookie.has(Cookie::ENTRY_ONLY) {
        return None;
    }
    let depth = kernel::opaque(thread.depth) as usize;
    if depth >= MAX_OPEN {
        debug!(context, "calls nest too deep on thread {}", id);
        output::count_lost(&LostKey { process: cookie.process(), row: cookie.row(), nested: nested.into() });
        return None;
    }

    let mut flags = if cookie.has(Cookie::STEPPED) { Call::STEPPED } else { 0 };
    let (mut caller, mut stack_id) = (0, 0);
    let frees_tensor = is_tensor && (registers.arguments()[tensor::SIZE_WORD as usize] as i64) < 0;
    let wants_stack = !nested
        && !frees_tensor
        && (wanted.has(Cookie::STACK | Cookie::WAIT_STACK)
            || (cookie.has(Cookie::FIRST_STACK) && launches::is_first(cookie, plan, &registers.arguments())));
    let stack_words = if nested && plan.flags & Plan::OUTER_ONLY != 0 { 0 } else { plan.stack_words };
    let mut is_stack_read = false;
    // Otherwise the compiler chooses between pointers into the context, which the verifier refuses.
    let (mut frame, bp) = (registers.caller(0), kernel::opaque(registers.caller(0).bp));
    frame.bp = bp;
    if wants_stack {
        thread.close_window();
        if cookie.has(Cookie::HELPER) {
            let words = registers.arguments();
            (frame.sp, frame.bp) = (words[helper::SP_WORD as usize], kernel::opaque(words[helper::BP_WORD as usize]));
        }
        if let Some(link) = registers.link() {
            let link = if cookie.has(Cookie::HELPER) { arch::helpers_caller(registers) } else { link };
            caller = past_trampoline(thread, link, frame.sp);
        } else if !cookie.has(Cookie::PYTHON_ALONE) {
            // This read also serves the walk's first frames. After a tail call it gives the real caller, not the
            // trampoline.
            caller = thread.word(frame.sp.wrapping_sub(RETURN_ADDRESS_BYTES)).unwrap_or(0);
        }
    } else if cookie.has(Cookie::CALLER) || (!nested && gate.detached_ns != 0 && cookie.has(Cookie::MAY_BE_INSIDE)) {
        if let Some(link) = registers.link() {
            caller = link;
        } else {
            // A read of the target costs more than all else here, so this one serves the arguments too.
            let read = arguments::read_stack(&mut thread.window, sp, stack_words);
            (caller, is_stack_read) = (read.unwrap_or(0), read.is_some());
        }
    } else if plan.family == family::HEAP {
        caller = registers.pc();
    }
    let goes_by_caller = (cookie.has(Cookie::ENTRY_ONLY) && plan.family == family::CUDA)
        || (gate.detached_ns != 0 && cookie.has(Cookie::MAY_BE_INSIDE));
    if nested || (goes_by_caller && is_cuda_code(process, caller)) {
        flags |= Call::NESTED;
    } else if wants_stack && !meter::is_shed(STACKS) {
        let marks = if plan.family == family::HEAP || cookie.has(Cookie::HELPER) { StackHead::HEAP } else { 0 };
        thread.stack.head.header = Header { kind: kind::STACK, flags: marks, process: cookie.process(), thread: id };
        thread.stack.head.resume = Registers { pc: caller.wrapping_sub(1), ..frame };
        flags |= stack::record(thread, cookie);
        stack_id = thread.stack.head.id;
    }

    // Linux 6.1 forgets the bounds of a value that was put on the stack before it was checked.
    let place = kernel::opaque(depth as u64) as usize % MAX_OPEN;
    #[cfg(feature = "legacy")]
    if place == 0 {
        thread.entered_at = registers.pc();
    }
    let open = &mut thread.open[place];
    (open.cookie, open.sp, thread.families[place]) = (cookie, sp, around | plan.opens);
    let call = &mut open.record;
    call.header = Header { kind: kind::CALL, flags, process: cookie.process(), thread: id };
    (call.row, call.status, call.caller, call.stack) = (cookie.row(), 0, caller, stack_id);
    call.present = 0;
    if !arguments::skips_arguments(plan, call) {
        let is_whole =
            is_stack_read || stack_words == 0 || arguments::read_stack(&mut thread.window, sp, stack_words).is_some();
        arguments::on_entry(&registers.arguments(), plan, call, &mut thread.window);
        if !is_whole {
            call.present &= !plan.stacked;
        }
    }
    let is_watched = plan.family == family::CUDA && !call.has(Call::NESTED) && !cookie.has(Cookie::ENTRY_ONLY);
    if is_watched {
        watch::enter(&mut thread.watch, cookie, call, sp, bp);
    }
    // The time is taken last, so that the work above is not counted as the call's.
    call.start_ns = kernel::now();
    call.end_ns = call.start_ns;
    if is_watched {
        (thread.watch.depth, thread.watch.start_ns) = (depth as u8, call.start_ns);
        if wanted.has(Cookie::PACED) {
            gaps::enter(&mut thread.watch, cookie, call.start_ns);
        }
    }
    if cookie.has(Cookie::HELPER) {
        gate.heap_flag = kernel::opaque(registers.arguments()[helper::FLAG_WORD as usize]) as i64;
        output::send(call, size_of::<Call>(), output::URGENTLY);
    } else if cookie.has(Cookie::ENTRY_ONLY) {
        arguments::on_finish(plan, call, &mut thread.window);
        output::send_call(call, plan);
    } else {
        thread.depth += 1;
        maps::count_moving(plan, cookie.process(), 1);
    }
    Some(())
}

/// The return address of a function that was entered with `link`, which after a tail call is the kernel's trampoline.
#[inline(always)]
fn past_trampoline(thread: &mut Thread, link: u64, sp: u64) -> u64 {
    if is_trampoline(link) { thread.real_return(link, sp) } else { link }
}

/// Closes the call that is returning, and sends it. `popped` is how far the stack pointer lies above the return
/// address.
#[inline(always)]
pub fn leave(context: &impl EbpfContext, popped: u64) -> Option<()> {
    let end_ns = kernel::now();
    let thread = thread::find(kernel::thread_id())?;
    let registers = kernel::registers(context);
    let sp = registers.sp().wrapping_sub(popped);
    let cookie = cookie::of_return(context, thread)?;
    if top(thread)?.sp < sp {
        drop_abandoned(thread, sp, LEAVING);
    }
    // Some kernels run a return probe in every process that has one on the instruction. The cookie tells ours.
    // An exit may be shared by several functions.
    let open = (thread.open.get_mut(kernel::opaque(thread.depth.wrapping_sub(1)) as usize))
        .filter(|open| open.sp == sp && (open.cookie == cookie || open.cookie.has(Cookie::BY_EXITS)))?;
    let plan = PLANS.get(open.cookie.row().into())?;
    let call = &mut open.record;
    call.header.flags |= Call::RETURNED;
    call.end_ns = end_ns;
    take_result(plan, call, registers.result());
    if cookie.has(Cookie::PACED) && !call.has(Call::NESTED) {
        gaps::leave(&mut thread.watch, cookie, end_ns);
    }
    if cookie.has(Cookie::WAITS) && !call.has(Call::NESTED) {
        watch::send_wait(&mut thread.watch, call);
    } else if plan.family == family::NVTX {
        regions::send_label(call);
    }
    arguments::on_finish(plan, call, &mut thread.window);
    thread.depth -= 1;
    if thread.is_held != 0 {
        send_with_held(thread, plan);
    } else if thread.depth != 0 && arguments::skips_arguments(plan, call) {
        // The driver's call inside a runtime launch is held back, and sent in one record with the runtime's call.
        thread.is_held = 1;
    } else {
        output::send_call(call, plan);
    }
    maps::count_moving(plan, cookie.process(), -1);
    watch::close(&mut thread.watch, thread.depth);
    // An `operator new` that ended in a jump to this call has no exit of its own, and nothing to add.
    if top(thread)?.sp == sp && top(thread)?.cookie.has(Cookie::BY_EXITS) {
        thread.depth -= 1;
    }
    Some(())
}

/// Sends the call that has just been closed, and the one that was held inside it.
#[inline(always)]
fn send_with_held(thread: &mut Thread, plan: &Plan) {
    thread.is_held = 0;
    let pair = thread.open.get_mut(kernel::opaque(thread.depth) as usize..).and_then(<[_]>::first_chunk_mut);
    if let Some(pair) = pair {
        output::send_pair(pair, plan);
    }
}

once!(fn release_held(thread: &mut Thread) = send_held);

/// Sends the held call by itself, since it must come before any later call of its thread.
#[inline(always)]
fn send_held(thread: &mut Thread) {
    if core::mem::take(&mut thread.is_held) != 0
        && let Some(held) = thread.open.get(kernel::opaque(thread.depth) as usize)
        && let Some(plan) = PLANS.get(held.record.row.into())
    {
        output::send_call(&held.record, plan);
    }
}

#[inline(always)]
fn take_result(plan: &Plan, call: &mut Call, result: u64) {
    if plan.returns == returns::STATUS {
        call.status = result as i32;
    } else if plan.returns == returns::POINTER {
        call.slots[usize::from(slot::HANDLE)] = result;
        // Asked for nothing, an allocator may return null, and `realloc` has then freed its block.
        if result == 0 && call.value(slot::WIDTH) != Some(0) && call.value(slot::HEIGHT) != Some(0) {
            call.status = ENOMEM;
        }
    } else if plan.returns == returns::HANDLE {
        call.slots[usize::from(slot::HANDLE)] = result;
        if result == 0 {
            let code = call.value(slot::STATUS_AT).and_then(kernel::read_user::<i32>).unwrap_or(0);
            call.status = if code < 0 { code } else { returns::NO_CODE };
        }
    }
}

/// The families of the calls that are open around a new one at `sp`.
#[inline(always)]
pub fn open_families(thread: &mut Thread, sp: u64, entering: Cookie) -> u8 {
    if thread.depth == 0 {
        return 0;
    }
    if is_cut_off(&thread.open[0]) {
        drop_abandoned(thread, u64::MAX, LEAVING);
    // A runtime call that enters the driver comes here, so it is spared a function call.
    } else if thread.depth != 1 || thread.is_held != 0 || !is_alive(&thread.open[0], sp, entering) {
        drop_abandoned(thread, sp, entering);
    }
    thread.families.get(kernel::opaque(thread.depth.wrapping_sub(1)) as usize).copied().unwrap_or(0)
}

/// Whether the call lost its return probe at the end of a window.
#[inline(always)]
fn is_cut_off(open: &OpenCall) -> bool {
    open.cookie.has(Cookie::FREQUENT)
        && GATES.get(open.cookie.process().into()).is_some_and(|gate| open.record.start_ns < gate.detached_ns)
}

#[inline(always)]
fn top(thread: &mut Thread) -> Option<&mut OpenCall> {
    thread.open.get_mut(kernel::opaque(thread.depth.wrapping_sub(1)) as usize)
}

/// A `longjmp` ends the calls that it leaves. Their frames may stay as they are under later, deeper ones.
#[inline(always)]
pub fn jump(context: &ProbeContext) -> Option<()> {
    let thread = thread::find(kernel::thread_id()).filter(|thread| thread.depth != 0)?;
    let target = arch::jump_target(context)?;
    drop_abandoned(thread, target, LEAVING);
    Some(())
}

once!(pub fn drop_abandoned(thread: &mut Thread, sp: u64, entering: Cookie) = abandon);

/// Reports and forgets the open calls that will never return, as after a `longjmp`.
///
/// A call whose frame lies below `sp` is gone. On `entering` a call, so is one whose return address is no longer the
/// kernel's trampoline. That tells a tail call, which shares its caller's stack pointer, from a
/// later call that happens to. A function that is followed by its exits keeps its own return address.
#[inline(always)]
fn abandon(thread: &mut Thread, sp: u64, entering: Cookie) {
    release_held(thread);
    // The outermost is checked first, since the dead frame of an inner call can lie intact below an overwritten one.
    let mut alive = 0;
    while alive < thread.depth
        && thread.open.get(kernel::opaque(alive) as usize).is_some_and(|open| is_alive(open, sp, entering))
    {
        alive += 1;
    }
    if alive < thread.depth {
        drop_calls_above(thread, alive);
    }
}

#[inline(always)]
fn is_alive(open: &OpenCall, sp: u64, entering: Cookie) -> bool {
    let keeps_own = || open.cookie.has(Cookie::BY_EXITS) && (open.sp != sp || open.cookie != entering);
    open.sp >= sp && (entering == LEAVING || arch::may_return(open.sp, sp, keeps_own().then_some(open.record.caller)))
}

once!(fn drop_calls_above(thread: &mut Thread, alive: u64) = drop_each);
once!(fn drop_top_call(thread: &mut Thread) = drop_top);

#[inline(always)]
fn drop_each(thread: &mut Thread, alive: u64) {
    for _ in 0..MAX_OPEN {
        if thread.depth <= alive {
            return;
        }
        drop_top_call(thread);
    }
}

#[inline(always)]
fn drop_top(thread: &mut Thread) {
    let Some(open) = top(thread) else { return };
    let is_paced = open.cookie.has(Cookie::PACED);
    if let Some(plan) = PLANS.get(open.cookie.row().into()) {
        open.record.header.flags |= if is_cut_off(open) { 0 } else { Call::ABANDONED };
        open.record.present &= !plan.deferred;
        output::send_call(&open.record, plan);
        maps::count_moving(plan, open.cookie.process(), -1);
    }
    // When it was left is unknown, so no gap may reach back into it.
    if is_paced {
        thread.watch.returned_ns = kernel::now();
    }
    thread.depth -= 1;
    watch::close(&mut thread.watch, thread.depth);
}

#[inline(always)]
fn is_cuda_code(process: &ProcessControl, address: u64) -> bool {
    process.cuda_code.iter().any(|[start, end]| (*start..*end).contains(&address))
}

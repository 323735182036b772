//! Reports the gaps between a thread's CUDA calls, and which thread of a traced process wakes which.

use aya_ebpf::{macros::map, maps::Array, programs::RawTracePointContext};
use gputrace_ebpf::{
    control::{Cookie, MAX_PROCESSES},
    pace::{Gap, LEAST_GAP_NS, Wake},
    record::kind,
    regions::Watch,
};

use crate::{
    arch::{FUTEX, SystemCall, WRITE, WRITEV},
    kernel,
    maps::{PIDS, config},
    once::once,
    output::{self, QUIETLY, URGENTLY},
};

/// The inode number of the initial PID namespace. See `PROC_PID_INIT_INO` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/include/linux/proc_ns.h>.
const INITIAL_NAMESPACE: u64 = 0xEFFF_FFFC;
/// A process's threads share its entry in [`FED`], so each writes it only once in 2 to this power of nanoseconds.
const FED_SHIFT: u32 = 18;

/// When a thread that feeds the GPU last returned from a call, for each process.
#[map]
static FED: Array<u64> = Array::with_max_entries(MAX_PROCESSES, 0);

/// Notes that an outermost call begins.
#[inline(always)]
pub fn enter(watch: &mut Watch, cookie: Cookie, now: u64) {
    let is_due =
        if watch.feeds == 0 { cookie.has(Cookie::FEEDS) } else { now.wrapping_sub(watch.returned_ns) >= LEAST_GAP_NS };
    if is_due {
        report_gap(watch, cookie, now);
    }
}

once!(fn report_gap(watch: &mut Watch, cookie: Cookie, now: u64) = send_gap);

#[inline(always)]
fn send_gap(watch: &mut Watch, cookie: Cookie, now: u64) {
    let Some(fed_ns) = FED.get(cookie.process().into()).copied() else { return };
    let (start_ns, flags) = if watch.feeds == 0 { (fed_ns, Gap::FIRST_CALL) } else { (watch.returned_ns, 0) };
    let header = output::header(kind::GAP, flags, cookie.process());
    let mut gap = Gap { header, start_ns, end_ns: now, fed_ns, visible_id: watch.visible_id, padding: 0 };
    if start_ns != 0 && start_ns + LEAST_GAP_NS <= now {
        output::send(&gap, size_of::<Gap>(), QUIETLY);
    }
    if watch.feeds == 0 {
        gap.header.flags = Gap::NEW_FEEDER;
        // If there is no room, its next such call tries again.
        watch.feeds = output::send(&gap, size_of::<Gap>(), URGENTLY).into();
    }
}

/// Notes that an outermost call is over.
#[inline(always)]
pub fn leave(watch: &mut Watch, cookie: Cookie, now: u64) {
    let before = core::mem::replace(&mut watch.returned_ns, now);
    if ((before ^ now) >> FED_SHIFT != 0 || before == 0)
        && watch.feeds != 0
        && let Some(fed_ns) = FED.get_ptr_mut(cookie.process().into())
    {
        // SAFETY: a map value. Of threads that race on it, any one's time serves.
        unsafe { *fed_ns = now };
    }
}

/// This runs for every wake-up on the machine, in the context of whatever causes it. An interrupt borrows the context
/// of an innocent thread, so only a thread that is inside a system call which hands something over counts.
#[inline(always)]
pub fn waking(context: &RawTracePointContext) -> Option<()> {
    let is_on_host = config!(pid_namespace) == INITIAL_NAMESPACE;
    PIDS.get_ptr(if is_on_host { kernel::process_id() } else { kernel::visible_pid(kernel::current_task()) })?;
    let call = SystemCall(kernel::user_registers()?);
    let futex = match call.number()? {
        FUTEX => call.arguments()?[0],
        WRITE | WRITEV => 0,
        _ => return None,
    };
    let (waker, woken) = (kernel::visible_id(kernel::current_task()), kernel::visible_id(context.arg(0)));
    let wake = Wake { header: output::header(kind::WAKE, 0, 0), time_ns: kernel::now(), futex, waker, woken };
    // Like copies of the stack, these leave half of the buffer to the calls.
    (output::fill() < config!(copy_fill) && output::send(&wake, size_of::<Wake>(), QUIETLY)).then_some(())
}

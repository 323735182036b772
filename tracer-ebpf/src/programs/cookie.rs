//! Reads the cookie of the probe that has fired.

use aya_ebpf::EbpfContext;
use gputrace_ebpf::control::Cookie;

use crate::thread::Thread;
#[cfg(feature = "legacy")]
use crate::{kernel, maps::config};

#[cfg(not(feature = "legacy"))]
#[inline(always)]
pub fn of(context: &impl EbpfContext) -> Option<Cookie> {
    // SAFETY: the argument is the program's context.
    Some(Cookie(unsafe { aya_ebpf::helpers::generated::bpf_get_attach_cookie(context.as_ptr()) }))
}

/// As [`of`], for a probe at which a call of `thread` returns.
#[cfg(not(feature = "legacy"))]
#[inline(always)]
pub fn of_return(context: &impl EbpfContext, _thread: &Thread) -> Option<Cookie> {
    of(context)
}

/// Linux 5.10 has no attach cookies, so user space puts the cookie among the attributes of the probe's perf event. While
/// the program runs, the task points to the probe, and each probe has a list of its events, which is that one alone. See
/// `uprobe_dispatcher` and `trace_uprobe_filter_add` in
/// <https://github.com/gregkh/linux/blob/v5.10.200/kernel/trace/trace_uprobe.c>.
#[cfg(feature = "legacy")]
#[inline(always)]
pub fn of(_context: &impl EbpfContext) -> Option<Cookie> {
    in_event(dispatch_data()?)
}

/// A return probe is told where its function was entered. If the only open call was entered there, it has the
/// cookie, which halves the reads.
#[cfg(feature = "legacy")]
#[inline(always)]
pub fn of_return(_context: &impl EbpfContext, thread: &Thread) -> Option<Cookie> {
    let dispatch = dispatch_data()?;
    let address = || kernel::read_kernel(dispatch, config!(kernel.legacy.dispatch_address));
    if thread.depth == 1 && address() == Some(thread.entered_at) {
        Some(thread.open[0].cookie)
    } else {
        in_event(dispatch)
    }
}

/// The kernel's address of the `uprobe_dispatch_data` of the probe that has fired.
#[cfg(feature = "legacy")]
#[inline(always)]
fn dispatch_data() -> Option<u64> {
    let utask = kernel::read_kernel(kernel::current_task(), config!(kernel.task_utask))?;
    kernel::read_kernel(utask, config!(kernel.legacy.utask_dispatch))
}

/// The list of events is empty if the event is being closed at this moment.
#[cfg(feature = "legacy")]
#[inline(always)]
fn in_event(dispatch: u64) -> Option<Cookie> {
    let word = kernel::read_kernel::<u64>;
    let probe = word(dispatch, config!(kernel.legacy.dispatch_probe))?;
    let list = word(probe, config!(kernel.legacy.probe_event))? + u64::from(config!(kernel.legacy.event_list));
    let first = word(list, 0).filter(|first| *first != list)?;
    word(first.wrapping_add_signed(config!(kernel.legacy.list_cookie).into()), 0).map(Cookie)
}

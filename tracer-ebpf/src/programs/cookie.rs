//! Reads the cookie of the probe that has fired.

use aya_ebpf::EbpfContext;
use gputrace_ebpf::control::Cookie;

#[cfg(not(feature = "legacy"))]
#[inline(always)]
pub fn of(context: &impl EbpfContext) -> Option<Cookie> {
    // SAFETY: the argument is the program's context.
    Some(Cookie(unsafe { aya_ebpf::helpers::generated::bpf_get_attach_cookie(context.as_ptr()) }))
}

/// Linux 5.10 has no attach cookies, so user space puts the cookie among the attributes of the probe's perf event. While
/// the program runs, the task points to the probe, and each probe has a list of its events, which is that one alone. See
/// `uprobe_dispatcher` and `trace_uprobe_filter_add` in
/// <https://github.com/gregkh/linux/blob/v5.10.200/kernel/trace/trace_uprobe.c>.
///
/// The list is empty if the event is being closed at this moment.
#[cfg(feature = "legacy")]
#[inline(always)]
pub fn of(_context: &impl EbpfContext) -> Option<Cookie> {
    use crate::{kernel, maps::config};
    let word = kernel::read_kernel::<u64>;
    let utask = word(kernel::current_task(), config!(kernel.task_utask))?;
    let probe = word(word(utask, config!(kernel.legacy.utask_dispatch))?, config!(kernel.legacy.dispatch_probe))?;
    let list = word(probe, config!(kernel.legacy.probe_event))? + u64::from(config!(kernel.legacy.event_list));
    let first = word(list, 0).filter(|first| *first != list)?;
    word(first.wrapping_add_signed(config!(kernel.legacy.list_cookie).into()), 0).map(Cookie)
}

//! Calls, by function and by the stack that made them.

use super::{Detail, Table, Value, key_of, stack_key};
use crate::{
    report::{Call, CallStack, Frame, Stack, or_unknown},
    text::{self, bytes, counted, duration},
    tui::{
        style::{DIM, RED},
        view::View,
    },
};

pub const ONLY_ALLOCATIONS: &str =
    "By default only allocations record their stack. Trace with --stacks all for the rest.";

pub static CALLS: Table<Call> = Table {
    caption: "host time, not GPU time",
    rows: |view| &view.report.calls,
    why_empty: |view| if view.report.run.traces_host() { "No traced call." } else { "No CUDA call." }.into(),
    columns: &[
        ("function", 0, |call| Value::text(&*call.name)),
        ("count", 1, |call| Value::Count(Some(call.count))),
        ("lost", 4, |call| Value::Trouble(Some(call.lost))),
        ("errors", 2, |call| Value::Trouble(call.errors)),
        ("bytes", 7, |call| Value::worded(call.bytes.map(|bytes| bytes as f64), call.bytes_text())),
        ("bandwidth", 7, |call| Value::worded(call.bytes_per_second, call.bandwidth_text())),
        ("total", 3, |call| Value::Time(call.total_ns)),
        ("mean", 9, |call| Value::Time(call.mean_ns)),
        ("p50", 5, |call| Value::Time(call.p50_ns)),
        ("p90", 10, |call| Value::Time(call.p90_ns)),
        ("p99", 6, |call| Value::Time(call.p99_ns)),
        ("p99.9", 11, |call| Value::Time(call.p999_ns)),
        ("max", 8, |call| Value::Time(call.max_ns)),
    ],
    main: "total",
    key: |call| key_of(&call.name),
    depth: None,
    stack: |_| None,
    detail: call,
};

fn call(call: &Call, view: &View) -> Detail {
    let times = [
        ("total", call.total_ns),
        ("mean", call.mean_ns),
        ("min", call.min_ns),
        ("p50", call.p50_ns),
        ("p90", call.p90_ns),
        ("p99", call.p99_ns),
        ("p99.9", call.p999_ns),
        ("max", call.max_ns),
    ];
    let times = times.map(|(name, ns)| format!("{name} {}", or_unknown(ns, duration))).join(", ");
    let probe =
        call.probe_percent().map(|percent| format!("The probes are about {} of the mean.", text::percent(percent)));
    let detail = Detail::new(&*call.name)
        .fact(format!("{}: {times}", counted(call.count, "call")))
        .facts((call.lost > 0).then(|| format!("The percentiles lack {}.", counted(call.lost, "lost call"))), RED)
        .facts(call.error_codes.iter().map(|error| error.text()), RED)
        .facts(call.answers_text(), DIM)
        .facts(probe, DIM);
    made_by(detail, view, |name| name == &*call.name)
}

/// Adds the stacks that called the functions that are `wanted`.
pub fn made_by(detail: Detail, view: &View, wanted: impl Fn(&str) -> bool) -> Detail {
    let sites = view.report.churn.iter().filter(|site| wanted(&site.origin.allocator));
    let callers = view.report.call_stack_rows().iter().filter(|caller| wanted(&caller.name));
    detail
        .stacks(
            sites,
            |site| (site.origin.stack.as_ref(), site.origin.pid),
            |site| format!("{} of {}", counted(site.allocs, "allocation"), bytes(site.bytes_allocated)),
        )
        .stacks(callers, |caller| (caller.stack.as_ref(), caller.pid), caller_text)
        .or_else(ONLY_ALLOCATIONS)
}

fn caller_text(caller: &CallStack) -> String {
    format!("{} of {} in {}", counted(caller.count, "call"), caller.name, or_unknown(caller.total_ns, duration))
}

pub fn place<'a>(stack: Option<&Stack>) -> Value<'a> {
    stack.and_then(Stack::place).map(Frame::brief).map_or(Value::dim("(no stack)"), Value::text)
}

pub static CALLERS: Table<CallStack> = Table {
    caption: "host time, without allocations",
    rows: |view| view.report.call_stack_rows(),
    why_empty: |_| format!("{ONLY_ALLOCATIONS} Allocations are under Memory."),
    columns: &[
        ("called at", 0, |caller| place(caller.stack.as_deref())),
        ("function", 2, |caller| Value::text(&*caller.name)),
        ("pid", 5, |caller| Value::id(caller.pid.map(|pid| pid.0))),
        ("count", 3, |caller| Value::Count(Some(caller.count))),
        ("total", 1, |caller| Value::Time(caller.total_ns)),
        ("mean", 4, |caller| Value::Time(caller.total_ns.and_then(|ns| ns.checked_div(caller.count)))),
    ],
    main: "total",
    key: |caller| key_of((caller.pid, &caller.name, stack_key(caller.stack.as_ref()))),
    depth: None,
    stack: |caller| caller.stack.as_deref(),
    detail: |caller, _| {
        let detail = Detail::new(&*caller.name).fact(caller_text(caller));
        detail.stack(caller.stack.as_ref(), caller.pid, format!("Stack of {}", caller.name))
    },
};

//! Where the host's time in calls goes.

use crate::report::{
    Frame, Measure, Stack, Subject,
    html::{charts::Width, page::Page},
};

pub fn fill(page: &mut Page<'_>) {
    let report = page.report;
    page.latency();
    page.table("By function", &report.calls)
        .code("function", |call| call.name.to_string())
        .text("layer", |call| call.layer.name().into())
        .count("calls", |call| call.count)
        .count("lost", |call| call.lost)
        .optional()
        .count("errors", |call| call.errors)
        .time("total", |call| call.total_ns)
        .bar()
        .time("mean", |call| call.mean_ns)
        .percent("probe", |call| call.probe_percent())
        .time("min", |call| call.min_ns)
        .time("p50", |call| call.p50_ns)
        .time("p90", |call| call.p90_ns)
        .time("p99", |call| call.p99_ns)
        .time("p99.9", |call| call.p999_ns)
        .time("max", |call| call.max_ns)
        .figure("bytes", |call| (call.bytes_text(), call.bytes.map(|bytes| bytes as f64)))
        .figure("bandwidth", |call| (call.bandwidth_text(), call.bytes_per_second))
        .optional()
        .details(|call| {
            call.error_codes.iter().map(|error| error.text()).chain(call.answers_text()).collect::<Vec<_>>()
        })
        .add();
    let per_thread = "100% is all of one thread's time. A call counts in the interval in which it returned.";
    for (title, metric, note) in
        [("Time in calls", "time_percent", per_thread), ("Calls a second", "calls_per_second", "")]
    {
        page.chart(title, Width::Half, note, |series| {
            matches!(series.subject, Subject::Calls(_)) && series.metric == metric
        });
    }
    page.flames(&[Measure::Time]);
    page.table("By stack", report.call_stack_rows())
        .code("function", |row| row.name.to_string())
        .code("from", |row| place(row.stack.as_deref()))
        .pid(|row| row.pid)
        .count("calls", |row| row.count)
        .time("total", |row| row.total_ns)
        .bar()
        .stack(|row| row.stack.as_deref())
        .add();
}

/// Empty without a stack.
pub fn place(stack: Option<&Stack>) -> String {
    stack.and_then(Stack::place).map(Frame::brief).unwrap_or_default()
}

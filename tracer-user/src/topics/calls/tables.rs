//! The tables of calls: by function, by stack, the slowest, the last, and those that wait or have not returned.

use std::io;

use serde_json::json;

use crate::{
    probes::api::{self, Layer},
    report::{
        Call, CallStack, DeviceState, Event, Frame, InFlight, Report, SlowCall, Stack, Wait, metric_text, or_unknown,
        tables::{column::*, *},
    },
    samplers::Metric,
    text::{self, counted, duration},
    topics::sampling::rows::error_text,
};

pub const ONLY_ALLOCATIONS: &str =
    "By default only allocations record their stack. Trace with --stacks all for the rest.";

const ONE_CALL: &str = "Time on the host from this call's entry to its return. It is not GPU time.";

/// Blank without a stack.
pub fn place_of<'a>(stack: Option<&Stack>) -> Value<'a> {
    Value::or_blank(stack.and_then(Stack::place).map(Frame::brief))
}

/// Adds the stacks that called the functions that are `wanted`.
pub fn made_by(detail: Detail, report: &Report, wanted: impl Fn(&str) -> bool) -> Detail {
    let sites = report.churn.iter().filter(|site| wanted(&site.origin.allocator));
    let callers = report.call_stack_rows().iter().filter(|caller| wanted(&caller.name));
    Detail { why_no_stack: ONLY_ALLOCATIONS, ..detail }
        .stacks(
            sites,
            |site| (site.origin.stack.as_ref(), site.origin.pid),
            |site| format!("{} of {}", counted(site.allocs, "allocation"), text::bytes(site.bytes_allocated)),
        )
        .stacks(callers, |caller| (caller.stack.as_ref(), caller.pid), caller_text)
}

pub static CALLS: Table<Call> = Table {
    about: About {
        key: "calls",
        title: "Calls",
        short_title: Some("Functions"),
        caption: "host time, not GPU time",
        tab: Tab::Calls,
        needs_every_site: true,
        presence: |_, _| Presence::Always,
        why_empty: |report| why_no_calls(report).into(),
        notes: notes_on_calls,
        text_rows: usize::MAX,
        summary_rows: 5,
        ..About::DEFAULT
    },
    rows: |report| (&report.calls).into(),
    columns: &[
        (code("function", NAME), |call| (&call.name).into()),
        (label("layer", 14).when(|_, medium| medium == Medium::Html), |call| call.layer.name().into()),
        (count("count", 1), |call| call.count.into()),
        (error(), |row| Value::error(row.error_percent)),
        (trouble("lost", 4), |call| call.lost.into()),
        (trouble("errors", 2), |call| call.errors.into()),
        (bytes("bytes", 7), |call| Value::spelled(call.bytes_text(), call.bytes.map(|bytes| bytes as f64))),
        (rate("bandwidth", 7), |call| Value::from(call.bytes_per_second).only_if(call.is_host_copy())),
        (time("total", 3).main(), |call| call.total_ns.into()),
        (time("mean", 9), |call| call.mean_ns.into()),
        (percent("probe", 12), probe_share),
        (time("min", 13), |call| call.min_ns.into()),
        (time("p50", 5), |call| call.p50_ns.into()),
        (time("p90", 10), |call| call.p90_ns.into()),
        (time("p99", 6), |call| call.p99_ns.into()),
        (time("p99.9", 11), |call| call.p999_ns.into()),
        (time("max", 8), |call| call.max_ns.into()),
    ],
    csv: Csv::Members(|call| {
        let [codes, answers] =
            [&call.error_codes, &call.answers].map(|all| all.iter().map(|it| it.text()).collect::<Vec<_>>().join("; "));
        members(call, json!({"error_codes": codes, "answers": answers}))
    }),
    detail: |detail, call| {
        let lost = (call.lost > 0).then(|| format!("The percentiles lack {}.", counted(call.lost, "lost call")));
        let errors = call.error_codes.iter().map(|error| error.text());
        detail.facts(lost.into_iter().chain(errors), Tone::Alert).facts(call.answers_text(), Tone::Dim)
    },
    related: |detail, call, report| made_by(detail, report, |name| name == &*call.name),
    ..Table::DEFAULT
};

fn probe_share(call: &Call) -> Value<'_> {
    let words = |share: f64| if share < 1.0 { "<1%".into() } else { format!("~{share:.0}%") };
    Value::spelled(or_unknown(call.probe_percent(), words), call.probe_percent())
}

fn why_no_calls(report: &Report) -> &'static str {
    if report.processes.iter().any(|process| process.has_unprobed_cuda) {
        "Unknown: a file with CUDA functions was left without probes. A note says why."
    } else if report.run.traces_host() {
        "None: no traced function was called while gputrace was attached."
    } else if report.has_cuda() {
        "None: CUDA was loaded, but no traced function was called while gputrace was attached."
    } else {
        "None: no CUDA library was mapped while gputrace was attached. If CUDA runs in another process, such as a \
         worker, trace that one. `gputrace doctor --pid N` shows what would be probed."
    }
}

fn notes_on_calls(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    for call in &report.calls {
        notes.extend(call.error_codes.iter().map(|error| format!("{} failed: {}", call.name, error.text())));
        notes.extend(call.answers_text().map(|answer| format!("{} answered: {answer}", call.name)));
    }
    if report.calls.iter().any(|call| call.layer == Layer::Host && &*call.name == "free") {
        notes.push("free has no return probe, so its time and errors are unknown.".into());
    }
    if report.calls.iter().any(|call| call.p50_ns.is_some()) {
        notes.push(match report.overhead.as_ref().and_then(|overhead| overhead.cost.inside_ns) {
            Some(ns) => format!(
                "About {} of every latency is the probe's own, and more where a call makes other traced calls. The \
                 probe column estimates that share of the mean.",
                duration(ns)
            ),
            None => "Every latency includes some of the probe's own time, which could not be measured.".into(),
        });
    }
    notes
}

pub static IN_FLIGHT: Table<InFlight> = Table {
    about: About {
        key: "in_flight",
        title: "Calls in flight",
        short_title: Some("In flight"),
        caption: "not returned, oldest first",
        tab: Tab::Calls,
        is_urgent: true,
        presence: |_, medium| Presence::always_if(medium == Medium::Ui),
        why_empty: |report| {
            if report.is_live { "No call is in flight." } else { "No call was in flight at the end." }.into()
        },
        why_no_stack: "Its stack is unknown.",
        layout: Layout::Paragraphs,
        opened_rows: 5,
        summary_rows: 5,
        ..About::DEFAULT
    },
    rows: |report| (&report.in_flight).into(),
    columns: &[
        (code("function", NAME), |call| (&call.name).into()),
        (place("called at", 6), |call| place_of(call.stack.as_deref())),
        (pid(5), |call| call.pid.into()),
        (label("thread", 3), |call| format!("{} {}", call.thread, call.thread_name).into()),
        (label("region", 4), |call| Value::or_blank(call.region.as_ref())),
        (status("state", 2), |call| call.state_text().into()),
        (time("age", 1).main().means("How long ago the call began. A long wait need not be a hang."), |call| {
            Value::spelled(call.age_text(), Some(call.age_ns as f64))
        }),
    ],
    csv: Csv::Members(|call| json!(call)),
    stack: |call| call.stack.as_ref(),
    identity: Some(|call| identity_of((call.pid, call.thread, &call.name))),
    detail: |detail, call| {
        let pid = or_unknown(call.pid, |pid| pid.to_string());
        let region = call.region.as_ref().map(|region| format!(", in {region}")).unwrap_or_default();
        let early = if call.before_attach { ", since before its probe was set" } else { "" };
        let whose = format!("thread {} ({}) of pid {pid}{region}{early}", call.thread, call.thread_name);
        detail.headline(format!("{} for {}, {}: {whose}", call.name, call.age_text(), call.state_text()))
    },
    ..Table::DEFAULT
};

pub static WAITS: Table<Wait> = Table {
    about: About {
        key: "waits",
        title: "Waits",
        caption: "a long one that is awake is spinning",
        tab: Tab::Calls,
        needs_every_site: true,
        notes: |report| Vec::from_iter(report.waits.iter().find_map(Wait::caveat).map(String::from)),
        ..About::DEFAULT
    },
    rows: |report| (&report.waits).into(),
    columns: &[
        (code("function", NAME), |wait| (&wait.name).into()),
        (count("count", 5), |wait| wait.count.into()),
        (time("total", 1).main(), |wait| wait.total_ns.into()),
        (time("on CPU", 3), |wait| wait.cpu_ns.into()),
        (time("preempted", 6), |wait| wait.preempted_ns.into()),
        (time("asleep", 4), |wait| wait.asleep_ns.into()),
        (percent("awake", 2), |wait| wait.awake_percent().into()),
    ],
    csv: Csv::Members(|wait| json!(wait)),
    detail: |detail, wait| detail.facts(wait.caveat().map(String::from), Tone::Dim),
    related: |detail, wait, report| made_by(detail, report, |name| name == &*wait.name),
    ..Table::DEFAULT
};

pub static SLOW_CALLS: Table<SlowCall> = Table {
    about: About {
        key: "slow_calls",
        title: "Slow calls",
        short_title: Some("Slowest"),
        caption: "with the GPU's state then",
        tab: Tab::Calls,
        why_no_stack: ONLY_ALLOCATIONS,
        notes: |report| {
            let note =
                "Where a call may have waited for several GPUs, the row has the most throttled, or else the busiest.";
            let several = report.slow_calls.iter().any(|call| call.gpus.len() > 1).then_some(note);
            let lineless = report.slow_calls.iter().any(|call| call.stack.is_none()).then_some(ONLY_ALLOCATIONS);
            several.into_iter().chain(lineless).map(String::from).collect()
        },
        ..About::DEFAULT
    },
    rows: |report| (&report.slow_calls).into(),
    columns: &[
        (code("function", NAME), |call| (&call.name).into()),
        (place("called at", 3), |call| place_of(call.stack.as_deref())),
        (pid(7), |call| call.pid.into()),
        (time("at", 4), |call| call.start_ns.into()),
        (time("took", 1).main().means(ONE_CALL), |call| call.duration_ns.into()),
        (time("p50", 5), |call| call.p50_ns.into()),
        (id("GPU", 3).when(|report, _| report.gpus.len() > 1), |call| likeliest(call).map(|gpu| gpu.index).into()),
        (percent("utilization", 2).when(has_gpus), |call| state(call, Metric::UtilizationPercent)),
        (count("SM clock", 7).when(has_gpus), |call| state(call, Metric::SmClockMhz)),
        (bytes("memory used", 8).when(has_gpus), |call| state(call, Metric::MemoryUsedBytes)),
        (percent("throttled", 6).when(has_gpus), |call| state(call, Metric::ThrottledPercent)),
        (time("sample offset", 9).unless_zero(), |call| {
            Value::or_blank(likeliest(call).map(|gpu| gpu.sample_offset_ns))
        }),
    ],
    csv: Csv::Rows(write_slow_calls),
    stack: |call| call.stack.as_ref(),
    identity: Some(|call| identity_of((call.pid, call.thread, call.start_ns))),
    detail: |detail, call| {
        let states = call.gpus.iter().map(|gpu| gpu.text("the call"));
        detail.facts(states, Tone::Plain).facts([format!("It was made in thread {}.", call.thread)], Tone::Dim)
    },
    ..Table::DEFAULT
};

fn has_gpus(report: &Report, _: Medium) -> bool {
    !report.gpus.is_empty()
}

/// The GPU that was the most throttled during a call, or else the busiest.
fn likeliest(call: &SlowCall) -> Option<&DeviceState> {
    let percent = |gpu: &DeviceState, metric| gpu.metrics.get(&metric).copied().flatten().map(|share| share as u64);
    call.gpus
        .iter()
        .max_by_key(|gpu| (percent(gpu, Metric::ThrottledPercent), percent(gpu, Metric::UtilizationPercent)))
}

fn state<'a>(call: &SlowCall, metric: Metric) -> Value<'a> {
    let value = likeliest(call).and_then(|gpu| *gpu.metrics.get(&metric)?);
    Value::spelled(or_unknown(value, |value| metric_text(metric, value)), value)
}

fn write_slow_calls(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for call in &report.slow_calls {
        let cells = json!({"pid": call.pid, "name": call.name, "layer": call.layer, "at_ns": call.start_ns,
                           "total_ns": call.duration_ns, "gpus": null, "stack": stack_text(call.stack.as_deref())});
        sheet.row("slow_calls", call, cells.clone())?;
        for gpu in &call.gpus {
            for (metric, mean) in &gpu.metrics {
                let state = json!({"index": gpu.index, "metric": metric, "mean": mean, "stack": null});
                sheet.row("slow_call_gpus", &cells, state)?;
            }
        }
    }
    Ok(())
}

pub static CALL_STACKS: Table<CallStack> = Table {
    about: About {
        key: "call_stacks",
        title: "Calls by stack",
        short_title: Some("Callers"),
        caption: "host time, without allocations",
        tab: Tab::Calls,
        needs_every_site: true,
        presence: |_, medium| Presence::always_if(medium == Medium::Ui),
        why_empty: |_| format!("{ONLY_ALLOCATIONS} Allocations are under Memory."),
        layout: Layout::Paragraphs,
        text_rows: 10,
        opened_rows: 10,
        ..About::DEFAULT
    },
    rows: |report| report.call_stack_rows().into(),
    columns: &[
        (code("function", 2), |caller| (&caller.name).into()),
        (place("called at", NAME), |caller| match place_of(caller.stack.as_deref()) {
            Value::Blank => Value::toned("(no stack)", Tone::Dim),
            place => place,
        }),
        (pid(5), |caller| caller.pid.into()),
        (count("count", 3), |caller| caller.count.into()),
        (error(), |row| Value::error(row.error_percent)),
        (time("total", 1).main(), |caller| caller.total_ns.into()),
        (time("mean", 4), |caller| caller.total_ns.and_then(|ns| ns.checked_div(caller.count)).into()),
    ],
    csv: Csv::Rows(|report, sheet| {
        report.call_stacks.iter().try_for_each(|row| {
            let stack = json!({"stack": stack_text(row.stack.as_deref())});
            sheet.row("call_stacks", CallStack { stack: None, ..row.clone() }, stack)
        })
    }),
    stack: |caller| caller.stack.as_ref(),
    identity: Some(|caller| identity_of((caller.pid, &caller.name, stack_identity(caller.stack.as_ref())))),
    detail: |detail, caller| {
        detail.headline(format!("{}, pid {}", caller_text(caller), or_unknown(caller.pid, |pid| pid.to_string())))
    },
    ..Table::DEFAULT
};

fn caller_text(caller: &CallStack) -> String {
    let error = caller.error_percent.map(|error| format!(" ({})", error_text(error))).unwrap_or_default();
    format!("{}{error} of {} in {}", counted(caller.count, "call"), caller.name, or_unknown(caller.total_ns, duration))
}

pub static LAST_CALLS: Table<Event> = Table {
    about: About {
        key: "last_calls",
        title: "Last calls",
        tab: Tab::Processes,
        presence: |_, medium| Presence::only_if(medium != Medium::Ui),
        notes: |Report { events, .. }| {
            let dropped =
                (events.dropped > 0).then(|| format!("; {} more are in the totals only", text::count(events.dropped)));
            vec![format!("The capture keeps {}{}.", counted(events.kept, "single call"), dropped.unwrap_or_default())]
        },
        ..About::DEFAULT
    },
    rows: |report| (&report.events.last).into(),
    columns: &[
        (code("function", NAME), |event| event.function.as_ref().map(|function| &function.name).into()),
        (pid(4), |event| event.pid.into()),
        (id("thread", 4), |event| event.thread.into()),
        (time("at", 1), |event| {
            Value::spelled(format!("{:.6} s", event.start_ns as f64 / 1e9), Some(event.start_ns as f64))
        }),
        (bytes("bytes", 3), |event| Value::or_blank(event.bytes)),
        (time("took", 2).means(ONE_CALL), |event| event.returned.map(|(ns, _)| ns).into()),
        (status("status", 2).means("What the call returned. An error can be that of an earlier kernel."), |event| {
            let name = |code| api::error_name(event.function.as_ref()?.layer, code);
            let words =
                |code| if code == 0 { "ok".into() } else { name(code).unwrap_or_else(|| format!("error {code}")) };
            event.returned.map(|(_, code)| words(code)).into()
        }),
    ],
    csv: Csv::None,
    ..Table::DEFAULT
};

//! Calls that have not returned, and how those that wait spend their time.

use super::{Detail, Table, Value, calls::made_by, key_of};
use crate::{
    report::{InFlight, Wait, or_unknown},
    text::duration,
    tui::{style::DIM, view::Origin},
};

pub static IN_FLIGHT: Table<InFlight> = Table {
    caption: "not returned",
    rows: |view| &view.report.in_flight,
    why_empty: |view| match view.origin {
        Origin::Live => "No call is in flight.".into(),
        Origin::Saved => "No call was in flight at the end.".into(),
    },
    columns: &[
        ("in flight", 0, |call| Value::text(&*call.name)),
        ("pid", 5, |call| Value::id(call.pid.map(|pid| pid.0))),
        ("thread", 3, |call| Value::text(format!("{} {}", call.thread, call.thread_name))),
        ("region", 4, |call| Value::dim(call.region.as_deref().unwrap_or_default())),
        ("state", 2, |call| Value::text(call.state_text())),
        ("age", 1, |call| Value::worded(Some(call.age_ns as f64), call.age_text())),
    ],
    main: "age",
    key: |call| key_of((call.pid, call.thread, &call.name)),
    depth: None,
    stack: |call| call.stack.as_deref(),
    detail: |call, _| {
        let pid = or_unknown(call.pid, |pid| pid.to_string());
        Detail::new(&*call.name)
            .fact(format!("In flight for {}, {}.", call.age_text(), call.state_text()))
            .facts([format!("thread {} ({}) of pid {pid}", call.thread, call.thread_name)], DIM)
            .facts(call.before_attach.then(|| "It began before the attach.".into()), DIM)
            .stack(call.stack.as_ref(), call.pid, format!("Stack of {}", call.name))
            .or_else("Its stack is unknown.")
    },
};

pub static WAITS: Table<Wait> = Table {
    caption: "spinning or asleep",
    rows: |view| &view.report.waits,
    why_empty: |_| "No synchronising call.".into(),
    columns: &[
        ("function", 0, |wait| Value::text(&*wait.name)),
        ("count", 5, |wait| Value::Count(Some(wait.count))),
        ("total", 1, |wait| Value::Time(Some(wait.total_ns))),
        ("on CPU", 3, |wait| Value::Time(Some(wait.cpu_ns))),
        ("asleep", 4, |wait| Value::Time(Some(wait.asleep_ns))),
        ("preempted", 6, |wait| Value::Time(Some(wait.preempted_ns))),
        ("awake", 2, |wait| Value::Percent(wait.awake_percent())),
    ],
    main: "total",
    key: |wait| key_of(&wait.name),
    depth: None,
    stack: |_| None,
    detail: |wait, view| {
        let [total, cpu, asleep, preempted] =
            [wait.total_ns, wait.cpu_ns, wait.asleep_ns, wait.preempted_ns].map(duration);
        let fact = format!("Of {total}: {cpu} on a CPU, {asleep} asleep, {preempted} waiting for a CPU.");
        made_by(Detail::new(&*wait.name).fact(fact).facts(wait.caveat().map(String::from), DIM), view, |name| {
            name == &*wait.name
        })
    },
};

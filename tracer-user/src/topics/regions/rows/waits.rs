//! The calls that have not returned, and how synchronising calls spend their time.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::Serialize;

use crate::{
    model::{Function, Merge, Recording, Waited},
    probes::api::{self, Kind, Layer},
    report::{Stack, StackCache, or_unknown, pid},
    symbols::Cut,
    target::Pid,
    text,
};

/// An outermost call that was open when its process was last looked at.
#[derive(Clone, Debug, Serialize)]
pub struct InFlight {
    pub pid: Option<Pid>,
    pub thread: u32,
    pub thread_name: Arc<str>,
    pub name: Arc<str>,
    pub layer: Layer,
    pub age_ns: u64,
    /// Whether it began before the attach, and so is older than `age_ns`.
    pub before_attach: bool,
    /// Whether its thread was running or ready to, and not asleep or stopped.
    pub running: Option<bool>,
    /// The innermost region that the call is in.
    pub region: Option<Arc<str>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

impl InFlight {
    /// Returns text such as `3.20 s`, or `≥3.20 s`.
    pub fn age_text(&self) -> String {
        format!("{}{}", if self.before_attach { "≥" } else { "" }, text::duration(self.age_ns))
    }

    pub fn state_text(&self) -> String {
        or_unknown(self.running, |running| if running { "running" } else { "asleep" }.into())
    }
}

pub(crate) fn in_flight(recording: &Recording, stacks: &mut StackCache) -> Vec<InFlight> {
    let tables = &recording.tables;
    let mut rows = Vec::new();
    for (process, underway) in &tables.regions.underway {
        rows.extend(underway.calls.iter().map(|call| {
            let stack = stacks.of(recording, call.stack);
            InFlight {
                pid: pid(recording, *process),
                thread: call.thread,
                thread_name: call.thread_name.clone(),
                name: call.function.name.clone(),
                layer: call.function.layer,
                age_ns: call.age_ns,
                before_attach: call.before_attach,
                running: call.running,
                region: tables.regions.lineage(call.region).next().map(|region| region.name.clone()),
                stack_end: stack.as_ref().and_then(|stack| stack.cut),
                stack,
            }
        }));
    }
    rows.sort_by_key(|row| Reverse(row.age_ns));
    rows
}

/// The outermost calls of one synchronising function, over all processes. The last three add up to `total_ns`.
#[derive(Clone, Debug, Serialize)]
pub struct Wait {
    pub name: Arc<str>,
    pub layer: Layer,
    pub count: u64,
    pub total_ns: u64,
    pub cpu_ns: u64,
    pub asleep_ns: u64,
    /// The time in which the thread was ready to run, and without a CPU.
    pub preempted_ns: u64,
    /// Whether the function only polls. A wait is then a run of its calls, and the split is estimated from the pauses
    /// in that.
    pub polling: bool,
}

/// Says how far to trust the rows of functions that poll.
const POLLING: &str = "A polling function's waits are runs of calls that found the work unfinished. Pauses of \
    50 µs or more between them are taken for sleep, though the thread may have worked or been preempted.";

/// Says whether the function of this name only asks whether work has finished.
pub(crate) fn polls(name: &str) -> bool {
    api::row_for_symbol(name.as_bytes()).is_some_and(|row| row.kind == Kind::Poll)
}

impl Wait {
    pub(crate) fn caveat(&self) -> Option<&'static str> {
        self.polling.then_some(POLLING)
    }

    /// Returns the share of its time in which the thread held a CPU or asked for one.
    pub fn awake_percent(&self) -> Option<f64> {
        let awake_ns = self.total_ns.saturating_sub(self.asleep_ns);
        (self.total_ns != 0).then(|| 100.0 * awake_ns as f64 / self.total_ns as f64)
    }
}

pub(crate) fn waits(recording: &Recording) -> Vec<Wait> {
    let mut functions = BTreeMap::<&Function, Waited>::new();
    for ((_, function), waited) in &recording.total.waits {
        functions.entry(function).or_default().absorb(waited);
    }
    let row = |(function, Waited { count, total_ns, asleep_ns, preempted_ns }): (&Function, Waited)| Wait {
        name: function.name.clone(),
        layer: function.layer,
        count,
        total_ns,
        cpu_ns: total_ns.saturating_sub(asleep_ns).saturating_sub(preempted_ns),
        asleep_ns,
        preempted_ns,
        polling: polls(&function.name),
    };
    let mut rows: Vec<_> = functions.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.total_ns));
    rows
}

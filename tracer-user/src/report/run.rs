//! Describes how the run was traced, and what the tracing cost.

use serde::Serialize;

use crate::{
    model::{Interval, ProbeCost, Recording},
    probes::Layers,
    target::{Pid, ProcessId},
};

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// RFC 3339, in UTC.
    pub started: Option<String>,
    /// The time that was traced.
    pub elapsed_ns: u64,
    /// The time between merged captures, which `elapsed_ns` leaves out.
    pub untraced_ns: u64,
    pub label: Option<String>,
    pub ending: Option<String>,
    /// Whether it is of `gputrace dump`, which sees no calls.
    pub dump: bool,
    /// Whether the heap and anonymous mappings were traced.
    pub host: bool,
    /// If `memcpy` and `memmove` were traced, the smallest size that was recorded.
    pub host_copies_min: Option<u64>,
    /// Whether launches had no probes, so the kernels that ran are unknown.
    pub no_launches: bool,
    /// Whether frequent calls are traced only in windows now, or were at the end.
    pub sampled: bool,
    /// Which of CUDA's layers had probes. `None` if merged captures differ in that.
    pub layers: Option<Layers>,
    /// The note of each filter that was applied.
    #[serde(skip)]
    pub(crate) filters: Vec<String>,
    /// What `--max-overhead` gave up, in order.
    pub shed: Vec<crate::collect::Shed>,
    pub links: Option<String>,
    pub kernel_release: Option<String>,
    pub tracer_version: Option<String>,
}

impl Run {
    /// Such as `Traced for 20.0 s from 2026-01-02T03:04:05Z; the target exited`.
    pub(crate) fn span_text(&self) -> String {
        let started = self.started.as_ref().map(|time| format!(" from {time}")).unwrap_or_default();
        let ending =
            self.ending.as_ref().filter(|_| !self.dump).map(|ending| format!("; {ending}")).unwrap_or_default();
        format!(
            "{} {}{started}{ending}",
            if self.dump { "Dumped in" } else { "Traced for" },
            crate::text::duration(self.elapsed_ns)
        )
    }

    /// What the report has been narrowed to. Each filter's note goes on to say what it leaves whole.
    pub(crate) fn filter_texts(&self) -> impl Iterator<Item = String> {
        self.filters.iter().filter_map(|note| note.split(". ").next()).map(|filter| {
            format!("{}. The notes on quality say which figures stay whole.", filter.trim_end_matches('.'))
        })
    }

    /// Whether it has anything to trace in a process without CUDA.
    pub fn traces_host(&self) -> bool {
        self.host || self.host_copies_min.is_some()
    }

    pub(crate) fn new(recording: &Recording) -> Self {
        let run = &recording.meta.run;
        let known = |text: &String| (!text.is_empty()).then(|| text.clone());
        let started = jiff::Timestamp::from_second(run.started_unix_ns.div_euclid(1_000_000_000));
        Self {
            started: started.ok().filter(|_| run.started_unix_ns != 0).map(|time| time.to_string()),
            elapsed_ns: recording.total.traced_ns(),
            untraced_ns: recording.total.untraced_ns,
            label: run.label.clone(),
            ending: run.ending.clone(),
            dump: run.is_dump,
            host: run.host,
            host_copies_min: run.host_copies_min,
            no_launches: run.no_launches,
            sampled: run.is_sampled,
            layers: (!recording.meta.combined.has_mixed_layers).then_some(run.layers),
            filters: recording.meta.combined.filters.clone(),
            shed: recording.meta.shed.clone(),
            links: known(&run.links),
            kernel_release: known(&run.kernel_release),
            tracer_version: known(&run.tracer_version),
        }
    }
}

pub(crate) fn pid(recording: &Recording, process: ProcessId) -> Option<Pid> {
    recording.meta.processes.get(&process).map(|process| process.pid)
}

pub(crate) fn is_entry_only(recording: &Recording, process: ProcessId) -> bool {
    recording.meta.processes.get(&process).is_some_and(|process| process.entry_only || process.is_dumped)
}

/// Says whether the probes' share of a call was measured. Without it, no call's own time is known.
pub(crate) fn knows_own_times(recording: &Recording) -> bool {
    recording.meta.run.probe_cost.is_some_and(|cost| cost.inside_ns.is_some())
}

/// Time that the probes added to the target.
#[derive(Clone, Debug, Serialize)]
pub struct Overhead {
    /// This is always true, since `total_ns` is worked out from the calls and not measured.
    pub estimated: bool,
    #[serde(flatten)]
    pub cost: ProbeCost,
    pub total_ns: u64,
    pub busiest_thread_percent: Option<f64>,
    /// `busiest_thread_percent` for the last interval alone, or while sampling for the last several windows.
    #[serde(skip)]
    pub latest_percent: Option<f64>,
}

const SAMPLED_MEAN_NS: u64 = 30_000_000_000;

fn mean_percent<'a>(intervals: impl IntoIterator<Item = &'a Interval>) -> Option<f64> {
    let each = intervals.into_iter().map(|it| (it.overhead.busiest_thread_ns as f64, it.traced_ns() as f64));
    let (spent, traced) = each.fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    (traced > 0.0).then(|| 100.0 * spent / traced)
}

impl Overhead {
    pub(crate) fn new(recording: &Recording) -> Option<Self> {
        Some(Self {
            estimated: true,
            cost: recording.meta.run.probe_cost?,
            total_ns: recording.total.overhead.total_ns,
            busiest_thread_percent: mean_percent([&recording.total]),
            // One interval of a sampled run has a whole window's cost, or none.
            latest_percent: match recording.meta.run.is_sampled {
                true => mean_percent(
                    recording
                        .intervals
                        .iter()
                        .rev()
                        .take_while(|it| it.end_ns + SAMPLED_MEAN_NS > recording.elapsed_ns())
                        .map(|it| &**it),
                ),
                false => mean_percent(recording.intervals.last().map(|it| &**it)),
            },
        })
    }
}

pub(crate) const NO_LAUNCHES: &str = "Kernel launches were not probed (--no-launches), so kernels and their counts are \
    unknown, in graphs too, and an idle GPU is not looked for. Driver calls that the runtime makes inside a launch show \
    as the program's own. Polls of streams and events were not probed either.";

pub(crate) fn is_from_start(recording: &Recording, process: ProcessId) -> bool {
    recording.meta.processes.get(&process).is_some_and(|process| process.from_start)
}

//! The processes' counters from `/proc`, in total and over time.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use crate::{
    model::{Counters, Interval, Level, Merge, Recording},
    report::pid,
    target::{Pid, ProcessId},
};

/// Intervals are merged until a process has at most this many points in time.
const MAX_POINTS: usize = 120;

/// The lowest, highest and latest sample.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Extent<T = u64> {
    pub min: T,
    pub max: T,
    pub last: T,
}

impl From<Level> for Extent {
    fn from(level: Level) -> Self {
        Self { min: level.low, max: level.high, last: level.last }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ProcessCounters {
    pub pid: Option<Pid>,
    /// The workers before this one whose samples are included.
    #[serde(skip)]
    pub earlier_workers: u64,
    /// Each `Vm` and `Rss` line of its status, in bytes.
    pub memory: BTreeMap<Arc<str>, Extent>,
    pub threads: Option<Extent>,
    #[serde(flatten)]
    pub activity: Activity,
    /// This is empty in a live report.
    pub over_time: Vec<CountersPoint>,
}

/// What a process did between its samples.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Activity {
    pub user_ns: Option<u64>,
    pub system_ns: Option<u64>,
    pub cpu_percent: Option<f64>,
    pub busiest_thread_percent: Option<f64>,
    pub minor_faults: Option<u64>,
    pub major_faults: Option<u64>,
    pub voluntary_switches: Option<u64>,
    pub involuntary_switches: Option<u64>,
}

impl Activity {
    fn of(counters: &Counters) -> Self {
        Self {
            user_ns: counters.spent.map(|spent| spent.user_ns),
            system_ns: counters.spent.map(|spent| spent.system_ns),
            cpu_percent: counters.cpu_percent(),
            busiest_thread_percent: counters.busiest_thread_percent(),
            minor_faults: counters.spent.map(|spent| spent.minor_faults),
            major_faults: counters.spent.map(|spent| spent.major_faults),
            voluntary_switches: counters.by_thread.map(|threads| threads.voluntary_switches),
            involuntary_switches: counters.by_thread.map(|threads| threads.involuntary_switches),
        }
    }
}

/// The latest levels by `at_ns`, and the activity since the point before.
#[derive(Clone, Debug, Serialize)]
pub struct CountersPoint {
    pub at_ns: u64,
    pub memory: BTreeMap<Arc<str>, u64>,
    pub threads: Option<u64>,
    #[serde(flatten)]
    pub activity: Activity,
    pub load_average: Option<f64>,
}

/// Returns what `part` finds in the intervals, with the time at which each run of them ends.
pub(crate) fn over_time<T: Merge>(recording: &Recording, part: impl Fn(&Interval) -> Option<T>) -> Vec<(u64, T)> {
    let found = recording.intervals.iter().filter_map(|interval| Some((interval.end_ns, part(interval)?)));
    let found: Vec<_> = found.collect();
    let (stride, mut found) = (found.len().div_ceil(MAX_POINTS), found.into_iter());
    let merged = std::iter::from_fn(|| {
        found.by_ref().take(stride).reduce(|(_, mut sum), (end_ns, later)| {
            sum.absorb(&later);
            (end_ns, sum)
        })
    });
    merged.collect()
}

struct WithLoad(Counters, Option<Level>);

impl Merge for WithLoad {
    fn absorb(&mut self, later: &Self) {
        self.0.absorb(&later.0);
        self.1.absorb(&later.1);
    }
}

fn points(recording: &Recording, process: ProcessId) -> Vec<CountersPoint> {
    let machine = recording.meta.processes.get(&process).and_then(|it| it.hostname.as_deref());
    let points = over_time(recording, |it| Some(WithLoad(it.counters.get(&process)?.clone(), it.load_on(machine))));
    let point = |(at_ns, WithLoad(counters, load))| CountersPoint {
        at_ns,
        memory: counters.memory.iter().map(|(name, level)| (name.clone(), level.last)).collect(),
        threads: counters.threads.map(|level| level.last),
        activity: Activity::of(&counters),
        load_average: load.map(|level| level.last as f64 / 100.0),
    };
    points.into_iter().map(point).collect()
}

pub(crate) fn process_counters(recording: &Recording, with_points: bool) -> Vec<ProcessCounters> {
    let rows = recording.total.counters.iter().map(|(process, counters)| ProcessCounters {
        pid: pid(recording, *process),
        earlier_workers: recording.meta.processes.get(process).map_or(0, |it| it.earlier_workers),
        memory: counters.memory.iter().map(|(name, level)| (name.clone(), (*level).into())).collect(),
        threads: counters.threads.map(Extent::from),
        activity: Activity::of(counters),
        over_time: if with_points { points(recording, *process) } else { Vec::new() },
    });
    rows.collect()
}

pub(crate) fn load_average(recording: &Recording) -> Option<Extent<f64>> {
    let Level { low, high, last } = recording.total.load?;
    let [min, max, last] = [low, high, last].map(|hundredths| hundredths as f64 / 100.0);
    Some(Extent { min, max, last })
}

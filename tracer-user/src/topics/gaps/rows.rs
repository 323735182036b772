//! Gaps by thread, cause and line, and the longest single ones. It tells a stall from a job that only idles.

use std::{cmp::Reverse, collections::BTreeMap, hash::Hash, sync::Arc};

use serde::Serialize;

use super::saved::{self, Cause, GapTotals};
use crate::{
    model::{Merge, Recording, merge_fields},
    report::{DeviceState, Frame, Place, Stack, StackCache, joined, pid},
    symbols::Cut,
    target::{Pid, ProcessId},
};

/// How many single gaps are listed, and how many of those may be idle ones.
const LONGEST: usize = 10;
const LONGEST_IDLE: usize = 2;

/// What a thread does instead of calling CUDA.
#[derive(Clone, Debug, Serialize)]
pub struct Doing {
    pub cause: Cause,
    #[serde(skip)]
    pub is_passive: bool,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

impl Doing {
    fn new(recording: &Recording, saved: saved::Doing, stacks: &mut StackCache) -> Self {
        let stack = stacks.of(recording, saved.stack);
        // A thread can be preempted anywhere, so no line stands for that.
        let place = stack.as_ref().and_then(|it| it.place.clone()).filter(|_| saved.cause != Cause::Preempted);
        let stack_end = stack.as_ref().and_then(|it| it.cut);
        Self { cause: saved.cause, is_passive: saved.is_passive, place, stack, stack_end }
    }

    fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.stack.iter().flat_map(|stack| &stack.frames).map(Arc::as_ref)
    }

    fn has_file(&self, part: &str) -> bool {
        self.frames().any(|frame| frame.is_python() && frame.file.as_ref().is_some_and(|file| file.contains(part)))
    }

    fn has_function(&self, parts: &[&str]) -> bool {
        let mut names = self.frames().filter_map(|frame| frame.function.as_deref());
        names.any(|name| parts.iter().any(|part| name.contains(part)))
    }

    pub fn is_importing(&self) -> bool {
        self.stack.as_deref().is_some_and(Stack::is_importing)
    }

    pub fn is_loading_data(&self) -> bool {
        self.has_file("/torch/utils/data/")
    }

    fn is_in_collective(&self) -> bool {
        self.is_passive
            && (self.has_file("/torch/distributed/distributed_c10d") || self.has_function(&["c10d::", "gloo::"]))
    }

    /// Such as `load (train.py:12)`.
    pub fn place_text(&self) -> Option<String> {
        self.place.as_ref().and(self.stack.as_deref()?.place()).map(Frame::brief)
    }

    /// Such as `sleeps at load (train.py:12)`.
    pub fn text(&self) -> String {
        let verb = match self.cause {
            Cause::Lock | Cause::Io if self.is_passive => "waits",
            Cause::Lock => "waits for a lock",
            Cause::Gil => "waits for the GIL",
            Cause::Gc => "collects garbage",
            Cause::Io => "does I/O",
            Cause::Sleep => "sleeps",
            Cause::Cpu => "computes",
            Cause::Preempted => "waits for a CPU",
            Cause::Unknown => "was not seen",
        };
        self.place_text().map_or_else(|| verb.into(), |place| format!("{verb} at {place}"))
    }
}

/// Threads that others have waited for, and that did the same meanwhile.
#[derive(Clone, Debug)]
pub struct Blocker {
    pub pid: Pid,
    pub tid: u32,
    pub doing: Doing,
    pub total_ns: u64,
}

impl Blocker {
    /// Such as `thread 12` or `pid 34`, as the process `waiter` would call it.
    pub fn name(&self, waiter: Option<Pid>) -> String {
        if waiter == Some(self.pid) { format!("thread {}", self.tid) } else { format!("pid {}", self.pid) }
    }

    /// A thread of Python's own library that waits for work has only passed something along.
    fn may_be_guilty(&self) -> bool {
        let is_helper = |stack: &Stack| stack.has_python() && !stack.place().is_some_and(Frame::is_python);
        !(self.doing.is_passive && self.doing.stack.as_deref().is_some_and(is_helper))
    }

    /// Adds up those of one cause and line. The one with the most time comes first.
    pub fn ranked(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut all = Vec::from_iter(all.into_iter().filter(Self::may_be_guilty));
        all.sort_by_key(|it| Reverse(it.total_ns));
        let key = |it: &Self| Some((it.doing.cause, it.doing.place.clone()));
        let mut sums = joined(all, key, |sum, other| sum.total_ns.absorb(&other.total_ns));
        sums.sort_by_key(|it| Reverse(it.total_ns));
        sums
    }
}

/// The members that say whom a gap waited for.
#[derive(Clone, Debug, Serialize)]
pub struct BlockerColumns {
    blocker_pid: Option<Pid>,
    blocker_tid: Option<u32>,
    blocker_cause: Option<Cause>,
    blocker_ns: Option<u64>,
    blocker_place: Option<Arc<Place>>,
    blocker_stack: Option<Arc<Stack>>,
}

impl BlockerColumns {
    fn of(blocker: Option<&Blocker>) -> Self {
        Self {
            blocker_pid: blocker.map(|it| it.pid),
            blocker_tid: blocker.map(|it| it.tid),
            blocker_cause: blocker.map(|it| it.doing.cause),
            blocker_ns: blocker.map(|it| it.total_ns),
            blocker_place: blocker.and_then(|it| it.doing.place.clone()),
            blocker_stack: blocker.and_then(|it| it.doing.stack.clone()),
        }
    }
}

/// What an idle thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Idle {
    /// Requests, or anything else that no traced thread was working on.
    Input,
    /// The end of a sleep that the program chose.
    Timer,
    OtherRanks,
}

impl Idle {
    pub fn text(self) -> &'static str {
        ["idle: waits for input", "idle: sleeps by choice", "waits for other ranks"][self as usize]
    }

    /// Returns `None` for a stall.
    fn of(own: &Doing, blocker: Option<&Blocker>) -> Option<Self> {
        let other = blocker.map(|it| &it.doing);
        // A queue that is written in C looks like a lock, and a loop that polls like work.
        let is_passive = own.is_passive
            || (own.cause == Cause::Lock && own.has_function(&["SimpleQueue"]))
            || (own.cause == Cause::Lock
                && other.is_some_and(|it| it.is_passive && it.has_function(&["accept", "epoll"])));
        match (own.cause, blocker) {
            _ if own.is_loading_data() => None,
            _ if own.is_in_collective() || (is_passive && other.is_some_and(Doing::is_in_collective)) => {
                Some(Self::OtherRanks)
            }
            (Cause::Sleep, _) => Some(Self::Timer),
            (Cause::Cpu, _) if own.has_function(&["sched_yield", "sock_recv", "epoll_wait", "zmq_poll"]) => {
                Some(Self::Input)
            }
            _ if !is_passive => None,
            (_, Some(it)) if it.doing.cause == Cause::Sleep => Some(Self::Timer),
            (_, Some(it)) if !it.doing.is_passive => None,
            _ => Some(Self::Input),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Gap {
    #[serde(skip)]
    pub process: ProcessId,
    pub pid: Option<Pid>,
    /// It is `None` for the totals of several threads.
    pub tid: Option<u32>,
    /// The stack is the one with the most time.
    #[serde(flatten)]
    pub doing: Doing,
    pub count: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    /// The part of `total_ns` in which no thread fed the GPU, unless the GPU is known to have had work.
    pub silent_ns: u64,
    #[serde(skip)]
    pub drained_ns: u64,
    /// The end of the last interval that has one of them.
    #[serde(skip)]
    pub last_ns: u64,
    pub share_percent: f64,
    pub idle: Option<Idle>,
    /// The one with the most time comes first.
    #[serde(skip)]
    pub blockers: Vec<Blocker>,
    #[serde(flatten)]
    columns: BlockerColumns,
}

impl Gap {
    /// Adds up the rows that have one key, and puts the sum with the most time first.
    pub fn totalled<K: Eq + Hash>(rows: impl IntoIterator<Item = Self>, key: impl Fn(&Self) -> K) -> Vec<Self> {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| Reverse(row.total_ns));
        let mut sums = joined(
            rows,
            |row| Some(key(row)),
            |sum, row| {
                merge_fields!(sum, row: count, total_ns, silent_ns, drained_ns; ..);
                (sum.max_ns, sum.tid) = (sum.max_ns.max(row.max_ns), sum.tid.filter(|_| sum.tid == row.tid));
                sum.last_ns = sum.last_ns.max(row.last_ns);
                sum.share_percent += row.share_percent;
                sum.blockers.extend(row.blockers);
            },
        );
        for sum in &mut sums {
            sum.blockers = Blocker::ranked(std::mem::take(&mut sum.blockers));
            sum.columns = BlockerColumns::of(sum.blockers.first());
        }
        sums.sort_by_key(|row| Reverse(row.total_ns));
        sums
    }

    /// Tells the rows of different lines apart.
    pub fn line(&self) -> (ProcessId, Cause, bool, Option<Arc<Place>>) {
        (self.process, self.doing.cause, self.doing.is_passive, self.doing.place.clone())
    }
}

pub fn gaps(recording: &Recording, stacks: &mut StackCache) -> Vec<Gap> {
    let ends = recording.intervals.iter().flat_map(|it| it.gaps.totals.keys().map(|key| (key, it.end_ns)));
    let mut last_ns = BTreeMap::new();
    last_ns.extend(ends);
    let rows = recording.total.gaps.totals.iter().map(|(key, totals)| {
        let &GapTotals { count, total_ns, max_ns, silent_ns, drained_ns, ref blockers } = totals;
        let blockers = blockers.iter().map(|(doing, it)| Blocker {
            pid: it.pid,
            tid: it.thread,
            doing: Doing::new(recording, *doing, stacks),
            total_ns: it.total_ns,
        });
        Gap {
            blockers: blockers.collect(),
            process: key.process,
            pid: pid(recording, key.process),
            tid: key.thread,
            doing: Doing::new(recording, key.doing, stacks),
            count,
            total_ns,
            max_ns,
            silent_ns,
            drained_ns,
            last_ns: last_ns.get(key).copied().unwrap_or(u64::MAX),
            share_percent: 100.0 * total_ns as f64 / recording.total.traced_ns().max(total_ns).max(1) as f64,
            idle: None,
            columns: BlockerColumns::of(None),
        }
    });
    let mut rows = Gap::totalled(rows, |row| (row.tid, row.line()));
    rows.iter_mut().for_each(|row| row.idle = Idle::of(&row.doing, row.blockers.first()));
    rows
}

#[derive(Clone, Debug, Serialize)]
pub struct LongGap {
    #[serde(skip)]
    pub process: ProcessId,
    pub pid: Option<Pid>,
    pub tid: u32,
    #[serde(flatten)]
    pub doing: Doing,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub idle: Option<Idle>,
    /// The state of each GPU that had a sample near the gap.
    pub gpus: Vec<DeviceState>,
    #[serde(skip)]
    pub blocker: Option<Blocker>,
    #[serde(flatten)]
    columns: BlockerColumns,
}

/// Lists every single gap that the capture keeps, with the longest first.
pub fn single_gaps(recording: &Recording, stacks: &mut StackCache) -> Vec<LongGap> {
    let mut all: Vec<_> = recording.intervals.iter().flat_map(|interval| &interval.gaps.longest).collect();
    all.sort_by_key(|(_, gap)| Reverse(gap.span.duration_ns));
    let rows = all.into_iter().map(|(&(process, cause, is_passive), saved::LongGap { span, blocker })| {
        let (pid, doing) = (pid(recording, process), saved::Doing { cause, is_passive, stack: span.stack });
        let doing = Doing::new(recording, doing, stacks);
        let blocker = blocker.map(|it| Blocker {
            pid: it.pid,
            tid: it.thread,
            doing: Doing::new(recording, it.doing, stacks),
            total_ns: span.duration_ns,
        });
        let blocker = blocker.filter(Blocker::may_be_guilty);
        LongGap {
            process,
            pid,
            tid: span.thread,
            start_ns: span.start_ns,
            duration_ns: span.duration_ns,
            idle: Idle::of(&doing, blocker.as_ref()),
            gpus: span.gpus.iter().map(DeviceState::new).collect(),
            columns: BlockerColumns::of(blocker.as_ref()),
            doing,
            blocker,
        }
    });
    rows.collect()
}

pub fn longest_gaps(all: &[LongGap]) -> Vec<LongGap> {
    let mut idle = 0;
    let chosen = all.iter().filter(|gap| {
        idle += usize::from(gap.idle.is_some());
        gap.idle.is_none() || idle <= LONGEST_IDLE
    });
    chosen.take(LONGEST).cloned().collect()
}

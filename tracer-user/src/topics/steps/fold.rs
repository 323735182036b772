//! Cuts one process's calls into steps. Until their rhythm is known it keeps the calls, so that those count too.

pub mod rhythm;

use std::{collections::BTreeMap, hash::Hasher};

use gputrace_ebpf::pace::LEAST_GAP_NS;
use rustc_hash::{FxHashMap, FxHasher};

use self::rhythm::{Boundary, Kind, Mark, Rhythm};
use super::saved::{Marker, SLOWEST, Step, Steps, keep_slowest};
use crate::{
    collect::event::{Action, Call},
    model::Merge,
    probes::api,
    symbols::KernelId,
    topics::{calls::saved::latency::bucket_of, regions::fold::names::pattern_of},
};

/// The most calls that are kept while the rhythm is sought.
const MAX_WINDOW: usize = 1 << 17;
/// The rhythm is not judged from less time than this, unless the run ends.
const LEAST_WINDOW_NS: u64 = 2_000_000_000;
/// A call that is no work of the GPU's counts as the host's own time, unless it takes this long.
const NOTABLE_NS: u64 = 100_000;
/// The rhythm is sought again after this many more odd steps than usual ones, or a step of so many periods.
const MAX_ODD: u32 = 8;
const LEAST_ODD_CALLS: u32 = 1000;
const MAX_REGIONS: usize = 256;
/// Marks the token of a kernel. That of any other call is its row.
const KERNEL: u32 = 1 << 31;
const STEP_WORDS: [&str; 2] = ["step", "iter"];

#[derive(Default)]
pub struct StepFold {
    /// It is empty while the rhythm is known.
    window: Vec<Mark>,
    /// The window's length at the last search that failed.
    searched: usize,
    cutter: Option<Cutter>,
    /// The regions by token, each with whether it is a step by its name or kind.
    regions: FxHashMap<u32, (Marker, bool)>,
    /// The thread of the latest work. Only its polls are waits, since a watchdog polls too.
    worker: u32,
    finished: BTreeMap<Marker, Tally>,
}

#[derive(Default)]
struct Tally {
    buckets: FxHashMap<u64, u64>,
    steps: Steps,
}

struct Cutter {
    rhythm: Rhythm,
    marker: Marker,
    tally: Tally,
    /// The step that is under way, once the first has begun.
    step: Option<Step>,
    /// The time up to which the step has been accounted for. Threads' calls may overlap.
    cursor_ns: u64,
    previous: Option<u32>,
    calls: u32,
    odd: u32,
}

impl Cutter {
    /// Returns `false` once the rhythm is lost.
    #[inline]
    fn add(&mut self, mark: Mark) -> bool {
        let is_boundary = match self.rhythm.boundary {
            Boundary::Region(token) => matches!(mark.kind, Kind::Region | Kind::Step) && mark.token == token,
            Boundary::Pair(first, second) => {
                mark.kind.is_work() && (self.previous, mark.token) == (Some(first), second)
            }
        };
        match mark.kind {
            Kind::Region | Kind::Step if !is_boundary => return true,
            // The pause before a region is the end of the step before. That before a call is the start of its own.
            Kind::Region | Kind::Step => {
                self.account(mark);
                self.cut();
            }
            _ if is_boundary => {
                self.cut();
                self.account(mark);
            }
            _ => self.account(mark),
        }
        self.odd < MAX_ODD && self.rhythm.period.is_none_or(|period| self.calls < MAX_ODD * period + LEAST_ODD_CALLS)
    }

    #[inline]
    fn account(&mut self, Mark { start_ns, end_ns, token, kind }: Mark) {
        if let Some(Step { split, .. }) = &mut self.step {
            let pause_ns = start_ns.saturating_sub(self.cursor_ns);
            *match kind {
                _ if pause_ns >= LEAST_GAP_NS => &mut split.gaps_ns,
                Kind::Poll => &mut split.waiting_ns,
                _ => &mut split.launching_ns,
            } += pause_ns;
            *match kind {
                Kind::Wait | Kind::Poll => &mut split.waiting_ns,
                Kind::Copy => &mut split.copies_ns,
                _ => &mut split.launching_ns,
            } += end_ns.saturating_sub(start_ns.max(self.cursor_ns));
            split.launches += u64::from(kind == Kind::Launch);
            split.allocations += u64::from(kind == Kind::Allocation);
        }
        self.cursor_ns = self.cursor_ns.max(end_ns);
        if kind.is_work() {
            (self.previous, self.calls) = (Some(token), self.calls.saturating_add(1));
        }
    }

    fn cut(&mut self) {
        let calls = std::mem::take(&mut self.calls);
        let Some(step) = self.step.replace(Step { start_ns: self.cursor_ns, ..Step::default() }) else { return };
        let is_usual = self.rhythm.period.is_none_or(|period| calls.abs_diff(period) <= period / 2 + 2);
        self.odd = if is_usual { self.odd.saturating_sub(1) } else { self.odd + 1 };
        let (Tally { buckets, steps }, ns) = (&mut self.tally, step.split.total_ns());
        *buckets.entry(bucket_of(ns)).or_default() += 1;
        steps.sum.absorb(&step.split);
        if steps.slowest.len() < SLOWEST || steps.slowest.last().is_some_and(|last| last.split.total_ns() < ns) {
            keep_slowest(&mut steps.slowest, &[step]);
        }
    }
}

impl StepFold {
    /// Records an outermost call that has returned.
    #[inline]
    pub fn call(&mut self, call: &Call, end_ns: u64) {
        let row = call.row;
        let (kind, token) = match call.action {
            Action::Launch { kernel, .. } => (Kind::Launch, KERNEL | kernel.0),
            Action::Copy { .. } => (Kind::Copy, row.id.0.into()),
            _ if row.queues_work() => (Kind::Launch, row.id.0.into()),
            _ if row.kind == api::Kind::Poll && call.thread.0 == self.worker => (Kind::Poll, 0),
            _ if row.allocates() => (Kind::Allocation, 0),
            _ if row.synchronises() => (Kind::Wait, row.id.0.into()),
            _ if end_ns.saturating_sub(call.start_ns) >= NOTABLE_NS => (Kind::Other, 0),
            _ => return,
        };
        if kind.is_work() {
            self.worker = call.thread.0;
        }
        self.add(Mark { start_ns: call.start_ns, end_ns, token, kind });
    }

    /// Records the beginning of a region. Names that differ only in their numbers are one.
    pub fn region(&mut self, name: &str, is_function: bool, at_ns: u64) {
        let mut hasher = FxHasher::default();
        name.bytes().filter(|byte| !byte.is_ascii_digit()).for_each(|byte| hasher.write_u8(byte));
        let token = hasher.finish() as u32;
        if self.regions.len() < MAX_REGIONS && !self.regions.contains_key(&token) {
            let (pattern, lower) = (pattern_of(name).into(), name.to_lowercase());
            let is_step = is_function || STEP_WORDS.iter().any(|word| lower.contains(word));
            self.regions.insert(
                token,
                (if is_function { Marker::Function(name.into()) } else { Marker::Range(pattern) }, is_step),
            );
            // A program that begins to mark its steps knows them better.
            if is_step && self.cutter.as_ref().is_some_and(|cutter| cutter.rhythm.period.is_some()) {
                self.give_up();
            }
        }
        if let Some((_, is_step)) = self.regions.get(&token) {
            self.add(Mark {
                start_ns: at_ns,
                end_ns: at_ns,
                token,
                kind: if *is_step { Kind::Step } else { Kind::Region },
            });
        }
    }

    /// Drops the step that is under way, since some of its calls were lost.
    pub fn lose(&mut self) {
        self.window.clear();
        self.searched = 0;
        self.cutter.iter_mut().for_each(|cutter| cutter.step = None);
    }

    #[inline]
    fn add(&mut self, mark: Mark) {
        match (&mut self.cutter, self.window.last_mut()) {
            (Some(cutter), _) => {
                if !cutter.add(mark) {
                    self.give_up();
                }
            }
            (None, Some(last))
                if (last.kind, mark.kind) == (Kind::Poll, Kind::Poll) && mark.start_ns < last.end_ns + LEAST_GAP_NS =>
            {
                last.end_ns = mark.end_ns
            }
            (None, _) => {
                self.window.push(mark);
                if self.window.len() == MAX_WINDOW {
                    self.search();
                }
            }
        }
    }

    #[cold]
    fn give_up(&mut self) {
        if let Some(Cutter { marker, tally, .. }) = self.cutter.take() {
            let sum = self.finished.entry(marker).or_default();
            tally.buckets.into_iter().for_each(|(ns, count)| *sum.buckets.entry(ns).or_default() += count);
            sum.steps.absorb(&tally.steps);
        }
    }

    #[cold]
    fn search(&mut self) {
        let found = rhythm::find(&self.window).and_then(|rhythm| Some((rhythm, self.marker(rhythm.boundary)?)));
        let Some((rhythm, marker)) = found else {
            if self.window.len() == MAX_WINDOW {
                self.window.drain(..MAX_WINDOW / 2);
            }
            return self.searched = self.window.len();
        };
        let (tally, step, cursor_ns, previous, calls, odd) = Default::default();
        let mut cutter = Cutter { rhythm, marker, tally, step, cursor_ns, previous, calls, odd };
        std::mem::take(&mut self.window).into_iter().for_each(|mark| _ = cutter.add(mark));
        (self.cutter, self.searched) = (Some(Cutter { odd: 0, ..cutter }), 0);
    }

    fn marker(&self, boundary: Boundary) -> Option<Marker> {
        match boundary {
            Boundary::Region(token) => Some(self.regions.get(&token)?.0.clone()),
            Boundary::Pair(_, token) if token & KERNEL != 0 => Some(Marker::Kernel(KernelId(token & !KERNEL))),
            Boundary::Pair(_, token) => Some(Marker::Call(api::row(token as u16)?.name.into())),
        }
    }

    /// Takes out the steps that have ended. `origin_ns` is the run's time 0 on the events' clock.
    pub fn close(&mut self, origin_ns: u64, now_ns: u64, is_last: bool) -> Vec<(Marker, Steps)> {
        let is_ripe = self.window.first().is_some_and(|first| is_last || first.start_ns + LEAST_WINDOW_NS <= now_ns);
        if is_ripe && self.window.len() > if is_last { self.searched } else { self.searched + self.searched / 4 } {
            self.search();
        }
        let current = self.cutter.as_mut().map(|cutter| (cutter.marker.clone(), std::mem::take(&mut cutter.tally)));
        let all =
            std::mem::take(&mut self.finished).into_iter().chain(current).filter(|(_, it)| !it.buckets.is_empty());
        let closed = all.map(|(marker, Tally { buckets, mut steps })| {
            steps.slowest.iter_mut().for_each(|step| step.start_ns = step.start_ns.saturating_sub(origin_ns));
            (marker, Steps { durations: buckets.into_iter().collect(), ..steps })
        });
        closed.collect()
    }
}

//! Counts the calls of the current interval, with their latencies and the probes' overhead.

pub mod cost;

use gputrace_ebpf::control::LostCalls;
use rustc_hash::FxHashMap;

use self::cost::Costs;
use super::saved::{latency::bucket_of, single_calls::Quota};
use crate::{
    collect::event::{Call, Opener, Outcome, RegionEvent, TaskEvent, ThreadId},
    model::{
        CallRun, CallStats, Function, FunctionId, Interval, Merge, RegionId, Run, SingleCall, Tables, TimeSpent,
        collections::grow_to, merge::widest,
    },
    probes::api::{self, Kind, Row, RowId},
    symbols::StackId,
    target::ProcessId,
};

/// The single calls kept from the end of each interval once the run's first ones are in, without `--keep-calls`.
const LATEST_PER_INTERVAL: u64 = 2000;

/// The bytes that a call asked for. `whole` is false if they are not all known.
#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: u64,
    pub whole: bool,
}

impl From<Option<u64>> for Size {
    #[inline]
    fn from(bytes: Option<u64>) -> Self {
        Self { bytes: bytes.unwrap_or(0), whole: bytes.is_some() }
    }
}

#[derive(Default)]
pub struct Calls {
    pub costs: Costs,
    /// The innermost region of the call that is being counted.
    pub region: Option<RegionId>,
    keep_calls: Option<u64>,
    /// Indexed by process and API row. Entries outlive their interval, so a steady run allocates nothing per event.
    open: Vec<Vec<Option<Box<OpenStats>>>>,
    by_stack: FxHashMap<(ProcessId, RowId, StackId), (&'static Row, TimeSpent)>,
    first: Vec<SingleCall>,
    first_taken: u64,
    dropped: u64,
    /// The interval's latest calls. Once it is full, it is a ring buffer that begins at `oldest`.
    latest: Vec<SingleCall>,
    oldest: usize,
}

struct OpenStats {
    row: &'static Row,
    stats: CallStats,
    buckets: FxHashMap<u64, u64>,
    /// Whether any call has been made since the last interval, nested ones included.
    used: bool,
}

/// Returns the duration and the status of a call whose return was seen.
#[inline(always)]
pub fn returned(call: &Call) -> Option<(u64, i32)> {
    let Outcome::Returned { end_ns, status } = call.outcome else { return None };
    Some((end_ns.saturating_sub(call.start_ns), status))
}

/// Returns the status of a call that was seen to fail.
#[inline(always)]
pub fn failure(call: &Call) -> Option<i32> {
    returned(call).map(|(_, status)| status).filter(|status| *status != 0)
}

impl Calls {
    pub fn new(run: &Run) -> Self {
        Self { keep_calls: run.keep_calls, costs: Costs::new(run.probe_cost.unwrap_or_default()), ..Self::default() }
    }

    pub fn count(&mut self, call: &Call, size: Option<Size>, origin_ns: u64) {
        let returned = returned(call);
        let nested_ns = self.costs.charge(call);
        self.keep(SingleCall {
            process: call.process,
            thread: call.thread.0,
            function: FunctionId(call.row.id.0),
            nested: call.nested,
            start_ns: call.start_ns.saturating_sub(origin_ns),
            returned,
            bytes: size.filter(|size| size.whole).map(|size| size.bytes),
            stack: call.stack,
            region: self.region,
        });
        let inside_ns = self.inside_ns(call);
        let OpenStats { stats, buckets, .. } = self.open(call.process, call.row);
        if call.nested || call.row.is_internal() {
            return;
        }
        stats.count += 1;
        if let Some(size) = size {
            stats.bytes.absorb(&Some(size.bytes));
            stats.unsized_calls += u64::from(!size.whole);
        }
        if let Some((ns, status)) = returned {
            stats.returned += 1;
            stats.total_ns.absorb(&ns);
            stats.probe_ns += ns.min(inside_ns + nested_ns);
            widest(&mut stats.range_ns, &Some((ns, ns)));
            *buckets.entry(bucket_of(ns)).or_default() += 1;
            if api::is_answer(call.row.layer, status) {
                *stats.answers.entry(status).or_default() += 1;
            } else if status != 0 {
                stats.errors += 1;
                stats.failed_bytes.absorb(&size.map_or(0, |size| size.bytes));
                *stats.error_codes.entry(status).or_default() += 1;
            }
        }
        // Without return probes an allocation has no site, so its stack is shown here.
        if let Some(stack) = call.stack.filter(|_| !call.row.allocates() || call.outcome == Outcome::Unobserved) {
            let (_, spent) =
                self.by_stack.entry((call.process, call.row.id, stack)).or_insert((call.row, TimeSpent::default()));
            spent.absorb(&TimeSpent { count: 1, total_ns: returned.map(|(ns, _)| ns) });
        }
    }

    /// Returns the time that a call took, less the probes' estimated share.
    #[inline]
    pub fn own_ns(&self, call: &Call) -> u64 {
        let Outcome::Returned { end_ns, .. } = call.outcome else { return 0 };
        let nested_ns = self.costs.nested_ns(call.thread);
        end_ns.saturating_sub(call.start_ns).saturating_sub(self.inside_ns(call) + nested_ns)
    }

    fn inside_ns(&self, call: &Call) -> u64 {
        if call.row.is_preloaded {
            return 0;
        }
        self.costs.probe.inside_ns.unwrap_or(0) + if call.stepped { self.costs.probe.step_ns } else { 0 }
    }

    /// Adds the probes of a region's beginning or end to its thread's overhead.
    pub fn charge_edge(&mut self, event: &TaskEvent) {
        let ns = match event.what {
            RegionEvent::Began { by: Opener::Function { .. }, .. }
            | RegionEvent::Leapt { .. }
            | RegionEvent::TooDeep => self.costs.probe.entry_ns,
            // The kernel single-steps a `ret`.
            RegionEvent::Ended { by: Opener::Function { .. }, .. } => {
                self.costs.probe.entry_ns + self.costs.probe.step_ns
            }
            RegionEvent::Began { .. } | RegionEvent::Ended { .. } | RegionEvent::Marked { .. } => {
                self.costs.probe.call_ns.unwrap_or(0)
            }
            RegionEvent::Named(_) | RegionEvent::Gone { .. } | RegionEvent::Waited { .. } => return,
        };
        self.costs.add(event.process, event.thread, ns);
    }

    pub fn count_lost(&mut self, process: ProcessId, row: &'static Row, nested: bool, lost: &LostCalls) {
        // Which threads made them is not known.
        self.costs.add(process, ThreadId(0), lost.count * self.costs.probe.call_ns.unwrap_or(0));
        if nested || row.is_internal() {
            return;
        }
        self.open(process, row).stats.absorb(&CallStats {
            count: lost.count,
            lost: lost.count,
            returned: lost.returned,
            // The kernel counts every status but 0, and of a poll that is nearly always "not ready".
            errors: if row.kind == Kind::Poll { 0 } else { lost.errors },
            total_ns: lost.total_ns,
            bytes: row.has_size().then_some(lost.bytes),
            unsized_calls: if row.has_size() { lost.count.saturating_sub(lost.sized) } else { 0 },
            ..CallStats::default()
        });
    }

    #[inline(always)]
    fn open(&mut self, process: ProcessId, row: &'static Row) -> &mut OpenStats {
        let new =
            || Box::new(OpenStats { row, stats: CallStats::default(), buckets: FxHashMap::default(), used: true });
        let open = grow_to(grow_to(&mut self.open, process.0.into()), row.id.0.into()).get_or_insert_with(new);
        open.used = true;
        open
    }

    #[inline(always)]
    fn keep(&mut self, call: SingleCall) {
        let quota = Quota::of(self.keep_calls);
        if self.first_taken < quota.first {
            self.first_taken += 1;
            return self.first.push(call);
        }
        let room = if self.keep_calls.is_some() { quota.latest } else { LATEST_PER_INTERVAL };
        if (self.latest.len() as u64) < room {
            return self.latest.push(call);
        }
        self.dropped += 1;
        if let Some(oldest) = self.latest.get_mut(self.oldest) {
            *oldest = call;
            self.oldest = if self.oldest as u64 + 1 == room { 0 } else { self.oldest + 1 };
        }
    }

    /// Moves the interval's figures into `interval`, and returns its single calls.
    pub fn close(&mut self, interval: &mut Interval, tables: &mut Tables) -> Vec<CallRun> {
        for (process, rows) in (0..).map(ProcessId).zip(&mut self.open) {
            for entry in rows.iter_mut() {
                let Some(open) = entry else { continue };
                if open.stats.count != 0 {
                    let stats =
                        CallStats { latency: open.buckets.drain().collect(), ..std::mem::take(&mut open.stats) };
                    interval.calls.entry((process, Function::of(open.row))).or_default().absorb(&stats);
                }
                if std::mem::take(&mut open.used) {
                    tables.functions.insert(FunctionId(open.row.id.0), Function::of(open.row));
                } else {
                    *entry = None;
                }
            }
            if rows.iter().all(Option::is_none) {
                *rows = Vec::new();
            }
        }
        for ((process, _, stack), (row, spent)) in self.by_stack.drain() {
            interval.call_stacks.entry((process, Function::of(row), stack)).or_default().absorb(&spent);
        }
        self.costs.close(&mut interval.overhead);
        let dropped = std::mem::take(&mut self.dropped);
        self.latest.rotate_left(std::mem::take(&mut self.oldest));
        [CallRun::all(0, self.first.drain(..)), CallRun::all(dropped, self.latest.drain(..))].concat()
    }
}

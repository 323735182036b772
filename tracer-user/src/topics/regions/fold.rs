//! Follows each thread's open regions, and places its calls in the task tree.

pub mod names;
mod polls;
pub mod sites;
mod thread;
mod tree;

use std::collections::BTreeMap;

use gputrace_ebpf::control::LostCalls;
use rustc_hash::{FxHashMap, FxHashSet};

use self::{
    thread::{Thread, TimedCall},
    tree::{NodeId, Tree},
};
use crate::{
    collect::event::{Call, Flight, Opener, Outcome, RegionEvent, TaskEvent, ThreadId},
    model::{
        Function, Interval, KEPT_SPANS, Merge, OpenCall, OpenRegion, RegionCounts, RegionId, RegionKind, RegionTables,
        Span, Underway, Waited, collections::SpanBuffer,
    },
    probes::api::{Kind, Layer, Row, RowId},
    symbols::StackId,
    target::ProcessId,
};

/// The most calls inside one outermost call that are placed under it.
const MAX_NESTED: usize = 1 << 14;
const UNNAMED_THREAD: &str = "(unnamed)";

#[derive(Default)]
pub struct Tasks {
    threads: FxHashMap<ThreadId, Thread>,
    builder: TreeBuilder,
    /// Some region has begun. Until one has, a heap call costs no look-up.
    has_regions: bool,
    waits: FxHashMap<(ProcessId, RowId), (&'static Row, Waited)>,
    /// Each process's in-flight calls, with their start times.
    in_flight: BTreeMap<ProcessId, Vec<(u64, OpenCall)>>,
    /// The ids of those calls' threads, by the ids that they have in gputrace's PID namespace.
    flying: BTreeMap<ProcessId, FxHashMap<u32, ThreadId>>,
    /// The processes that had something underway when the last interval ended.
    were_underway: Vec<ProcessId>,
    exited: FxHashSet<ProcessId>,
}

#[derive(Default)]
struct TreeBuilder {
    tree: Tree,
    counts: RegionCounts,
    /// The spans with their numbers. Their times are on the events' clock.
    spans: SpanBuffer<(u64, Span), KEPT_SPANS>,
    /// The calls around the one that is being placed. It is a field so that its memory is reused.
    around: Vec<(TimedCall, NodeId)>,
}

impl Tasks {
    pub fn event(&mut self, TaskEvent { process, thread: id, what }: TaskEvent) {
        match what {
            RegionEvent::Named(name) => {
                if let Some(mut earlier) = self.threads.insert(id, Thread::new(id, process, name, &mut self.builder)) {
                    earlier.cut(&mut self.builder, |_| true);
                }
            }
            RegionEvent::Began { at_ns, by, name } => {
                self.has_regions = true;
                let (thread, builder) = self.thread(process, id, at_ns);
                thread.begin(builder, by, name, at_ns);
            }
            RegionEvent::Ended { at_ns, by: by @ Opener::Start { .. } } => {
                self.thread(process, id, at_ns).0.last_ns = at_ns;
                self.end_interval(process, id, by, at_ns);
            }
            RegionEvent::Ended { at_ns, by } => {
                let (thread, builder) = self.thread(process, id, at_ns);
                thread.end(builder, by, at_ns);
            }
            RegionEvent::Marked { at_ns, name } => {
                let (thread, builder) = self.thread(process, id, at_ns);
                thread.last_ns = at_ns;
                if let Some(region) = builder.tree.region(thread.region(), name, RegionKind::Mark, &mut builder.counts)
                {
                    builder.pass(thread, region, at_ns, None, false);
                }
            }
            RegionEvent::Leapt { at_ns, depth } => {
                let (thread, _) = self.thread(process, id, at_ns);
                thread.last_ns = at_ns;
                let function = thread.open.iter_mut().find(|open| open.by == Opener::Function { depth });
                function.into_iter().for_each(|open| open.has_tail_called = true);
            }
            RegionEvent::Gone { depth } => {
                let (thread, builder) = self.thread(process, id, 0);
                thread.cut_functions(builder, depth);
            }
            RegionEvent::TooDeep => self.builder.counts.too_deep += 1,
            RegionEvent::Waited { row, total_ns, asleep_ns, preempted_ns } => {
                let (_, waited) = self.waits.entry((process, row.id)).or_insert((row, Waited::default()));
                waited.absorb(&Waited { count: 1, total_ns, asleep_ns, preempted_ns });
            }
        }
    }

    /// Returns the thread as it stands at `at_ns`.
    #[inline(always)]
    fn thread(&mut self, process: ProcessId, id: ThreadId, at_ns: u64) -> (&mut Thread, &mut TreeBuilder) {
        let thread =
            self.threads.entry(id).or_insert_with(|| Thread::new(id, process, UNNAMED_THREAD, &mut self.builder));
        thread.settle(&mut self.builder, at_ns);
        (thread, &mut self.builder)
    }

    /// Ends an NVTX start/end range. If several have the id, the thread's own come first, and of those the latest.
    fn end_interval(&mut self, process: ProcessId, on: ThreadId, by: Opener, at_ns: u64) {
        let mut candidates = 0;
        let threads = self.threads.values().filter(|thread| thread.process == process);
        let ranges =
            threads.flat_map(|thread| thread.open.iter().filter(|open| open.by == by).map(|open| (thread.id, open)));
        let best =
            ranges.inspect(|_| candidates += 1).max_by_key(|(id, open)| (*id == on, open.start_ns)).map(|(id, _)| id);
        self.builder.counts.guessed += u64::from(candidates > 1);
        let Some(thread) = best.and_then(|id| self.threads.get_mut(&id)) else {
            return self.builder.counts.unmatched += 1;
        };
        if let Some(at) = thread.open.iter().rposition(|open| open.by == by) {
            thread.close(&mut self.builder, at, Some(at_ns));
        }
        if thread.has_exited && thread.open.is_empty() {
            let id = thread.id;
            self.threads.remove(&id);
        }
    }

    /// Places a CUDA call in the tree. Returns the innermost region of any call.
    #[inline]
    pub fn call(&mut self, call: &Call) -> Option<RegionId> {
        if call.row.layer == Layer::Host && !self.has_regions {
            return None;
        }
        if call.row.kind == Kind::Poll && !call.nested {
            self.poll(call);
        }
        let (thread, builder) = self.thread(call.process, call.thread, call.start_ns);
        let end_ns = if let Outcome::Returned { end_ns, .. } = call.outcome { Some(end_ns) } else { None };
        thread.last_ns = thread.last_ns.max(end_ns.unwrap_or(call.start_ns));
        if call.row.layer != Layer::Host {
            let duration_ns = end_ns.map(|end_ns| end_ns.saturating_sub(call.start_ns));
            let made = TimedCall { row: call.row, start_ns: call.start_ns, duration_ns };
            match (call.nested, call.outcome) {
                (false, _) => thread.place(builder, made),
                // The runtime's registration of a kernel has no return probe either.
                (true, Outcome::Unobserved) if call.row.is_internal() => {}
                (true, Outcome::Unobserved) => _ = builder.add_call(thread.latest_outermost, made),
                (true, _) if thread.nested.len() == MAX_NESTED => builder.counts.unplaced += 1,
                (true, _) => thread.nested.push(made),
            }
        }
        thread.region()
    }

    fn poll(&mut self, call: &Call) {
        let (thread, _) = self.thread(call.process, call.thread, call.start_ns);
        if let Some(more) = polls::wait_of(call, &mut thread.unready, thread.returned_ns) {
            self.waits.entry((call.process, call.row.id)).or_insert((call.row, Waited::default())).1.absorb(&more);
        }
    }

    pub fn lose(&mut self, process: ProcessId, row: &Row, lost: &LostCalls) {
        match row.kind {
            Kind::Region(_) => self.lose_edges(process, lost.count, lost.last_ns),
            _ if row.layer == Layer::Host || row.is_internal() => {}
            _ => self.builder.counts.unplaced += lost.count,
        }
    }

    /// Notes that beginnings or ends of regions were lost, the last of them at `until_ns`.
    fn lose_edges(&mut self, process: ProcessId, count: u64, until_ns: u64) {
        self.builder.counts.lost += count;
        for thread in self.threads.values_mut().filter(|thread| thread.process == process) {
            thread.uncertain_until_ns = Some(until_ns);
        }
    }

    pub fn thread_exit(&mut self, id: ThreadId) {
        let Some(thread) = self.threads.get_mut(&id) else { return };
        thread.cut(&mut self.builder, |open| !matches!(open.by, Opener::Start { .. }));
        thread.has_exited = true;
        let is_over = |(start_ns, call): &(u64, OpenCall)| call.thread == id.0 && *start_ns <= thread.returned_ns;
        self.in_flight.get_mut(&thread.process).into_iter().for_each(|calls| calls.retain(|call| !is_over(call)));
        if thread.open.is_empty() {
            self.threads.remove(&id);
        }
    }

    pub fn exec(&mut self, process: ProcessId) {
        for thread in self.threads.values_mut().filter(|thread| thread.process == process) {
            thread.cut(&mut self.builder, |_| true);
        }
        self.threads.retain(|_, thread| thread.process != process);
    }

    /// Replaces a process's in-flight calls. `None` says that it has exited, and its calls stay unless they predate the
    /// attach.
    pub fn in_flight(&mut self, process: ProcessId, in_flight: Option<Vec<Flight>>) {
        let Some(in_flight) = in_flight else {
            self.exited.insert(process);
            let calls = self.in_flight.get_mut(&process);
            return calls.into_iter().for_each(|calls| calls.retain(|(_, call)| !call.before_attach));
        };
        self.flying.insert(process, in_flight.iter().map(|flight| (flight.visible_id, flight.thread)).collect());
        let open = |flight: Flight| {
            let thread = self.threads.get(&flight.thread).filter(|_| flight.before_attach.is_none());
            let name =
                || thread.map_or_else(|| UNNAMED_THREAD.into(), |it| self.builder.tree.key(it.root).thread.clone());
            let call = OpenCall {
                thread: flight.thread.0,
                thread_name: flight.before_attach.as_deref().map_or_else(name, Into::into),
                function: Function::of(flight.row),
                age_ns: flight.seen_ns.saturating_sub(flight.start_ns),
                before_attach: flight.before_attach.is_some(),
                running: flight.running,
                stack: flight.stack,
                region: thread.and_then(Thread::region),
            };
            (flight.start_ns, call)
        };
        let calls = in_flight.into_iter().map(open).collect();
        self.in_flight.insert(process, calls);
    }

    /// Lists when each open call of a running process began, or else was first seen.
    pub fn open_since(&self) -> impl Iterator<Item = u64> {
        let running = self.in_flight.iter().filter(|(process, _)| !self.exited.contains(process));
        running.flat_map(|(_, calls)| calls).map(|(start_ns, _)| *start_ns)
    }

    /// Returns the stack of the call with a return probe that a thread has been inside since `since_ns`.
    pub fn callers_since(&self, process: ProcessId, thread: u32, since_ns: u64) -> Option<StackId> {
        let (mut calls, thread) = (self.in_flight.get(&process)?.iter(), self.flying.get(&process)?.get(&thread)?.0);
        calls.find(|(start_ns, call)| call.thread == thread && *start_ns <= since_ns && !call.before_attach)?.1.stack
    }

    /// Moves the interval's figures into `interval` and `tables`. `origin_ns` is the run's time 0 on the events' clock.
    pub fn close(&mut self, origin_ns: u64, interval: &mut Interval, tables: &mut RegionTables) {
        let now_ns = origin_ns + interval.end_ns;
        for (_, mut thread) in self.threads.extract_if(|_, it| it.has_exited && self.exited.contains(&it.process)) {
            thread.cut(&mut self.builder, |_| true);
        }
        let mut underway = BTreeMap::<ProcessId, Underway>::new();
        for (process, calls) in self.in_flight.iter_mut().filter(|(_, calls)| !calls.is_empty()) {
            let returned_ns = |call: &OpenCall| self.threads.get(&ThreadId(call.thread)).map_or(0, |it| it.returned_ns);
            calls.retain(|(start_ns, call)| call.before_attach || *start_ns > returned_ns(call));
            underway.entry(*process).or_default().calls.extend(calls.iter().map(|(_, call)| call.clone()));
        }
        for thread in self.threads.values_mut().filter(|thread| !thread.open.is_empty()) {
            let name = &self.builder.tree.key(thread.root).thread;
            let underway = underway.entry(thread.process).or_default();
            let is_in_call = underway.calls.iter().any(|call| call.thread == thread.id.0);
            let regions = thread.open.iter().filter_map(|open| {
                let until_ns = if open.has_tail_called && !is_in_call { thread.last_ns } else { now_ns };
                Some(OpenRegion {
                    thread: thread.id.0,
                    thread_name: name.clone(),
                    region: open.region?,
                    start_ns: open.start_ns.saturating_sub(origin_ns),
                    age_ns: until_ns.saturating_sub(open.start_ns),
                })
            });
            underway.regions.extend(regions);
        }
        let were_underway = std::mem::replace(&mut self.were_underway, underway.keys().copied().collect());
        tables.underway.extend(were_underway.into_iter().map(|process| (process, Underway::default())).chain(underway));

        for ((process, _), (row, waited)) in self.waits.drain() {
            interval.waits.entry((process, Function::of(row))).or_default().absorb(&waited);
        }
        let builder = &mut self.builder;
        for (number, span) in builder.spans.drain() {
            tables.spans.insert(number, Span { start_ns: span.start_ns.saturating_sub(origin_ns), ..span });
        }
        interval.region_counts.absorb(&std::mem::take(&mut builder.counts));
        builder.tree.close(interval, tables);
    }
}

impl TreeBuilder {
    fn pass(&mut self, thread: &Thread, region: RegionId, start_ns: u64, duration_ns: Option<u64>, is_cut: bool) {
        match self.tree.in_region(thread.root, Some(region)) {
            Some(node) => self.tree.add(node, duration_ns, is_cut),
            None => {
                self.counts.too_many += 1;
                self.tree.miss(region);
            }
        }
        let duration_ns = duration_ns.unwrap_or(0);
        let span = Span { process: thread.process, thread: thread.id.0, region, start_ns, duration_ns };
        self.spans.push((self.spans.count, span));
    }

    #[inline(always)]
    fn add_call(&mut self, parent: Option<NodeId>, made: TimedCall) -> Option<NodeId> {
        let node = parent.and_then(|parent| self.tree.call(parent, made.row));
        match node {
            Some(node) => self.tree.add(node, made.duration_ns, false),
            None => self.counts.unplaced += 1,
        }
        node
    }
}

#[cfg(test)]
mod tests;

//! Folds what says how a job's time passes: gaps, steps, hidden waits, collectives, and the samples of threads.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{
    collect::event::{Call, Opener, Outcome, PageFault, RegionEvent, TaskEvent},
    model::{Fold, Interval, Merge, collections::NamedThreads},
    probes::api::{Direction, Kind, Layer, Row},
    symbols::StackId,
    target::ProcessId,
    topics::{
        collectives::fold::{Address, Communicators},
        communicators::saved::Member,
        faults::{
            fold::LargeBlocks,
            saved::{ThreadCounts, ThreadKey},
        },
        gaps::{
            fold::{Effect, Explained, Queue, Silences, Suppliers},
            saved::Cause,
        },
        hidden_waits::fold::{HiddenWaits, Loss},
        profile::{fold::OpenProfile, saved::SampleKey},
        steps::fold::StepFold,
    },
};

/// How long a gap waits for the calls after it, which show whether the GPU had work.
const SETTLE_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Pace {
    /// Gaps are traced, and with them steps and hidden waits.
    pub is_on: bool,
    /// The stack of the call that comes next, if that may hide a wait.
    pub wait_stack: Option<StackId>,
    processes: FxHashMap<ProcessId, ProcessPace>,
    unsettled: Vec<Explained>,
    threads: NamedThreads,
    profile: OpenProfile,
    /// This is `None` without `--page-faults`.
    pub large_blocks: Option<LargeBlocks>,
    pub communicators: Communicators,
}

#[derive(Default)]
struct ProcessPace {
    /// Each has what the hidden wait before it has cost, if the host was busy in it.
    silences: Silences<Loss>,
    waits: HiddenWaits,
    steps: StepFold,
    suppliers: Suppliers,
}

impl Pace {
    /// Records an outermost CUDA call. `own_ns` is its time less the probes' share, and `direction` that of a copy.
    #[inline]
    pub fn call(&mut self, call: &Call, own_ns: u64, direction: Direction) {
        let (Outcome::Returned { end_ns, .. }, row, stack) = (call.outcome, call.row, self.wait_stack.take()) else {
            return;
        };
        let ProcessPace { silences, waits, steps, suppliers } = self.processes.entry(call.process).or_default();
        steps.call(call, end_ns);
        if row.queues_work() {
            let is_copy = matches!(row.kind, Kind::Copy(_));
            let effect = match (is_copy && direction == Direction::DtoH, row.queues) {
                (false, _) => Effect::Fills,
                (true, true) => Effect::MayWait,
                (true, false) => Effect::Drains,
            };
            if effect == Effect::Fills {
                suppliers.queued(call.thread, call.start_ns, is_copy);
            }
            match (silences.call(call.start_ns, end_ns, effect), waits.queued(call.start_ns)) {
                (Some(silence), loss) => silence.attached = loss,
                (None, Some(loss)) => waits.lose(loss),
                (None, None) => {}
            }
            if is_copy {
                waits.copy(call, direction, [own_ns, end_ns], stack);
            }
        } else if row.synchronises() {
            let effect = if row.waits_for_events() { Effect::MayWait } else { Effect::Drains };
            if silences.call(call.start_ns, end_ns, effect).is_some() {
                waits.queued(call.start_ns);
            }
            if row.waits_for_stream() {
                waits.synchronize(call, [own_ns, end_ns], stack);
            }
        }
    }

    pub fn task(&mut self, event: &TaskEvent) {
        if let (RegionEvent::Began { at_ns, by, name }, true) = (event.what, self.is_on) {
            let steps = &mut self.processes.entry(event.process).or_default().steps;
            steps.region(name, matches!(by, Opener::Function { .. }), at_ns);
        }
    }

    /// Notes that a process's calls of a function were lost.
    pub fn lose(&mut self, process: ProcessId, row: &Row) {
        match row.layer {
            Layer::Nccl => self.communicators.lose(process),
            Layer::Host if !matches!(row.kind, Kind::Region(_)) => {}
            _ => self.processes.get_mut(&process).into_iter().for_each(|pace| pace.steps.lose()),
        }
    }

    /// Notes that calls of any function of a process may have been lost.
    pub fn lose_unknown(&mut self, process: ProcessId) {
        self.communicators.lose(process);
        self.processes.get_mut(&process).into_iter().for_each(|pace| pace.steps.lose());
    }
}

impl Fold {
    /// Folds gaps, steps and hidden waits from now on, or no longer.
    pub(crate) fn follow_pace(&mut self, is_on: bool) {
        self.pace.is_on = is_on;
        self.pace.processes.values_mut().for_each(|pace| pace.steps.lose());
    }

    /// Notes that page faults are sampled, so that the blocks which they touch must be found.
    pub(crate) fn expect_page_faults(&mut self) {
        self.pace.large_blocks.get_or_insert_default();
    }

    pub(crate) fn gap(&mut self, gap: Explained) {
        self.pace.unsettled.push(gap);
    }

    /// `time` is what the sample stands for, on the events' clock. The thread of `key` is the real one.
    pub(crate) fn profile_sample(&mut self, key: SampleKey, time: Range<u64>) {
        let thread = key.thread.and_then(|thread| self.pace.threads.name(key.process, thread));
        let time = self.run_ns(time.start)..self.run_ns(time.end);
        self.pace.profile.add(SampleKey { thread, ..key }, time);
    }

    pub(crate) fn count_cycles(&mut self, process: ProcessId, thread: u32, instructions: u64, cycles: u64) {
        let key = ThreadKey { process, thread: self.pace.threads.name(process, thread) };
        let counts = ThreadCounts { faults: 0, instructions: Some(instructions), cycles: Some(cycles) };
        self.interval.faults.threads.entry(key).or_default().absorb(&counts);
    }

    pub(super) fn page_fault(&mut self, fault: &PageFault) {
        let known = self.pace.large_blocks.as_ref().zip(self.processes.get_mut(&fault.process));
        let block = known.and_then(|(blocks, state)| blocks.site_at(fault.process, fault.address, state));
        self.interval.faults.add(fault, self.pace.threads.name(fault.process, fault.thread), block);
    }

    /// Returns the communicators that should be read from memory now.
    pub(crate) fn communicators_to_read(&mut self, now_ns: u64) -> Vec<Address> {
        self.pace.communicators.due(now_ns)
    }

    pub(crate) fn communicator_read(&mut self, address: Address, member: Member, clock_error_ns: Option<u64>) {
        self.pace.communicators.read(address, member, clock_error_ns);
    }

    pub(super) fn close_pace(&mut self, now_ns: u64, is_last: bool, interval: &mut Interval) {
        let Pace { processes, unsettled, threads, profile, communicators, .. } = &mut self.pace;
        unsettled.retain_mut(|gap| {
            let ProcessPace { silences, waits, suppliers, .. } = processes.entry(gap.process).or_default();
            if !is_last && !silences.has_settled(gap) && now_ns < gap.start_ns + gap.ns + SETTLE_NS {
                return true;
            }
            if !suppliers.could_starve(gap) {
                gap.silent_ns = 0;
            }
            let silence = silences.around(gap);
            let queue = silence.as_ref().map_or(Queue::Unknown, |silence| silence.queue);
            let is_working = matches!(gap.doing.cause, Cause::Cpu | Cause::Io) && !gap.doing.is_passive;
            if let Some((key, left_ns)) = silence.and_then(|it| it.attached.as_mut()).filter(|_| is_working) {
                let lost_ns = gap.silent_ns.min(*left_ns);
                *left_ns -= lost_ns;
                waits.lose((*key, lost_ns));
            }
            interval.gaps.add(gap, threads.name(gap.process, gap.thread), queue);
            false
        });
        for ((process, ..), gap) in &mut interval.gaps.longest {
            self.sampled.add_state(*process, &mut gap.span);
            gap.span.start_ns = gap.span.start_ns.saturating_sub(self.origin_ns);
        }
        for (process, ProcessPace { waits, steps, .. }) in processes {
            interval.hidden_waits.extend(waits.totals.drain());
            for (marker, closed) in steps.close(self.origin_ns, now_ns, is_last) {
                interval.steps.entry((*process, marker)).or_default().absorb(&closed);
            }
        }
        interval.profile = profile.close();
        communicators.close(self.origin_ns, interval);
    }
}

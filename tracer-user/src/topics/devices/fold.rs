//! Folds the samplers' readings, and lines them up with the calls.

mod residency;
mod rounds;
mod slow;

use self::{residency::Reconciler, slow::SlowCalls};
use crate::{
    collect::event::{Call, Outcome},
    model::{Counters, Gauge, Interval, Level, Merge, Meta, SLOW_CALL_NS, SlowCall},
    probes::api::Layer,
    samplers::{Gpu, GpuSample, ProcEvent},
    target::ProcessId,
    topics::memory::fold::Sites,
};

#[derive(Default)]
pub struct Sampled {
    reconciler: Reconciler,
    slow: SlowCalls,
    /// The time of the oldest round of samples that has not been compared with the ledger.
    due_ns: Option<u64>,
    /// The end of the latest call.
    ledger_ns: u64,
}

impl Sampled {
    pub fn devices(&mut self, gpus: &[Gpu]) {
        self.reconciler.rounds.expect(gpus.iter().map(|gpu| gpu.index));
    }

    pub fn gpu(&mut self, sample: GpuSample, interval: &mut Interval) {
        self.slow.sample(&sample);
        self.reconciler.sharing.extend(sample.shares_memory().then_some(sample.gpu));
        for (metric, value) in sample.values {
            let gauge = Gauge::of(value);
            interval.gpus.entry((sample.gpu, metric)).and_modify(|sum| sum.absorb(&gauge)).or_insert(gauge);
        }
        if let Some(list) = sample.processes {
            self.reconciler.rounds.add(sample.time_ns, sample.gpu, list);
            self.due_ns = self.reconciler.rounds.due_ns();
        }
    }

    pub fn proc(&mut self, event: ProcEvent, interval: &mut Interval) {
        match event {
            ProcEvent::Sample(id, sample) => interval.counters.entry(id).or_default().absorb(&Counters::of(sample)),
            ProcEvent::Load(hundredths) => interval.load.absorb(&Some(Level::flat(hundredths))),
            ProcEvent::Gone(id, at_ns) => self.reconciler.forget(id, at_ns),
        }
    }

    /// Records a call. It must come before the call changes `sites`.
    #[inline]
    pub fn call(&mut self, call: &Call, meta: &Meta, sites: &Sites, interval: &mut Interval) {
        let Outcome::Returned { end_ns, .. } = call.outcome else { return };
        if self.due_ns.is_some_and(|due_ns| due_ns < end_ns) {
            self.settle(end_ns, meta, sites, interval);
        }
        self.ledger_ns = end_ns;
        let duration_ns = end_ns.saturating_sub(call.start_ns);
        if duration_ns >= SLOW_CALL_NS && !call.nested && call.row.layer != Layer::Host && !call.row.is_internal() {
            self.slow.call(call, duration_ns);
        }
    }

    #[cold]
    fn settle(&mut self, now_ns: u64, meta: &Meta, sites: &Sites, interval: &mut Interval) {
        self.reconciler.settle(now_ns, self.ledger_ns, meta, sites, interval);
        self.due_ns = self.reconciler.rounds.due_ns();
    }

    /// Notes the state of a process's GPUs during something whose time is on the events' clock.
    pub fn add_state(&self, process: ProcessId, span: &mut SlowCall) {
        self.slow.add_state(span, self.reconciler.gpus_of(process));
    }

    /// Ends the interval, which must have its launches and copies by now.
    pub fn close(&mut self, origin_ns: u64, now_ns: u64, meta: &Meta, sites: &Sites, interval: &mut Interval) {
        self.settle(now_ns, meta, sites, interval);
        let launched = interval.launches.iter().filter(|(_, it)| it.count > 0).map(|(key, _)| key.process);
        let copied = interval.copies.iter().filter(|(_, it)| it.count > 0).map(|((process, _), _)| *process);
        let allocated = sites.device_ledgers().map(|(key, _)| key.process);
        launched.chain(copied).chain(allocated).for_each(|process| self.reconciler.has_context(process));
        self.slow.close(origin_ns, |process| self.reconciler.gpus_of(process), interval);
    }
}

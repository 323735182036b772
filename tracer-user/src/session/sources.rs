//! The sources of events beside the ring buffer, and how their events are merged with its records.
//!
//! The ring buffer keeps time: its reader wakes the session with a batch, which says up to when it was read. The other
//! sources are drained then, into one [`Merge`], and their events up to that time are folded just before the batch.
//! Nothing waits for a source, since NVML can hang, so an event that comes late lands in the interval that is open.

mod merge;
mod nvml;

use self::merge::{Merge, Sample};
pub(super) use self::nvml::Nvml;
use super::Session;
use crate::{
    collect::{
        Batch,
        event::{Event, Note},
    },
    model::Fold,
    samplers::{ProcSampler, cupti},
};

trait Source {
    /// Passes on the events that have come since the last call, without waiting for more. They go to `merge`, unless
    /// the model puts them in order itself.
    fn drain(&mut self, merge: &mut Merge, fold: &mut Fold);

    /// Stops the source, and passes on its last events.
    async fn finish(self, merge: &mut Merge, fold: &mut Fold);
}

pub(super) struct Sources {
    /// NVML is `None` until tracing starts.
    pub nvml: Option<Nvml>,
    /// Only `run --gpu-timing` has CUPTI.
    cupti: Option<cupti::Helpers>,
    counters: ProcSampler,
    merge: Merge,
}

impl Sources {
    pub fn new(counters: ProcSampler) -> Self {
        Self { nvml: None, cupti: None, counters, merge: Merge::default() }
    }

    /// Stops every source, and folds all events that are left.
    pub async fn finish(self, fold: &mut Fold) {
        let Self { nvml, cupti, counters, mut merge } = self;
        // CUPTI slows the target, so it is switched off before any wait for NVML.
        if let Some(cupti) = cupti {
            cupti.finish(&mut merge, fold).await;
        }
        if let Some(nvml) = nvml {
            nvml.finish(&mut merge, fold).await;
        }
        Source::finish(counters, &mut merge, fold).await;
        merge.release(u64::MAX, fold);
    }
}

impl Source for ProcSampler {
    fn drain(&mut self, merge: &mut Merge, _: &mut Fold) {
        self.timed_events().for_each(|(at_ns, event)| merge.push(at_ns, Sample::Proc(event)));
    }

    async fn finish(self, merge: &mut Merge, _: &mut Fold) {
        ProcSampler::finish(self).for_each(|event| merge.push(u64::MAX, Sample::Proc(event)));
    }
}

/// CUPTI delivers its records in bulk and out of order, and the model joins them to calls by correlation id.
impl Source for cupti::Helpers {
    fn drain(&mut self, _: &mut Merge, fold: &mut Fold) {
        read_cupti(self, false, fold);
    }

    async fn finish(mut self, _: &mut Merge, fold: &mut Fold) {
        read_cupti(&mut self, true, fold);
    }
}

/// Folds the helpers' records. After the `last` read, the helpers switch CUPTI off.
fn read_cupti(helpers: &mut cupti::Helpers, last: bool, fold: &mut Fold) {
    let mut notes = helpers.accept(|pid| fold.process_of(pid));
    helpers.drain(last, |process, timing| fold.gpu_timing(process, timing));
    if last {
        notes.extend(helpers.silence());
    }
    notes.into_iter().for_each(|text| fold.event(Event::Note(Note { text, missed_calls: false })));
}

impl Session {
    /// Turns GPU timing on. Call it before any process runs. `None` records that timing was asked for and cannot be had.
    pub fn time_gpu(&mut self, helpers: Option<cupti::Helpers>) {
        self.fold.time_gpu();
        self.sources.cupti = helpers;
    }

    /// Starts sampling new processes, drains every source, and folds the events of `until_ns` and earlier.
    pub(super) fn drain_sources(&mut self, until_ns: u64) {
        let Sources { nvml, cupti, counters, merge } = &mut self.sources;
        self.collector.processes().for_each(|(id, process)| counters.add(id, process));
        self.collector.new_workers().for_each(|(id, process)| counters.add_worker(id, &process));
        nvml.iter_mut().for_each(|nvml| nvml.drain(merge, &mut self.fold));
        cupti.iter_mut().for_each(|cupti| Source::drain(cupti, merge, &mut self.fold));
        counters.drain(merge, &mut self.fold);
        merge.release(until_ns, &mut self.fold);
    }

    /// Drains NVML alone, whose samples the model compares with the calls around them. It is quick, so it can come
    /// before the batches that are read while a target is paused.
    pub(super) fn drain_nvml(&mut self) {
        self.sources.nvml.iter_mut().for_each(|nvml| nvml.drain(&mut self.sources.merge, &mut self.fold));
    }

    /// Folds the records of a batch, after the samples that were taken by the time that it was read.
    pub(super) fn fold_batch(&mut self, batch: &Batch) {
        self.sources.merge.release(batch.until_ns, &mut self.fold);
        self.collector.batch(batch, &mut |event: Event| self.fold.event(event));
        self.follow_pace();
        self.identify_communicators(batch.until_ns);
    }

    /// Folds what the collector knows and no record reports: lost calls, open calls and names.
    pub(super) fn poll_collector(&mut self) {
        self.collector.poll(&mut |event: Event| self.fold.event(event));
    }
}

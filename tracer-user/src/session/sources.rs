//! The sources of events beside the ring buffer, and the one order in which the model hears from them.
//!
//! The ring buffer keeps time. Its reader wakes the session with a batch, and the other sources are drained just
//! before that batch is folded. Their events wait in queues until then, so none of them wakes the session.

use super::{Session, nvml::Nvml};
use crate::{
    collect::{
        Batch,
        event::{Event, Note},
    },
    model::Fold,
    samplers::{ProcSampler, cupti},
};

pub(super) trait Source {
    /// Folds the events that have come since the last call, without waiting for more.
    fn drain(&mut self, fold: &mut Fold);

    /// Stops the source, and folds its last events.
    async fn finish(self, fold: &mut Fold);
}

pub(super) struct Sources {
    /// It starts when tracing does.
    pub nvml: Option<Nvml>,
    /// With `run --gpu-timing`.
    pub cupti: Option<cupti::Helpers>,
    pub counters: ProcSampler,
}

impl Source for Sources {
    fn drain(&mut self, fold: &mut Fold) {
        let Self { nvml, cupti, counters } = self;
        nvml.drain(fold);
        cupti.drain(fold);
        counters.drain(fold);
    }

    async fn finish(self, fold: &mut Fold) {
        let Self { nvml, cupti, counters } = self;
        // CUPTI slows the target, so it is switched off before any wait for NVML.
        cupti.finish(fold).await;
        nvml.finish(fold).await;
        Source::finish(counters, fold).await;
    }
}

impl<S: Source> Source for Option<S> {
    fn drain(&mut self, fold: &mut Fold) {
        self.iter_mut().for_each(|source| source.drain(fold));
    }

    async fn finish(self, fold: &mut Fold) {
        if let Some(source) = self {
            source.finish(fold).await;
        }
    }
}

impl Source for ProcSampler {
    fn drain(&mut self, fold: &mut Fold) {
        self.events().for_each(|event| fold.proc(event));
    }

    async fn finish(self, fold: &mut Fold) {
        ProcSampler::finish(self).for_each(|event| fold.proc(event));
    }
}

impl Source for cupti::Helpers {
    fn drain(&mut self, fold: &mut Fold) {
        read_cupti(self, false, fold);
    }

    async fn finish(mut self, fold: &mut Fold) {
        read_cupti(&mut self, true, fold);
    }
}

/// After the `last` read, the helpers switch CUPTI off.
fn read_cupti(helpers: &mut cupti::Helpers, last: bool, fold: &mut Fold) {
    let mut notes = helpers.accept(|pid| fold.process_of(pid));
    helpers.drain(last, |process, timing| fold.gpu_timing(process, timing));
    if last {
        notes.extend(helpers.silence());
    }
    notes.into_iter().for_each(|text| fold.event(Event::Note(Note { text, missed_calls: false })));
}

impl Session {
    /// Call it before any process runs. Without `helpers`, the timing was asked for and cannot be had.
    pub fn time_gpu(&mut self, helpers: Option<cupti::Helpers>) {
        self.fold.time_gpu();
        self.sources.cupti = helpers;
    }

    /// Has new processes sampled, and folds what the sources have by now.
    pub(super) fn drain_sources(&mut self) {
        let counters = &mut self.sources.counters;
        self.collector.processes().for_each(|(id, process)| counters.add(id, process));
        self.collector.new_workers().for_each(|(id, process)| counters.add_worker(id, &process));
        self.sources.drain(&mut self.fold);
    }

    /// Folds the records of a batch.
    pub(super) fn fold_batch(&mut self, batch: &Batch) {
        self.collector.batch(batch, &mut |event: Event| self.fold.event(event));
    }

    /// Folds what the collector knows and no record reports: lost calls, open calls and names.
    pub(super) fn poll_collector(&mut self) {
        self.collector.poll(&mut |event: Event| self.fold.event(event));
    }
}

//! Makes NVML a source of events. Its sampler runs on threads of its own, and queues what it reads.

use std::time::Duration;

use tokio::{sync::mpsc, time::timeout};

use super::{
    Source,
    merge::{Merge, Sample},
};
use crate::{
    collect::now_ns,
    model::Fold,
    samplers::{self, GpuEvent, Sampler},
    session::Settings,
};

/// How long the end of a short run waits to hear from NVML.
const TIMEOUT: Duration = Duration::from_millis(300);

pub struct Nvml {
    /// It is `None` if the events come from a sampler that several sessions share.
    _sampler: Option<Sampler>,
    events: mpsc::UnboundedReceiver<(u64, GpuEvent)>,
    /// Whether NVML has given a first sample, or the reason why there is none.
    has_answered: bool,
}

impl Nvml {
    pub fn start(settings: &Settings) -> Self {
        let (queue, shared) = Self::shared();
        Self {
            _sampler: Some(samplers::start_nvml(settings.nvml_library.clone(), settings.sample_interval, queue)),
            ..shared
        }
    }

    /// Returns a source without a sampler, and the function that gives it its events.
    pub fn shared() -> (impl Fn(GpuEvent) + Send + Sync + use<>, Self) {
        let (send, events) = mpsc::unbounded_channel();
        let queue = move |event| {
            let at_ns = if let GpuEvent::Sample(sample) = &event { sample.time_ns } else { now_ns() };
            drop(send.send((at_ns, event)));
        };
        (queue, Self { _sampler: None, events, has_answered: false })
    }

    fn take(&mut self, (at_ns, event): (u64, GpuEvent), merge: &mut Merge) {
        self.has_answered |= !matches!(event, GpuEvent::Devices(_));
        merge.push(at_ns, Sample::Gpu(event));
    }
}

impl Source for Nvml {
    fn drain(&mut self, merge: &mut Merge, _: &mut Fold) {
        while let Ok(event) = self.events.try_recv() {
            self.take(event, merge);
        }
    }

    /// Stops the sampling, once NVML has answered.
    async fn finish(mut self, merge: &mut Merge, _: &mut Fold) {
        while !self.has_answered {
            let event = timeout(TIMEOUT, self.events.recv()).await.ok().flatten();
            let silence = || (now_ns(), GpuEvent::Absent("NVML had not answered when the run ended".into()));
            self.take(event.unwrap_or_else(silence), merge);
        }
    }
}

//! NVML as a source of events: its sampler runs on threads of its own, and queues what it reads.

use std::time::Duration;

use tokio::{sync::mpsc, time::timeout};

use super::{Settings, sources::Source};
use crate::{
    model::Fold,
    samplers::{self, GpuEvent, Sampler},
};

/// How long the end of a short run waits to hear from NVML.
const TIMEOUT: Duration = Duration::from_millis(300);

pub(super) struct Nvml {
    _sampler: Sampler,
    events: mpsc::UnboundedReceiver<GpuEvent>,
    /// With a first sample, or the reason why there is none.
    has_answered: bool,
}

impl Nvml {
    pub fn start(settings: &Settings) -> Self {
        let (send, events) = mpsc::unbounded_channel();
        let queue = move |event| drop(send.send(event));
        let _sampler = samplers::start_nvml(settings.nvml_library.clone(), settings.sample_interval, queue);
        Self { _sampler, events, has_answered: false }
    }

    fn take(&mut self, event: GpuEvent, fold: &mut Fold) {
        self.has_answered |= !matches!(event, GpuEvent::Devices(_));
        fold.gpu(event);
    }
}

impl Source for Nvml {
    fn drain(&mut self, fold: &mut Fold) {
        while let Ok(event) = self.events.try_recv() {
            self.take(event, fold);
        }
    }

    /// Stops the sampling, once NVML has answered.
    async fn finish(mut self, fold: &mut Fold) {
        while !self.has_answered {
            let event = timeout(TIMEOUT, self.events.recv()).await.ok().flatten();
            let silence = || GpuEvent::Absent("NVML had not answered when the run ended".into());
            self.take(event.unwrap_or_else(silence), fold);
        }
    }
}

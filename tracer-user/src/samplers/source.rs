//! What the threads that poll GPUs share: the source that they query, and their messages to the supervising thread.

use std::{sync::Arc, thread};

use super::{Gpu, GpuEvent, GpuSample, query::Query};

/// The most devices that are sampled, which bounds the number of threads.
pub(super) const MAX_DEVICES: u32 = 256;

/// Receives the events, on whichever thread made them.
pub(super) type Sink = dyn Fn(GpuEvent) + Send + Sync;

/// The calls that polling makes: those of NVML, or of a fake in tests. Any of them may hang.
pub(super) trait Source: Send + Sync + 'static {
    /// The number of devices, which is at most [`MAX_DEVICES`].
    fn devices(&self) -> u32;
    /// Makes a device ready for the other calls. Without persistence mode this initialises the GPU, which takes seconds.
    fn reach(&self, index: u32) -> Result<(), String>;
    fn identify(&self, index: u32) -> Result<Gpu, String>;
    /// Adds whatever the device answers to `sample`.
    fn ask(&self, index: u32, query: Query, sample: &mut GpuSample);
}

pub(super) enum Message {
    Opened(Result<Arc<dyn Source>, String>),
    /// The device can be queried.
    Reached(u32),
    Identified(u32, Result<Gpu, String>),
    /// A slow query of this device has left its worker, and needs one of its own.
    Slow(u32, Query),
    Stop,
}

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|error| format!("cannot start a thread for NVML ({error}); raise `ulimit -u`"))
}

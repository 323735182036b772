//! Sources that are polled, each off the event path.

mod gpu;

pub use gpu::{Gpu, GpuEvent, GpuSample, Metric};

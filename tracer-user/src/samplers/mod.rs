//! Polls NVML, `/proc` and the CUPTI helper, away from the path that BPF events take.

pub mod cupti;
mod gpu;
mod nvlink;
mod nvml;
mod poll;
mod proc;
mod query;
pub(crate) mod socket;
mod source;
mod threads;
mod worker;

pub(crate) use self::nvml::survey_nvml;
pub use self::{
    gpu::{Gpu, GpuEvent, GpuSample, Metric},
    nvml::{describe_nvml, start_nvml},
    poll::Sampler,
    proc::{ProcEvent, ProcSample, ProcSampler, Spent},
    threads::ThreadSample,
};

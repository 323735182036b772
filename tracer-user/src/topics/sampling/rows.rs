//! How a report says that its run was sampled.

use serde::Serialize;

use crate::{model::Recording, text};

#[derive(Clone, Debug, Serialize)]
pub struct Sampling {
    /// The windows that stand for a time without probes.
    pub windows: u64,
    /// The share of the processes' CPU time in which frequent calls were traced, since sampling began.
    pub traced_percent: f64,
    /// The error of the number of all frequent calls and tensors together.
    pub error_percent: Option<f64>,
}

pub(crate) fn is_sampled(recording: &Recording) -> bool {
    recording.total.sampling.values().any(|it| it.rest_ns != 0)
}

pub(crate) fn error_text(percent: f64) -> String {
    if percent < 10.0 { format!("±{percent:.1}%") } else { format!("±{}%", text::count(percent.ceil() as u64)) }
}

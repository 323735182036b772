//! The censuses of all the processes of a dump, joined.

use std::cmp::Reverse;

use serde::Serialize;

use super::saved::{self, Device, ObjectGroup, Role, TensorGroup};
use crate::{model::Recording, target::Pid, text};

/// Each list has its largest row first.
#[derive(Clone, Debug, Serialize)]
pub struct Census {
    pub tensors: Vec<Row<TensorGroup>>,
    pub objects: Vec<Row<ObjectGroup>>,
    pub devices: Vec<Row<Balance>>,
    /// The sum over `devices`. It is `None` if that of any is unknown, or there are none.
    pub unaccounted_bytes: Option<u64>,
    pub partial: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row<T> {
    pub pid: Pid,
    pub rank: Option<u32>,
    /// When the census began, if it was taken during a trace.
    pub at_ns: Option<u64>,
    #[serde(flatten)]
    pub of: T,
}

#[derive(Clone, Debug, Serialize)]
pub struct Balance {
    #[serde(flatten)]
    pub device: Device,
    /// Of the whole process, on all GPUs together.
    pub nvml_bytes: Option<u64>,
}

impl TensorGroup {
    /// Such as `cuda:0`.
    pub fn device_text(&self) -> String {
        self.device.map_or("cpu".into(), |device| format!("cuda:{device}"))
    }

    pub fn holder_text(&self) -> &str {
        self.held_by.as_deref().unwrap_or("(no holder found)")
    }

    /// Such as `float32[64, 128] and others`.
    pub fn form_text(&self) -> String {
        let shape = self.shape.as_ref().map(|shape| format!("{shape:?}")).unwrap_or_default();
        let others = if self.shapes_differ { " and others" } else { "" };
        format!("{}{shape}{others}", self.dtype.as_deref().unwrap_or("unknown"))
    }

    pub fn role_text(&self) -> &'static str {
        match self.role {
            _ if self.only_in_cycle => "only in a cycle",
            Some(Role::Parameter) => "parameters",
            Some(Role::Gradient) => "gradients",
            Some(Role::Buffer) => "buffers",
            Some(Role::OptimizerState) => "optimizer state",
            Some(Role::SavedForBackward) => "saved for backward",
            None => "",
        }
    }
}

impl ObjectGroup {
    pub fn holder_text(&self) -> &str {
        self.held_by.as_deref().unwrap_or("(many small holders)")
    }
}

/// Says when the rows were read, if that was during a trace.
pub fn time_notes<T>(rows: &[Row<T>]) -> Vec<String> {
    let times = || rows.iter().filter_map(|row| row.at_ns);
    let span = times().min().zip(times().max()).map(|(first, last)| match [first, last].map(text::duration) {
        [first, last] if first == last => format!("This is how things stood {first} into the run."),
        [first, last] => format!("This is how things stood between {first} and {last} into the run."),
    });
    Vec::from_iter(span)
}

/// Returns `None` if no process has a census.
pub fn census(recording: &Recording) -> Option<Census> {
    let all = &recording.tables.census;
    let devices = |census: &saved::Census| {
        census.devices.iter().map(|it| Balance { device: it.clone(), nvml_bytes: census.nvml_bytes }).collect()
    };
    let devices = rows(recording, devices, |it| it.device.tensor_bytes);
    let unaccounted =
        devices.iter().try_fold(0u64, |sum, it| Some(sum.saturating_add(it.of.device.unaccounted_bytes?)));
    (!all.is_empty()).then(|| Census {
        tensors: rows(recording, |census| census.tensors.clone(), |it| it.bytes),
        objects: rows(recording, |census| census.objects.clone(), |it| it.bytes),
        unaccounted_bytes: unaccounted.filter(|_| !devices.is_empty()),
        devices,
        partial: all.values().any(|census| census.is_partial),
    })
}

fn rows<T>(recording: &Recording, list: impl Fn(&saved::Census) -> Vec<T>, bytes: fn(&T) -> u64) -> Vec<Row<T>> {
    let mut rows = Vec::new();
    for (id, census) in &recording.tables.census {
        let Some(process) = recording.meta.processes.get(id) else { continue };
        rows.extend(list(census).into_iter().map(|of| Row {
            pid: process.pid,
            rank: process.rank,
            at_ns: census.at_ns,
            of,
        }));
    }
    rows.sort_by_cached_key(|row| Reverse(bytes(&row.of)));
    rows
}

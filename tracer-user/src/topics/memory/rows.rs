//! Totals of memory by space, and by ledger, which is one space on one device in one process.

pub mod blame;
pub mod by_place;
pub mod churn;
pub mod floor;
pub mod leak;
pub mod leaks;
pub mod origin;
pub mod scan;

use serde::Serialize;

use crate::{
    model::{Recording, Totals},
    probes::api::Space,
    report::pid,
    target::Pid,
};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Usage {
    pub allocs: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
    pub peak_bytes: u64,
    pub live_bytes: u64,
    pub live_blocks: u64,
    /// Never freed by the program, but gone with their context or process image.
    pub released_bytes: u64,
}

impl From<Totals> for Usage {
    fn from(totals: Totals) -> Self {
        Self {
            allocs: totals.allocated.blocks,
            frees: totals.freed.blocks,
            bytes_allocated: totals.allocated.bytes,
            bytes_freed: totals.freed.bytes,
            peak_bytes: totals.peak_bytes,
            live_bytes: totals.live().bytes,
            live_blocks: totals.live().blocks,
            released_bytes: totals.released.bytes,
        }
    }
}

/// This is `None` for a space that was not traced.
#[derive(Clone, Debug, Serialize)]
pub struct Memory {
    pub device: Option<Usage>,
    pub managed: Option<Usage>,
    pub pinned: Option<Usage>,
    pub heap: Option<Usage>,
    pub mapped: Option<Usage>,
    #[serde(skip)]
    host: bool,
}

impl Memory {
    pub(crate) fn new(recording: &Recording) -> Self {
        let processes = &recording.meta.processes;
        let traced = processes.is_empty() || processes.values().any(|it| !it.entry_only && !it.worker && !it.is_dumped);
        let [device, managed, pinned, heap, mapped] = Space::ALL.map(|space| {
            let traced = traced && (recording.meta.run.host || !space.is_host());
            traced.then(|| recording.tables.spaces.get(&space).copied().unwrap_or_default().into())
        });
        Self { device, managed, pinned, heap, mapped, host: recording.meta.run.host }
    }

    /// Returns the spaces that the run was asked to trace.
    pub fn spaces(&self) -> impl Iterator<Item = (Space, Option<Usage>)> {
        let usages = [self.device, self.managed, self.pinned, self.heap, self.mapped];
        Space::ALL.into_iter().zip(usages).filter(|(space, _)| self.host || !space.is_host())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Ledger {
    pub pid: Option<Pid>,
    pub space: Space,
    /// The CUDA ordinal.
    pub device: Option<u32>,
    #[serde(flatten)]
    pub usage: Usage,
}

pub(crate) fn ledgers(recording: &Recording) -> Vec<Ledger> {
    let rows = recording.tables.ledgers.iter().filter(|(key, _)| key.space != Space::Tensor).map(|(key, totals)| {
        Ledger { pid: pid(recording, key.process), space: key.space, device: key.device, usage: (*totals).into() }
    });
    rows.collect()
}

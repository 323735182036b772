//! Stream-ordered pools, and virtual and shared memory, as they stood at the end.

use serde::Serialize;

use crate::{
    model::{self, PoolOrigin, Recording},
    probes::api::Space,
    report::{Usage, pid},
    target::Pid,
};

/// One of CUDA's own pools. Its blocks are also in the ledgers.
#[derive(Clone, Debug, Serialize)]
pub struct StreamPool {
    pub pid: Option<Pid>,
    pub origin: PoolOrigin,
    pub space: Space,
    pub device: Option<u32>,
    #[serde(flatten)]
    pub usage: Usage,
    /// The bytes that it may keep past a synchronisation.
    pub release_threshold: Option<u64>,
    pub destroyed: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct VirtualMemory {
    pub pid: Option<Pid>,
    #[serde(flatten)]
    pub totals: model::VirtualMemory,
}

/// Lists the pools that were allocated from.
pub(crate) fn pools(recording: &Recording) -> Vec<StreamPool> {
    let pools =
        recording.total.holdings.iter().flat_map(|(process, held)| held.pools.iter().map(move |it| (process, it)));
    let rows = pools.filter(|(_, pool)| pool.totals.allocated.blocks > 0).map(|(process, pool)| StreamPool {
        pid: pid(recording, *process),
        origin: pool.origin,
        space: pool.space,
        device: pool.device,
        usage: pool.totals.into(),
        release_threshold: pool.release_threshold,
        destroyed: pool.destroyed,
    });
    rows.collect()
}

pub(crate) fn virtual_memory(recording: &Recording) -> Vec<VirtualMemory> {
    let used = recording.total.holdings.iter().filter(|(_, held)| held.virtual_memory != Default::default());
    used.map(|(process, held)| VirtualMemory { pid: pid(recording, *process), totals: held.virtual_memory }).collect()
}

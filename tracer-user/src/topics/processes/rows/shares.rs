//! Each process's share of the run's calls and memory.

use std::collections::BTreeMap;

use crate::{
    model::{Merge, Recording},
    probes::api::Space,
    report::Tensors,
    target::ProcessId,
};

#[derive(Clone, Debug, Default)]
pub struct Share {
    pub calls: u64,
    pub errors: u64,
    pub total_ns: u64,
    /// Live bytes that were allocated while tracing, in the spaces that the process has used.
    pub held: BTreeMap<Space, u64>,
    /// The process's place in the report's `process_counters`.
    pub counters: Option<usize>,
}

/// These are in the order of the report's `processes`.
pub fn shares(recording: &Recording, tensors: Option<&Tensors>) -> BTreeMap<ProcessId, Share> {
    let mut shares = BTreeMap::<_, Share>::new();
    for ((process, _), stats) in &recording.total.calls {
        let share = shares.entry(*process).or_default();
        share.calls.absorb(&stats.count);
        share.errors.absorb(&stats.errors);
        share.total_ns.absorb(&stats.total_ns);
    }
    for (at, process) in recording.total.counters.keys().enumerate() {
        shares.entry(*process).or_default().counters = Some(at);
    }
    let ledgers = recording.tables.ledgers.iter().map(|(key, totals)| (key.process, key.space, totals.live().bytes));
    // Without a cache, tensors have no ledger of their own, so they are counted by their allocators.
    let tensors = tensors.iter().flat_map(|tensors| &tensors.allocators).map(|it| {
        (it.process, Space::Tensor, it.allocated_bytes.saturating_sub(it.allocated_before_bytes.unwrap_or(0)))
    });
    for (process, space, bytes) in ledgers.filter(|(_, space, _)| *space != Space::Tensor).chain(tensors) {
        shares.entry(process).or_default().held.entry(space).or_default().absorb(&bytes);
    }
    recording.meta.processes.keys().map(|id| (*id, shares.remove(id).unwrap_or_default())).collect()
}

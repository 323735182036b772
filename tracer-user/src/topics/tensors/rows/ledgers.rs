//! The totals of tensors for each process and device.

use crate::{
    model::Recording,
    probes::api::Space,
    report::{Leak, Ledger, Usage},
};

/// Like the `rows` that they add up, they are from before any shutdown of Python.
pub fn tensor_ledgers(recording: &Recording, rows: &[Leak]) -> Vec<Ledger> {
    let ledgers = recording.tables.ledgers.iter().filter(|(key, _)| key.space == Space::Tensor).map(|(key, totals)| {
        let mut usage = Usage::from(*totals);
        let held = || rows.iter().filter(|row| row.ledger == *key && row.released_by.is_none());
        usage.live_bytes = held().map(|row| row.freed_in_shutdown_bytes).fold(usage.live_bytes, u64::saturating_add);
        usage.live_blocks = held().map(|row| row.blocks).fold(0, u64::saturating_add).max(usage.live_blocks);
        let pid = recording.meta.processes.get(&key.process).map(|process| process.pid);
        Ledger { pid, space: key.space, device: key.device, usage }
    });
    ledgers.collect()
}

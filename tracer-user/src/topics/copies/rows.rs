//! Copies by direction, and by what else decides their speed: the kind of host memory, and whether the call waits.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::Serialize;

use crate::{
    model::{HostMemory, Merge, Recording, Traffic, TransferKind, Transfers},
    probes::api::Direction,
    report::{
        Bucket, Stack, StackCache, bandwidth_text, is_entry_only, known_bytes, knows_own_times, number_text, size_text,
    },
    symbols::StackId,
};

/// Copies of one kind that are not known to have failed, over all processes.
#[derive(Clone, Debug, Serialize)]
pub struct Transfer {
    pub direction: Direction,
    /// This is `None` unless exactly one end is on the host.
    pub host_memory: Option<HostMemory>,
    pub synchronous: bool,
    /// The CUDA ordinals of copies between peers.
    pub from_device: Option<u32>,
    pub to_device: Option<u32>,
    pub count: u64,
    pub bytes: Option<u64>,
    pub unsized_copies: u64,
    /// Host time in the calls.
    pub total_ns: Option<u64>,
    /// How many of `count` are copies whose call may first have waited for earlier work on the device.
    pub behind_work: u64,
    /// This is known only where the call waits for the copy, and for nothing else.
    pub bytes_per_second: Option<f64>,
    pub sizes: Vec<Bucket>,
    /// With `--sampled`, the error of `count` if it is an estimate.
    pub error_percent: Option<f64>,
    /// The stack that made the most of them, if the run had `--stacks all`.
    pub stack: Option<Arc<Stack>>,
}

impl Transfer {
    /// Returns text such as `HtoD, pageable, synchronous` or `PtoP 0→1, queued`.
    pub fn kind_text(&self) -> String {
        let detail = match self.host_memory {
            Some(HostMemory::Unknown) => ", pinned or pageable".into(),
            Some(memory) => format!(", {}", memory.name()),
            None if self.direction == Direction::PtoP => {
                format!(" {}→{}", number_text(self.from_device), number_text(self.to_device))
            }
            None => String::new(),
        };
        format!("{}{detail}, {}", self.direction.name(), if self.synchronous { "synchronous" } else { "queued" })
    }

    pub fn bytes_text(&self) -> String {
        size_text(self.bytes, self.unsized_copies)
    }

    pub fn bandwidth_text(&self) -> String {
        bandwidth_text(self.bytes_per_second)
    }
}

/// Returns `None` unless the probes' share of the time is known, and is under half.
fn bandwidth(recording: &Recording, sum: &Transfers) -> Option<f64> {
    (knows_own_times(recording) && sum.timed_ns > sum.probe_ns)
        .then(|| sum.timed_bytes as f64 * 1e9 / sum.timed_ns as f64)
}

/// Returns the sizes of a direction's copies, unless the capture is too old to have them, and the bandwidth of those
/// that were awaited.
fn of_direction(recording: &Recording, direction: Direction) -> (Option<Vec<Bucket>>, Option<f64>) {
    let (mut all, mut awaited) = (Transfers::default(), Transfers::default());
    for (key, transfers) in recording.total.transfers.iter().filter(|(key, _)| key.kind.direction == direction) {
        all.absorb(transfers);
        if key.kind.is_awaited() {
            awaited.absorb(transfers);
        }
    }
    ((all.count > 0).then(|| Bucket::all(&all.sizes)), bandwidth(recording, &awaited))
}

/// Lists them by bytes, with the most first.
pub(crate) fn transfers(recording: &Recording, stacks: &mut StackCache) -> Vec<Transfer> {
    let mut kinds = BTreeMap::<TransferKind, (Transfers, (u64, Option<StackId>))>::new();
    for (key, transfers) in &recording.total.transfers {
        let (sum, busiest) = kinds.entry(key.kind).or_default();
        sum.absorb(transfers);
        if key.stack.is_some() {
            *busiest = (transfers.count, key.stack).max(*busiest);
        }
    }
    let rows = kinds.into_iter().map(|(kind, (sum, (_, stack)))| Transfer {
        direction: kind.direction,
        host_memory: kind.host_memory,
        synchronous: kind.synchronous,
        from_device: kind.from_device,
        to_device: kind.to_device,
        count: sum.count,
        bytes: known_bytes(Some(sum.bytes), sum.unsized_copies),
        unsized_copies: sum.unsized_copies,
        total_ns: sum.total_ns,
        behind_work: sum.behind_work.count,
        bytes_per_second: bandwidth(recording, &sum).filter(|_| kind.is_awaited()),
        sizes: Bucket::all(&sum.sizes),
        error_percent: None,
        stack: stacks.of(recording, stack),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| Reverse((row.bytes, row.count)));
    rows
}

#[derive(Clone, Debug, Serialize)]
pub struct Copies {
    pub direction: Direction,
    /// Copies not known to have failed.
    pub count: u64,
    pub bytes: Option<u64>,
    pub unsized_copies: u64,
    pub failed: Option<u64>,
    pub failed_bytes: Option<u64>,
    /// The bandwidth of the synchronous copies, if an end is on the host.
    pub bytes_per_second: Option<f64>,
    pub sizes: Option<Vec<Bucket>>,
    /// With `--sampled`, the error of `count` if it is an estimate.
    pub error_percent: Option<f64>,
}

impl Copies {
    pub fn bandwidth_text(&self) -> String {
        bandwidth_text(self.bytes_per_second)
    }

    pub fn bytes_text(&self) -> String {
        size_text(self.bytes, self.unsized_copies)
    }
}

pub(crate) fn copies(recording: &Recording) -> Vec<Copies> {
    let mut directions = BTreeMap::<Direction, (Traffic, bool)>::new();
    for ((process, direction), traffic) in &recording.total.copies {
        let (sum, sees_failures) = directions.entry(*direction).or_default();
        sum.absorb(traffic);
        *sees_failures |= !is_entry_only(recording, *process);
    }
    let rows = directions.into_iter().map(|(direction, (sum, sees_failures))| {
        let (sizes, bytes_per_second) = of_direction(recording, direction);
        Copies {
            direction,
            count: sum.count,
            bytes: known_bytes(Some(sum.bytes), sum.unsized_copies),
            unsized_copies: sum.unsized_copies,
            failed: sees_failures.then_some(sum.failed),
            failed_bytes: sees_failures.then_some(sum.failed_bytes),
            bytes_per_second,
            error_percent: None,
            sizes,
        }
    });
    rows.collect()
}

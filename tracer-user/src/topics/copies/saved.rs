//! What a capture keeps of copies, by direction and by the kind of memory at their ends.

use serde::{Deserialize, Serialize};

use crate::{
    model::{Log2Histogram, plain, saved},
    probes::api::Direction,
    symbols::StackId,
    target::ProcessId,
};

/// Copies in one direction. Each element of a batch is one copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Copies not known to have failed.
    pub count: u64,
    pub bytes: u64,
    /// The part of `count` whose size is missing from `bytes`.
    pub unsized_copies: u64,
    pub failed: u64,
    pub failed_bytes: u64,
}

saved! { Traffic: Merge { count, bytes, unsized_copies, failed, failed_bytes } weight = 4; }

/// The kind of host memory at one end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostMemory {
    Pinned,
    Pageable,
    Managed,
    /// The address is in no ledger, but it may have been pinned by a call that was not traced.
    Unknown,
}

impl HostMemory {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pinned => "pinned",
            Self::Pageable => "pageable",
            Self::Managed => "managed",
            Self::Unknown => "unknown",
        }
    }
}

/// What decides how fast a copy can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransferKind {
    pub direction: Direction,
    /// `None` unless exactly one end is on the host.
    pub host_memory: Option<HostMemory>,
    /// It was asked for by a function that does not queue its work.
    pub synchronous: bool,
    /// The CUDA ordinals of a copy between peers.
    pub from_device: Option<u32>,
    pub to_device: Option<u32>,
}

saved! { TransferKind { direction, host_memory, synchronous, from_device, to_device } }

plain!(HostMemory);

impl TransferKind {
    /// Returns whether the call waits for the copy. With no end on the host, even a synchronous one does not.
    pub(crate) fn is_awaited(&self) -> bool {
        self.synchronous && matches!(self.direction, Direction::HtoD | Direction::DtoH | Direction::HtoH)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransferKey {
    pub process: ProcessId,
    pub kind: TransferKind,
    pub stack: Option<StackId>,
}

saved! { TransferKey { process, kind, stack } }

/// Copies not known to have failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfers {
    pub count: u64,
    pub bytes: u64,
    pub unsized_copies: u64,
    pub sizes: Log2Histogram,
    /// Host time in the calls. `None` without return probes.
    pub total_ns: Option<u64>,
    /// This and the next two cover the copies of known size and time that had no earlier work to wait for. They are the
    /// bytes, the time less the probes' estimated share, and that share.
    pub timed_bytes: u64,
    pub timed_ns: u64,
    pub probe_ns: u64,
    /// The part of `count` with no host time, because a graph replayed the copy or its return was not seen.
    #[serde(default)]
    pub untimed: u64,
    #[serde(default)]
    pub behind_work: BehindWork,
}

saved! {
    Transfers: Merge {
        count, bytes, unsized_copies, sizes, total_ns, timed_bytes, timed_ns, probe_ns, untimed, behind_work,
    }
    weight += |_| 8;
}

/// Copies whose calls may first have waited for earlier work on the device, so that their time is not all their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BehindWork {
    pub count: u64,
    pub bytes: u64,
    /// An estimate of their own time: for each, its call's time or that of a quick copy, whichever is less.
    pub copy_ns: u64,
}

saved! { BehindWork: Merge { count, bytes, copy_ns } }

impl BehindWork {
    /// What a quick copy from pageable memory takes over PCIe: this long, and its bytes at this rate.
    const CALL_NS: u64 = 10_000;
    pub(crate) const BYTES_PER_NS: u64 = 10;

    pub(crate) fn of(bytes: u64, call_ns: u64) -> Self {
        Self { count: 1, bytes, copy_ns: call_ns.min(Self::CALL_NS + bytes / Self::BYTES_PER_NS) }
    }
}

//! Decodes the calls on pools, virtual memory and reference-counted allocations.

use gputrace_ebpf::plan::slot;

use super::{
    actions::Slots,
    event::{Action, Alloc, BlockId, Home, MemoryAction, MemoryLocation, PoolAction},
};
use crate::probes::api::{Layer, MemoryKind, Space, slots};

/// The value of `CU_MEMPOOL_ATTR_RELEASE_THRESHOLD`, and of the runtime's name for it.
const RELEASE_THRESHOLD: u64 = 4;
const CL_MEM_ALLOC_HOST_PTR: u64 = 1 << 4;

impl Slots<'_> {
    /// Decodes the call's `CUmemLocation`. A function that takes none names a device.
    fn location(self) -> MemoryLocation {
        const MANAGED: u64 = 2;
        let (device, kind) = (self.get(slots::LOCATION_ID).map(|id| id as u32), self.get(slots::ALLOCATION_TYPE));
        let (space, device) = match self.get_or(slots::LOCATION_TYPE, 1) {
            Some(1) => (Space::Device, device),
            // The host, or a NUMA node of it.
            Some(2..=4) => (Space::Pinned, None),
            _ => (Space::Device, None),
        };
        (if kind == Some(MANAGED) { Space::Managed } else { space }, device)
    }

    /// Finds where the allocation of a function that returns an address goes.
    pub(super) fn home(self) -> Home {
        match self.get(slots::POOL) {
            Some(pool) => Home::Pool(pool),
            None if self.row.layer == Layer::OpenCl => Home::Device(None),
            None => Home::Current,
        }
    }

    pub(super) fn counted_alloc(self) -> Alloc {
        let (space, device) = match self.row.layer {
            Layer::OpenCl => match self.get(slots::MEMORY_FLAGS).unwrap_or(0) & CL_MEM_ALLOC_HOST_PTR {
                0 => (Space::Device, None),
                _ => (Space::Pinned, None),
            },
            _ => self.location(),
        };
        let (block, bytes) = (self.get(slot::HANDLE).map(BlockId::Counted), self.get(slot::WIDTH));
        Alloc { block, space, bytes, pooled: false, element_bytes: None, home: Home::Device(device) }
    }

    pub(super) fn memory(self, kind: MemoryKind) -> Option<Action<'static>> {
        let [handle, address, bytes] = [slot::HANDLE, slots::ADDRESS, slot::WIDTH].map(|slot| self.get(slot));
        let device = || self.get(slot::DEVICE).map(|device| device as u32);
        let pool = |action| Some(MemoryAction::Pool(handle?, action));
        Some(Action::Memory(match kind {
            MemoryKind::Retain => MemoryAction::Retain { handle: handle?, at: address },
            MemoryKind::Release => MemoryAction::Release(handle?),
            MemoryKind::View => MemoryAction::View { handle: handle?, of: self.get(slots::PARENT) },
            MemoryKind::ImportHandle => MemoryAction::Import { handle: handle?, is_address: false },
            MemoryKind::ImportAddress => MemoryAction::Import { handle: handle?, is_address: true },
            MemoryKind::Export => MemoryAction::Export,
            MemoryKind::Map => MemoryAction::Map { address: address?, bytes: bytes?, handle: handle? },
            MemoryKind::Unmap => MemoryAction::Unmap { address: address?, bytes: bytes? },
            MemoryKind::Reserve => MemoryAction::Reserve { address: address?, bytes: bytes? },
            MemoryKind::Unreserve => MemoryAction::Unreserve(address?),
            MemoryKind::CreatePool => pool(PoolAction::Create(self.location()))?,
            MemoryKind::DestroyPool => pool(PoolAction::Destroy)?,
            MemoryKind::FindDefaultPool => pool(PoolAction::IsDefault(self.location()))?,
            MemoryKind::FindCurrentPool => pool(PoolAction::IsCurrent(device()?))?,
            MemoryKind::SetCurrentPool => match self.location() {
                (Space::Device, Some(device)) => pool(PoolAction::MakeCurrent(device))?,
                // An allocation that names no pool never comes from the host's, nor from a managed one.
                _ => return None,
            },
            MemoryKind::SetPoolAttribute if self.get(slots::ATTRIBUTE)? != RELEASE_THRESHOLD => return None,
            MemoryKind::SetPoolAttribute => pool(PoolAction::SetThreshold(bytes))?,
            MemoryKind::ReleasePrimaryContext => MemoryAction::ReleasePrimaryContext(device()?),
            // With a callback, the program frees them itself.
            MemoryKind::FreeEach if self.get(slots::CALLBACK)? != 0 => return None,
            MemoryKind::FreeEach => match (self.get(slot::WIDTH), handle) {
                (Some(0), _) | (Some(1), Some(0)) => return None,
                (Some(1), Some(address)) => return Some(Action::Free(BlockId::Address(address))),
                _ => MemoryAction::FreeSome,
            },
        }))
    }
}

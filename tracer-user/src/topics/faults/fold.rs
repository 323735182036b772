//! Totals sampled page faults by their stack, and by what they touched.

use std::collections::BTreeSet;

use gputrace_ebpf::{pace::Fault, unwind::PAGE_BYTES};

use super::saved::{Access, FaultKey, FaultTotals, Faults, ThreadKey};
use crate::{
    collect::event::{Action, Call, PageFault},
    model::{Merge, ProcessState, SiteId},
    target::ProcessId,
    topics::{memory::fold::stores::Store, regions::fold::names::pattern_of},
};

/// Where the heap's blocks of a page or more begin. The heap's ledger cannot find a block from an address inside it.
#[derive(Default)]
pub struct LargeBlocks(BTreeSet<(ProcessId, u64)>);

impl LargeBlocks {
    pub fn call(&mut self, call: &Call) {
        if let Action::Heap { freed, allocated, bytes, .. } = call.action {
            self.0.remove(&(call.process, freed));
            self.0.extend(allocated.filter(|_| bytes >= Some(PAGE_BYTES)).map(|address| (call.process, address)));
        }
    }

    /// Returns the site of the traced block around an address.
    pub fn site_at(&self, process: ProcessId, address: u64, state: &mut ProcessState) -> Option<SiteId> {
        let on_heap = self.0.range((process, 0)..=(process, address)).next_back().and_then(|(_, start)| {
            state.heap.blocks.get_mut(*start).filter(|entry| address - start < entry.bytes).map(|entry| entry.site)
        });
        let of_cuda = state.ledger.blocks.locate(address).map(|entry| entry.site);
        of_cuda.or(on_heap).or_else(|| Some(state.mappings.entry_at(address)?.site))
    }
}

impl Faults {
    /// `thread` is the id that the thread's counts are kept under.
    pub fn add(&mut self, fault: &PageFault, thread: Option<u32>, block: Option<SiteId>) {
        let &PageFault { process, address, instruction, flags, weight, stack, mapping, .. } = fault;
        let access = match flags {
            _ if flags & Fault::EXECUTE != 0 => Access::Execute,
            _ if flags & Fault::WRITE != 0 => Access::Write,
            _ => Access::Read,
        };
        // A data loader makes a file of shared memory for each batch, with a number in its name.
        let is_shared = |name: &str| name.starts_with("/dev/shm/") || name.ends_with("(deleted)");
        let mapping = mapping.map(|name| if is_shared(name) { pattern_of(name).into() } else { name.into() });
        let key = FaultKey { process, stack, access, was_present: flags & Fault::PRESENT != 0, mapping, block };
        let totals = FaultTotals { faults: weight, samples: 1, addresses: Some((address, address)), instruction };
        self.totals.entry(key).or_default().absorb(&totals);
        self.threads.entry(ThreadKey { process, thread }).or_default().faults += weight;
    }
}

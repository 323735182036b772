//! The state of one traced process, and how its calls change its ledgers and contexts.

use rustc_hash::FxHashMap;

use super::{Current, Devices, Holdings, LedgerKey, Quality};
use crate::{
    collect::event::{
        Action, Alloc, BlockId, Call, Copy, Home, MemoryAction, MemoryLocation, Outcome, Process, ThreadId,
    },
    probes::api::{Kind, Layer, Row, Space},
    topics::{
        copies::fold::backlog::Backlog,
        handles::fold::HandleLedger,
        kernels::fold::graphs::Graphs,
        memory::fold::{
            Entry, Removal, Sites,
            ledger::{Ledger, Survival},
            mappings::Mappings,
            recent_frees::RecentFrees,
            stores::{CudaBlock, CudaBlocks, HeapBlocks, Store},
        },
        pools::fold::{Pool, Pools, virtual_memory::MemoryHandles},
        tensors::fold::Tensors,
    },
};

#[derive(Default)]
pub struct ProcessState {
    pub ledger: Ledger<CudaBlocks>,
    pub heap: Ledger<HeapBlocks>,
    pub mappings: Mappings,
    pub tensors: Tensors,
    pub devices: Devices,
    pub graphs: Graphs,
    pub handle_ledger: HandleLedger,
    pub backlog: Backlog,
    /// Every heap call of the current program was seen.
    pub whole_life: bool,
    /// Every CUDA allocation since the attach is in the ledger.
    pub knows_every_block: bool,
    from_start: bool,
    /// The size of each heap block that was freed and not handed out again, if a scan is going to ask.
    pub freed: Option<FxHashMap<u64, u64>>,
    pub recent_frees: RecentFrees,
    handles: MemoryHandles,
    pools: Pools,
    holdings_changed: bool,
    /// The references to each device's primary context. `None` if there may be others: from before the attach, or the
    /// runtime's own.
    primary_references: Option<FxHashMap<u32, u64>>,
    /// What each thread freed last, and by which function.
    last_freed: FxHashMap<ThreadId, (u64, u64)>,
}

impl ProcessState {
    pub fn new(process: &Process) -> Self {
        Self {
            devices: Devices::new(process.from_start),
            backlog: Backlog::new(process.from_start),
            whole_life: process.held,
            knows_every_block: !process.entry_only,
            from_start: process.from_start,
            pools: Pools::new(process.from_start),
            primary_references: process.from_start.then(FxHashMap::default),
            ..Self::default()
        }
    }

    pub fn exec(&mut self, sites: &mut Sites) {
        self.ledger.release("exec", sites, |_| Survival::Goes);
        self.heap.release("exec", sites, |_| Survival::Goes);
        self.mappings.release("exec", sites);
        self.tensors.exec(sites);
        self.handle_ledger.release("exec", |_| Survival::Goes);
        self.freed.iter_mut().for_each(FxHashMap::clear);
        self.devices = Devices::new(true);
        self.holdings_changed |= self.holdings() != Holdings::default();
        (self.handles, self.pools, self.recent_frees) =
            (MemoryHandles::default(), Pools::new(true), RecentFrees::default());
        self.primary_references = None;
        self.graphs.exec();
        self.backlog.exec();
        // Its C library may be another than the one that has the probes.
        self.whole_life = false;
    }

    /// Notes that frequent calls are seen only in windows until a time, which is `u64::MAX` while that goes on.
    pub fn sample_until(&mut self, until_ns: u64) {
        (self.tensors.is_sampled, self.whole_life) = (until_ns == u64::MAX, false);
        self.graphs.rest_until(until_ns);
        self.backlog.miss_launches();
    }

    pub fn thread_exit(&mut self, thread: ThreadId) {
        self.devices.forget(thread);
        self.last_freed.remove(&thread);
    }

    /// Notes that calls of a function were lost, the last of them at `until_ns`.
    pub fn lose(&mut self, row: &Row, nested: bool, until_ns: u64, sites: &mut Sites) {
        if row.layer != Layer::Host {
            self.knows_every_block &= !row.allocates();
            self.backlog.mark_uncertain();
            self.primary_references = None;
            // A nested call of CUDA's repeats the one around it. One of OpenCL's comes from a callback.
            if !nested || row.layer == Layer::OpenCl {
                self.handle_ledger.lose(Some(row), until_ns);
            }
        }
        if !nested {
            self.graphs.lose(Some(row), until_ns);
            if self.graphs.may_free(row) {
                self.mark_all_uncertain(Space::Device, until_ns, sites);
            }
        }
        if let Some(space) = row.releases().filter(|space| !nested || space.is_host()) {
            self.mark_all_uncertain(space, until_ns, sites);
        }
    }

    /// Notes that calls of any function may have been lost, the last of them at `until_ns`.
    pub fn lose_unknown(&mut self, until_ns: u64, sites: &mut Sites) {
        self.knows_every_block = false;
        self.backlog.mark_uncertain();
        self.graphs.lose(None, until_ns);
        self.handle_ledger.lose(None, until_ns);
        Space::WITH_TENSORS.into_iter().for_each(|space| self.mark_all_uncertain(space, until_ns, sites));
    }

    /// Gives up on frees that are long overdue at `settle_ns`.
    pub fn settle(&mut self, settle_ns: u64, now_ns: u64, sites: &mut Sites, quality: &mut Quality) {
        self.ledger.settle(settle_ns, quality);
        self.heap.settle(settle_ns, quality);
        self.handles.settle(settle_ns, quality);
        self.free_unused(now_ns, 0, sites);
    }

    fn holdings(&self) -> Holdings {
        Holdings { pools: self.pools.usage.clone(), virtual_memory: self.handles.summary() }
    }

    /// Returns the process's pools and virtual memory, unless no call has touched them since this was last called.
    pub fn changed_holdings(&mut self) -> Option<Holdings> {
        std::mem::take(&mut self.holdings_changed).then(|| self.holdings())
    }

    /// Notes that frees in a space may have been missed up to a time. CUDA's spaces share a ledger, and so the mark.
    pub fn mark_all_uncertain(&mut self, space: Space, until_ns: u64, sites: &mut Sites) {
        match space {
            Space::Heap => self.heap.mark_all_uncertain(until_ns, sites),
            Space::Mapped => self.mappings.mark_all_uncertain(until_ns, sites),
            Space::Tensor => self.tensors.ledger.mark_all_uncertain(until_ns, sites),
            Space::Device | Space::Managed | Space::Pinned => self.ledger.mark_all_uncertain(until_ns, sites),
        }
    }

    /// Applies a call to the ledgers and contexts. `own_ns` is the time that it took, less the probes' share.
    #[inline]
    pub fn apply(&mut self, call: &Call, own_ns: u64, sites: &mut Sites, quality: &mut Quality) -> Applied {
        match (call.outcome, call.action) {
            (_, Action::Heap { freed, by, allocated, bytes }) => {
                let applied = self.heap_free(call, freed, by, sites, quality);
                if let Outcome::Returned { status: 0, end_ns } = call.outcome {
                    match allocated {
                        Some(0) => {}
                        // It got its block from `malloc`, which has been counted.
                        Some(address) if call.row.kind == Kind::New && self.heap.born_since(address, call.start_ns) => {
                            return Applied::Repeat;
                        }
                        Some(address) => self.heap_allocate(call, address, bytes.unwrap_or(0), end_ns, own_ns, sites),
                        None => quality.unreadable_allocs += 1,
                    }
                }
                return applied;
            }
            (Outcome::Returned { status: 0, end_ns }, Action::Map(remap)) => {
                self.mappings.apply(call, remap, end_ns, sites)
            }
            // The runtime's own context is worth knowing: the program may later use it through the driver.
            (Outcome::Returned { status: 0, .. }, Action::NewContext { context, device, primary }) => {
                if primary && self.primary_references.is_some() && self.devices.is_held_unseen(context) {
                    self.primary_references = None;
                }
                self.devices.new_context(context, device, primary);
                if let Some(references) = self.primary_references.as_mut().filter(|_| primary) {
                    *references.entry(device).or_default() += 1;
                }
                if !primary && !call.nested {
                    self.devices.push_context(call.thread, context);
                }
            }
            (Outcome::Returned { status: 0, .. }, Action::SetContext(context)) if call.nested => {
                self.devices.set_inside(call.thread, context, call.start_ns)
            }
            _ if call.nested => {}
            (Outcome::Returned { status: 0, end_ns }, _) => self.succeed(call, end_ns, own_ns, sites, quality),
            (Outcome::Returned { .. }, _) => {}
            (_, Action::Free(block)) => self.ledger.mark_uncertain(block, sites),
            (Outcome::Abandoned, Action::Memory(_)) if call.row.releases().is_some() => {
                self.ledger.mark_all_uncertain(call.start_ns, sites)
            }
            (_, Action::Reset(_) | Action::DestroyContext(_)) => {
                self.ledger.mark_all_uncertain(call.start_ns, sites);
                self.handle_ledger.lose(Some(call.row), call.start_ns);
            }
            _ => {}
        }
        Applied::Call
    }

    #[inline]
    fn heap_free(&mut self, call: &Call, address: u64, by: u64, sites: &mut Sites, quality: &mut Quality) -> Applied {
        match call.outcome {
            _ if address == 0 => return Applied::Call,
            Outcome::Returned { status: 0, .. } => {}
            // A free cannot fail, so it has no return probe.
            Outcome::Unobserved if !call.row.allocates() => {}
            Outcome::Returned { .. } => return Applied::Call,
            _ => {
                self.heap.mark_uncertain(address, sites);
                return Applied::Call;
            }
        }
        let last = self.last_freed.insert(call.thread, (address, by));
        if let Some(block) = self.heap.take(address, call.start_ns, 0, sites) {
            self.freed.iter_mut().for_each(|sizes| _ = sizes.insert(address, block.bytes));
        } else if last.is_some_and(|(last, other)| last == address && other != by) {
            // `operator delete` or a wrapper passed its block on to `free`, or `realloc` did. With no return probe on a free, the
            // kernel cannot tell.
            return if call.row.allocates() { Applied::Call } else { Applied::Repeat };
        } else if !call.nested {
            self.heap.free_of_no_block(address, quality);
        }
        Applied::Call
    }

    #[inline]
    fn heap_allocate(&mut self, call: &Call, address: u64, bytes: u64, end_ns: u64, own_ns: u64, sites: &mut Sites) {
        self.freed.iter_mut().for_each(|sizes| _ = sizes.remove(&address));
        let site =
            sites.site(LedgerKey { process: call.process, space: Space::Heap, device: None }, call.row, call.stack);
        self.heap.allocate(address, Entry::new(site, bytes, end_ns), own_ns, sites);
    }

    fn succeed(&mut self, call: &Call, end_ns: u64, own_ns: u64, sites: &mut Sites, quality: &mut Quality) {
        let thread = call.thread;
        if call.row.layer == Layer::Runtime {
            self.primary_references = None;
            if let Action::SetDevice(device) = call.action {
                self.devices.set_device(thread, device);
            }
            self.devices.runtime_returned(thread, call.start_ns);
        }
        match call.action {
            Action::Alloc(alloc) => self.allocate(call, alloc, end_ns, own_ns, sites, quality),
            Action::Free(block) => match self.ledger.take(block, call.start_ns, own_ns, sites) {
                Some(entry) => {
                    self.holdings_changed |= self.pools.free(block);
                    self.recent_frees.push(block, entry, call);
                }
                None if matches!(block, BlockId::Address(at) if self.handles.free_import(at, call.start_ns)) => {
                    self.holdings_changed = true
                }
                None => self.ledger.free_of_no_block(block, quality),
            },
            Action::Memory(action) => {
                self.memory(call, action, end_ns, sites, quality);
                self.free_unused(end_ns, own_ns, sites);
            }
            Action::SetContext(context) => self.devices.set_context(thread, context),
            Action::PushContext(context) => self.devices.push_context(thread, context),
            Action::AliasContext { context, of } => self.devices.alias_context(context, of),
            Action::PopContext => self.devices.pop(thread),
            Action::DestroyContext(context) => {
                self.end_context(call, sites, |owner| match owner {
                    Some(Current { context: Some(owner), .. }) if owner == context => Survival::Goes,
                    // Its thread's context was set before the attach, and may be this one.
                    Some(Current { device: None, context: None }) => Survival::Unsure,
                    _ => Survival::Stays,
                });
                self.devices.destroy_context(thread, context);
            }
            Action::Reset(device) => self.reset(call, device, sites),
            _ => {}
        }
    }

    fn memory(&mut self, call: &Call, action: MemoryAction, end_ns: u64, sites: &mut Sites, quality: &mut Quality) {
        let (handles, start_ns) = (&mut self.handles, call.start_ns);
        self.holdings_changed = true;
        match action {
            MemoryAction::Retain { handle, at } => handles.retain(handle, at, start_ns),
            MemoryAction::Release(handle) => quality.unknown_frees += u64::from(!handles.release(handle, start_ns)),
            MemoryAction::View { handle, of } => handles.view(handle, of, end_ns),
            MemoryAction::Import { handle, is_address } => {
                handles.import(handle, is_address.then(|| self.devices.current(call.thread)), end_ns)
            }
            MemoryAction::Export => handles.export(),
            MemoryAction::Map { address, bytes, handle } => handles.map(address, bytes, handle, start_ns, end_ns),
            MemoryAction::Unmap { address, bytes } => handles.unmap(address, bytes, start_ns),
            MemoryAction::Reserve { address, bytes } => handles.reserve(address, bytes, end_ns),
            MemoryAction::Unreserve(address) => handles.unreserve(address, start_ns),
            MemoryAction::Pool(handle, action) => self.pools.apply(handle, action),
            MemoryAction::ReleasePrimaryContext(device) => {
                match self.primary_references.as_mut().and_then(|references| references.get_mut(&device)) {
                    Some(references @ 2..) => *references -= 1,
                    Some(references) => {
                        *references = 0;
                        self.reset(call, Some(device), sites);
                    }
                    None => {}
                }
            }
            MemoryAction::FreeSome => self.ledger.for_each(|entry| {
                if sites.ledger_of(entry).space == Space::Managed {
                    sites.mark_uncertain(entry);
                }
            }),
        }
    }

    fn free_unused(&mut self, at_ns: u64, took_ns: u64, sites: &mut Sites) {
        for block in self.handles.unused.drain(..) {
            if let Some(block) = self.ledger.blocks.remove(block) {
                sites.remove(&block.entry, Removal::Freed { at_ns, took_ns });
            }
        }
    }

    /// Returns where an allocation goes, and through which pool.
    pub fn destination(&mut self, call: &Call, alloc: &Alloc) -> (MemoryLocation, Option<Pool>) {
        let pool = match alloc.home {
            Home::Device(device) => return ((alloc.space, device), None),
            Home::Current if !alloc.pooled => return ((alloc.space, self.devices.current(call.thread).device), None),
            Home::Current => self.pools.of_device(self.devices.current(call.thread).device),
            Home::Pool(handle) => self.pools.of_handle(handle),
        };
        (pool.location, Some(pool))
    }

    /// Releases what a context's end takes with it. `survival` is given the context of a block, if it has one.
    fn end_context(&mut self, call: &Call, sites: &mut Sites, survival: impl Fn(Option<Current>) -> Survival) {
        let survival = |owner: Option<Current>| survival(owner.map(|owner| self.devices.resolve(owner)));
        self.ledger.release(call.row.name, sites, |block| survival(block.owner));
        self.handle_ledger.release(call.row.name, survival);
        self.handles.close_imports(|context| matches!(survival(Some(context)), Survival::Goes));
        self.holdings_changed = true;
    }

    fn allocate(
        &mut self,
        call: &Call,
        alloc: Alloc,
        end_ns: u64,
        own_ns: u64,
        sites: &mut Sites,
        quality: &mut Quality,
    ) {
        let bytes = alloc.bytes.unwrap_or(0);
        let id = match alloc.block {
            // What asking for no bytes returns.
            Some(BlockId::Address(0)) => return,
            Some(BlockId::Counted(handle)) => self.handles.create(handle, bytes, end_ns),
            Some(id) => id,
            None => {
                self.knows_every_block = false;
                return quality.unreadable_allocs += 1;
            }
        };
        quality.unsized_blocks += u64::from(alloc.bytes.is_none());
        let ((space, device), pool) = self.destination(call, &alloc);
        // The free of an earlier block at this address may still be on its way.
        self.holdings_changed |= self.pools.free(id) || pool.is_some();
        pool.into_iter().for_each(|pool| self.pools.allocate(pool, id, bytes));
        let site = sites.site(LedgerKey { process: call.process, space, device }, call.row, call.stack);
        let owner = (alloc.home == Home::Current && !alloc.pooled).then(|| self.devices.current(call.thread));
        let block = CudaBlock { entry: Entry::new(site, bytes, end_ns), owner, element_bytes: alloc.element_bytes };
        self.ledger.allocate(id, block, own_ns, sites);
    }

    fn reset(&mut self, call: &Call, device: Option<u32>, sites: &mut Sites) {
        let current = self.devices.current(call.thread);
        // With a context of the program's own current, the runtime resets nothing but its own state.
        if device.is_none() && current.context.is_some() && current.device.is_some() {
            return;
        }
        let device = device.or(current.device);
        let several = self.devices.uses_several();
        self.end_context(call, sites, |owner| match (owner, device) {
            (None | Some(Current { device: Some(_), context: Some(_) }), _) => Survival::Stays,
            (Some(Current { device: Some(held), .. }), Some(reset)) if held == reset => Survival::Goes,
            (Some(Current { device: Some(_), .. }), Some(_)) => Survival::Stays,
            // Neither device is known, and nothing suggests that they differ.
            (Some(Current { device: None, .. }), None) if !several => Survival::Goes,
            _ => Survival::Unsure,
        });
    }

    pub fn bytes(&self, copy: &Copy) -> Option<u64> {
        let unit = copy.elements_of.map_or(Some(1), |array| self.ledger.blocks.element_bytes(array))?;
        copy.units?.checked_mul(unit.into())
    }

    /// Returns whether a host address that is in none of CUDA's blocks is certain not to have been pinned.
    pub fn is_pageable(&self, address: u64) -> bool {
        self.knows_every_block && (self.from_start || self.heap.blocks.contains(address))
    }

    /// Returns the ledger whose block holds an address.
    pub fn locate(&self, address: u64, sites: &Sites) -> Option<LedgerKey> {
        let mapped = || Some(&self.ledger.blocks.0.get(&self.handles.block_at(address)?)?.entry);
        self.ledger.blocks.locate(address).or_else(mapped).map(|entry| sites.ledger_of(entry))
    }
}

#[derive(PartialEq, Eq)]
pub enum Applied {
    Call,
    /// The call repeats one that has been counted, as `operator new` repeats its `malloc`.
    Repeat,
}

//! Follows reference-counted memory: CUDA's physical handles with their mappings, imports, and OpenCL's buffers.
//!
//! A handle's block is in the ledger once, from its creation until the last reference or mapping goes.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{
    collect::event::BlockId,
    model::{Current, Merge, Quality, VirtualMemory},
    topics::memory::fold::ledger::FREE_GRACE_NS,
};

/// A handle, and when it was handed out. It can be handed out again before the release of the earlier one returns.
type Id = (u64, u64);

#[derive(Clone, Copy, Default)]
pub enum Backing {
    /// A block's key in the ledger, and its size.
    Block(BlockId, u64),
    /// Another process's memory, and the context that it is open in.
    Import(Option<Current>),
    /// It has no memory, or is from before the attach.
    #[default]
    None,
}

#[derive(Default)]
struct Object {
    backing: Backing,
    /// The references that the program itself holds.
    references: u64,
    /// How many mappings and views of it there are.
    dependants: u64,
    parent: Option<Id>,
}

#[derive(Clone, Copy)]
struct Mapping {
    bytes: u64,
    born_ns: u64,
    object: Option<Id>,
}

#[derive(Default)]
pub struct MemoryHandles {
    objects: BTreeMap<Id, Object>,
    /// Objects whose handle was handed out again while the program seemed to hold it, and when.
    displaced: Vec<(Id, u64)>,
    /// The mappings by address. They do not overlap.
    mappings: BTreeMap<u64, Mapping>,
    reservations: FxHashMap<u64, (u64, u64)>,
    /// Blocks that nothing refers to any more, for the ledger to free.
    pub unused: Vec<BlockId>,
    blocks: u64,
    exports: u64,
    imports: u64,
}

impl MemoryHandles {
    /// Returns the object that a handle stood for at a time.
    fn find(&self, handle: u64, at_ns: u64) -> Option<Id> {
        self.objects.range((handle, 0)..=(handle, at_ns)).next_back().map(|(id, _)| *id)
    }

    fn held(&mut self, handle: u64, at_ns: u64) -> Option<(Id, &mut Object)> {
        let id = self.find(handle, at_ns)?;
        self.objects.get_mut(&id).filter(|object| object.references > 0).map(|object| (id, object))
    }

    fn insert(&mut self, handle: u64, born_ns: u64, object: Object) {
        if let Some((earlier, _)) = self.held(handle, born_ns) {
            self.displaced.push((earlier, born_ns));
        }
        self.objects.insert((handle, born_ns), Object { references: 1, ..object });
    }

    /// Returns the key for its block. The handle itself cannot serve, as the block may outlive it.
    pub fn create(&mut self, handle: u64, bytes: u64, born_ns: u64) -> BlockId {
        self.blocks += 1;
        let block = BlockId::Counted(self.blocks);
        self.insert(handle, born_ns, Object { backing: Backing::Block(block, bytes), ..Object::default() });
        block
    }

    pub fn view(&mut self, handle: u64, of: Option<u64>, born_ns: u64) {
        let parent = of.and_then(|parent| self.depend_on(parent, born_ns));
        self.insert(handle, born_ns, Object { parent, ..Object::default() });
    }

    fn depend_on(&mut self, handle: u64, at_ns: u64) -> Option<Id> {
        let (id, object) = self.held(handle, at_ns)?;
        object.dependants += 1;
        Some(id)
    }

    /// Adds a reference. An unknown handle gets an object, so that its release is not taken for an unknown free.
    pub fn retain(&mut self, handle: u64, mapped_at: Option<u64>, at_ns: u64) {
        let id = match mapped_at.and_then(|address| self.mapping_at(address)?.object) {
            Some(id) if id.0 == handle => Some(id),
            _ => self.find(handle, at_ns),
        };
        match id.and_then(|id| self.objects.get_mut(&id)) {
            Some(object) => object.references += 1,
            None => self.insert(handle, at_ns, Object::default()),
        }
    }

    /// Opening the same memory again gives the same handle, and another reference.
    pub fn import(&mut self, handle: u64, context: Option<Current>, at_ns: u64) {
        self.imports += 1;
        match self.held(handle, at_ns) {
            Some((_, object)) => object.references += 1,
            None => self.insert(handle, at_ns, Object { backing: Backing::Import(context), ..Object::default() }),
        }
    }

    pub fn export(&mut self) {
        self.exports += 1;
    }

    /// Returns whether the handle is known. `start_ns` is when the call began.
    pub fn release(&mut self, handle: u64, start_ns: u64) -> bool {
        // A later object of the same handle may be kept by its mappings alone.
        let earlier = self.objects.range_mut((handle, 0)..=(handle, start_ns));
        let Some((&id, object)) = earlier.rev().find(|(_, object)| object.references > 0) else { return false };
        object.references -= 1;
        self.collect(id);
        true
    }

    /// Closes the import at an address, as a free does for one from a pool. Returns whether there was one.
    pub fn free_import(&mut self, address: u64, start_ns: u64) -> bool {
        self.held(address, start_ns).is_some_and(|(_, object)| matches!(object.backing, Backing::Import(_)))
            && self.release(address, start_ns)
    }

    pub fn close_imports(&mut self, ends: impl Fn(Current) -> bool) {
        self.objects.retain(|_, object| !matches!(object.backing, Backing::Import(Some(context)) if ends(context)));
    }

    fn collect(&mut self, mut id: Id) {
        while self.objects.get(&id).is_some_and(|object| object.references == 0 && object.dependants == 0) {
            let Object { backing, parent, .. } = self.objects.remove(&id).unwrap_or_default();
            if let Backing::Block(block, _) = backing {
                self.unused.push(block);
            }
            let Some(parent) = parent else { return };
            self.forget_dependant(parent);
            id = parent;
        }
    }

    fn forget_dependant(&mut self, id: Id) {
        if let Some(object) = self.objects.get_mut(&id) {
            object.dependants = object.dependants.saturating_sub(1);
        }
    }

    pub fn map(&mut self, address: u64, bytes: u64, handle: u64, start_ns: u64, end_ns: u64) {
        let object = self.depend_on(handle, start_ns);
        // CUDA maps only what is free, so the unmapping of anything here is still on its way.
        self.unmap(address, bytes.max(1), u64::MAX);
        self.mappings.insert(address, Mapping { bytes, born_ns: end_ns, object });
    }

    /// Removes the mappings in a range. One that was made after the call began stays.
    pub fn unmap(&mut self, address: u64, bytes: u64, start_ns: u64) {
        let mut below = address.saturating_add(bytes);
        while let Some((&start, &mapping)) = self.mappings.range(..below).next_back()
            && start.saturating_add(mapping.bytes.max(1)) > address
        {
            below = start;
            if mapping.born_ns <= start_ns {
                self.mappings.remove(&start);
                if let Some(id) = mapping.object {
                    self.forget_dependant(id);
                    self.collect(id);
                }
            }
        }
    }

    pub fn reserve(&mut self, address: u64, bytes: u64, born_ns: u64) {
        self.reservations.insert(address, (bytes, born_ns));
    }

    pub fn unreserve(&mut self, address: u64, start_ns: u64) {
        if self.reservations.get(&address).is_some_and(|(_, born_ns)| *born_ns <= start_ns) {
            self.reservations.remove(&address);
        }
    }

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let (start, mapping) = self.mappings.range(..=address).next_back()?;
        (address - start < mapping.bytes).then_some(mapping)
    }

    pub fn block_at(&self, address: u64) -> Option<BlockId> {
        match self.objects.get(&self.mapping_at(address)?.object?)?.backing {
            Backing::Block(block, _) => Some(block),
            _ => None,
        }
    }

    /// Gives up on releases that are long overdue at `now_ns`.
    pub fn settle(&mut self, now_ns: u64, quality: &mut Quality) {
        for (id, since_ns) in std::mem::take(&mut self.displaced) {
            let Some(object) = self.objects.get_mut(&id).filter(|object| object.references > 0) else { continue };
            if now_ns.saturating_sub(since_ns) <= FREE_GRACE_NS {
                self.displaced.push((id, since_ns));
                continue;
            }
            quality.missed_frees += u64::from(matches!(object.backing, Backing::Block(..)));
            object.references = 0;
            self.collect(id);
        }
    }

    pub fn summary(&self) -> VirtualMemory {
        let mappings = self.mappings.len() as u64;
        let mut sum = VirtualMemory { mappings, exports: self.exports, imports: self.imports, ..Default::default() };
        self.reservations.values().for_each(|(bytes, _)| sum.reserved_bytes.absorb(bytes));
        let mut kept = FxHashMap::default();
        for mapping in self.mappings.values() {
            sum.mapped_bytes.absorb(&mapping.bytes);
            match mapping.object.and_then(|id| self.objects.get(&id)) {
                Some(Object { backing: Backing::Import(_), .. }) => sum.imported_bytes.absorb(&mapping.bytes),
                Some(Object { backing: Backing::Block(block, bytes), references: 0, .. }) => {
                    _ = kept.insert(block, bytes)
                }
                _ => {}
            }
        }
        kept.into_values().for_each(|bytes| sum.kept_by_mapping_bytes.absorb(bytes));
        sum.open_imports = self.objects.values().filter(|it| matches!(it.backing, Backing::Import(_))).count() as u64;
        sum
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_release_that_returns_late_takes_the_earlier_block() {
        let mut handles = MemoryHandles::default();
        let (earlier, later) = (handles.create(7, 1, 10), handles.create(7, 1, 30));
        assert!(handles.release(7, 20));
        assert_eq!(handles.unused, [earlier]);
        let mut quality = Quality::default();
        handles.settle(u64::MAX, &mut quality);
        assert!(handles.release(7, 40) && !handles.release(7, 50));
        assert_eq!((handles.unused, quality.missed_frees), (vec![earlier, later], 0));
    }

    #[test]
    fn a_release_that_never_comes_is_a_missed_free() {
        let (mut handles, mut quality) = (MemoryHandles::default(), Quality::default());
        let (earlier, _) = (handles.create(7, 1, 10), handles.create(7, 1, 30));
        handles.settle(40, &mut quality);
        assert_eq!(handles.unused, []);
        handles.settle(u64::MAX, &mut quality);
        assert_eq!((handles.unused, quality.missed_frees), (vec![earlier], 1));
    }

    #[test]
    fn an_unmap_that_returns_late_leaves_the_later_mapping() {
        let mut handles = MemoryHandles::default();
        let (earlier, later) = (handles.create(7, 16, 1), handles.create(8, 16, 2));
        handles.map(64, 16, 7, 3, 4);
        handles.release(7, 5);
        handles.map(64, 16, 8, 7, 8);
        handles.unmap(64, 16, 6);
        assert_eq!((handles.block_at(79), handles.block_at(80)), (Some(later), None));
        assert_eq!(handles.unused, [earlier]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The program keeps a list of its references and one of its mappings. A handle is used again as soon
        /// as no reference to it is left, even while its block is mapped.
        #[test]
        fn a_block_lives_while_anything_refers_to_it(steps in prop::collection::vec((0..5u8, 0..8u64, 1..4u64), 0..200)) {
            let (mut handles, mut made) = (MemoryHandles::default(), BTreeSet::new());
            let (mut held, mut mapped) = (Vec::<(u64, BlockId)>::new(), BTreeMap::<u64, (u64, BlockId)>::new());
            for (now_ns, (step, dice, pages)) in (1..).zip(steps) {
                let chosen = (dice as usize).checked_rem(held.len());
                match (step, chosen) {
                    (0, _) => {
                        let handle = (1..).find(|handle| held.iter().all(|(other, _)| other != handle)).unwrap();
                        held.push((handle, handles.create(handle, 16, now_ns)));
                        made.extend(held.last().map(|(_, block)| *block));
                    }
                    (1, Some(at)) => prop_assert!(handles.release(held.swap_remove(at).0, now_ns)),
                    (2, Some(at)) => {
                        handles.retain(held[at].0, None, now_ns);
                        held.push(held[at]);
                    }
                    (3, Some(at)) if !mapped.contains_key(&(dice + pages)) => {
                        handles.map((dice + pages) * 16, 16, held[at].0, now_ns, now_ns);
                        mapped.insert(dice + pages, held[at]);
                    }
                    (4, _) => {
                        handles.unmap(dice * 16, pages * 16, now_ns);
                        mapped.retain(|page, _| !(dice..dice + pages).contains(page));
                    }
                    _ => {}
                }
                for block in handles.unused.drain(..) {
                    prop_assert!(made.remove(&block));
                }
                prop_assert_eq!(&made, &held.iter().chain(mapped.values()).map(|(_, block)| *block).collect());
                prop_assert_eq!(handles.summary().mapped_bytes, 16 * mapped.len() as u64);
            }
        }
    }
}

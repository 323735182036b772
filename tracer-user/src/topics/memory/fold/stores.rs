//! The tables that hold live blocks.

use std::{collections::BTreeMap, hash::Hash};

use rustc_hash::FxHashMap;

use super::Entry;
use crate::{collect::event::BlockId, model::Current};

pub trait Store: Default {
    type Key: Copy + Eq + Hash;
    type Block: Copy + AsMut<Entry>;

    fn insert(&mut self, key: Self::Key, block: Self::Block) -> Option<Self::Block>;
    fn remove(&mut self, key: Self::Key) -> Option<Self::Block>;
    fn get_mut(&mut self, key: Self::Key) -> Option<&mut Self::Block>;
    fn retain(&mut self, keep: impl FnMut(&mut Self::Block) -> bool);
}

#[derive(Clone, Copy, Debug)]
pub struct CudaBlock {
    pub entry: Entry,
    /// The context whose end frees it. Memory from a pool has none.
    pub owner: Option<Current>,
    pub element_bytes: Option<u8>,
}

impl AsMut<Entry> for CudaBlock {
    fn as_mut(&mut self) -> &mut Entry {
        &mut self.entry
    }
}

/// CUDA's blocks, sorted so that the block around an address can be found.
#[derive(Default)]
pub struct CudaBlocks(pub BTreeMap<BlockId, CudaBlock>);

impl CudaBlocks {
    pub fn locate(&self, address: u64) -> Option<&Entry> {
        self.around(address).map(|(_, entry)| entry)
    }

    /// Returns the block that holds an address, and where it starts.
    pub fn around(&self, address: u64) -> Option<(u64, &Entry)> {
        match self.0.range(..=BlockId::Address(address)).next_back()? {
            (BlockId::Address(start), block) if address - start < block.entry.bytes => Some((*start, &block.entry)),
            _ => None,
        }
    }

    pub fn element_bytes(&self, array: u64) -> Option<u8> {
        self.0.get(&BlockId::Array(array))?.element_bytes
    }
}

impl Store for CudaBlocks {
    type Key = BlockId;
    type Block = CudaBlock;

    fn insert(&mut self, key: BlockId, block: CudaBlock) -> Option<CudaBlock> {
        self.0.insert(key, block)
    }

    fn remove(&mut self, key: BlockId) -> Option<CudaBlock> {
        self.0.remove(&key)
    }

    fn get_mut(&mut self, key: BlockId) -> Option<&mut CudaBlock> {
        self.0.get_mut(&key)
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut CudaBlock) -> bool) {
        self.0.retain(|_, block| keep(block));
    }
}

const SHARDS: usize = 64;

/// The heap's blocks, in many small tables. Growing one table of ten million blocks would stall the collector, and need
/// room for the old table and the new at once.
pub struct HeapBlocks([FxHashMap<u64, Entry>; SHARDS]);

impl Default for HeapBlocks {
    fn default() -> Self {
        Self(std::array::from_fn(|_| FxHashMap::default()))
    }
}

impl HeapBlocks {
    /// Neighbours share a table, which then stays in the cache while a program allocates in a row.
    #[inline]
    fn shard_of(address: u64) -> usize {
        (address >> 18) as usize % SHARDS
    }

    #[inline]
    fn shard(&mut self, address: u64) -> &mut FxHashMap<u64, Entry> {
        &mut self.0[Self::shard_of(address)]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&u64, &Entry)> {
        self.0.iter().flatten()
    }

    pub fn contains(&self, address: u64) -> bool {
        self.0[Self::shard_of(address)].contains_key(&address)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(FxHashMap::len).sum()
    }
}

impl Store for HeapBlocks {
    type Key = u64;
    type Block = Entry;

    #[inline]
    fn insert(&mut self, address: u64, entry: Entry) -> Option<Entry> {
        self.shard(address).insert(address, entry)
    }

    #[inline]
    fn remove(&mut self, address: u64) -> Option<Entry> {
        self.shard(address).remove(&address)
    }

    fn get_mut(&mut self, address: u64) -> Option<&mut Entry> {
        self.shard(address).get_mut(&address)
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut Entry) -> bool) {
        self.0.iter_mut().for_each(|shard| shard.retain(|_, entry| keep(entry)));
    }
}

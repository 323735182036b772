//! Reads the state that the BPF programs keep for each thread, while the threads run.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf,
    maps::{Array, Map, MapData},
};
use bytemuck::{Pod, Zeroable};
use gputrace_ebpf::{
    control::SEATS,
    record,
    regions::{MAX_THREAD_BYTES, Watch},
};

use crate::{sys::bpf::RawMap, target::ProcessId};

/// The array and the hash table that hold threads' state. Only the start of a value has a type here, so aya's typed
/// maps cannot be used.
#[derive(Clone)]
pub struct Threads {
    slots: Arc<RawMap<MAX_THREAD_BYTES>>,
    others: Arc<RawMap<MAX_THREAD_BYTES>>,
    fed: Arc<Array<MapData, u64>>,
}

impl Threads {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let fed = Arc::new(ebpf.take_map("FED").context("the map FED is missing")?.try_into()?);
        let mut take = |name| {
            let Some(Map::Array(map) | Map::HashMap(map)) = ebpf.take_map(name) else {
                bail!("the map {name} is missing")
            };
            RawMap::new(map)?.map(Arc::new).with_context(|| format!("{name} has another layout"))
        };
        Ok(Self { slots: take("THREAD_SLOTS")?, others: take("THREADS")?, fed })
    }

    pub(super) fn fed_ns(&self, process: ProcessId) -> u64 {
        self.fed.get(&process.0.into(), 0).unwrap_or(0)
    }

    /// Reads a thread's open call. If the thread enters or leaves a call meanwhile, the result can mix two calls.
    pub fn watch(&self, thread: u32) -> Option<Watch> {
        let slot = look_up(&self.slots, thread % SEATS).filter(|slot: &Slot| slot.owner == u64::from(thread));
        slot.map(|slot| slot.watch).or_else(|| look_up(&self.others, thread))
    }
}

/// How a value of the array starts.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Slot {
    owner: u64,
    watch: Watch,
}

fn look_up<T: Pod>(map: &RawMap<MAX_THREAD_BYTES>, key: u32) -> Option<T> {
    let mut value = [0u8; MAX_THREAD_BYTES];
    map.look_up(key, &mut value).then(|| record::read(&value))
}

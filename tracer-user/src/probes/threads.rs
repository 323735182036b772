//! Reads the programs' state of each thread, while the threads run.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, bail, ensure};
use aya::{
    Ebpf,
    maps::{Map, MapData},
};
use aya_obj::generated::{bpf_attr, bpf_cmd};
use bytemuck::{Pod, Zeroable};
use gputrace_ebpf::{
    control::SEATS,
    record,
    regions::{MAX_THREAD_BYTES, Watch},
};

/// Only the start of a value has a type here, so aya's typed maps will not do.
pub struct Threads {
    seated: MapData,
    others: MapData,
}

impl Threads {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let mut take = |name| {
            let Some(Map::Array(map) | Map::HashMap(map)) = ebpf.take_map(name) else {
                bail!("the map {name} is missing")
            };
            let info = map.info()?;
            ensure!(
                info.key_size() == 4 && info.value_size() as usize <= MAX_THREAD_BYTES,
                "{name} has another layout"
            );
            Ok(map)
        };
        Ok(Self { seated: take("SEATED")?, others: take("THREADS")? })
    }

    /// A thread that enters or leaves a call meanwhile can give a mix of two calls.
    pub fn watch(&self, thread: u32) -> Option<Watch> {
        let seat = look_up(&self.seated, thread % SEATS).filter(|seat: &Seat| seat.owner == u64::from(thread));
        seat.map(|seat| seat.watch).or_else(|| look_up(&self.others, thread))
    }
}

/// How a value of the array starts.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Seat {
    owner: u64,
    watch: Watch,
}

fn look_up<T: Pod>(map: &MapData, key: u32) -> Option<T> {
    let mut value = [0u8; MAX_THREAD_BYTES];
    // SAFETY: the struct is plain integers. The key and the value are as large as the map's, and outlive the call.
    let result = unsafe {
        let mut attr: bpf_attr = std::mem::zeroed();
        attr.__bindgen_anon_2.map_fd = map.fd().as_fd().as_raw_fd() as u32;
        attr.__bindgen_anon_2.key = &raw const key as u64;
        attr.__bindgen_anon_2.__bindgen_anon_1.value = value.as_mut_ptr() as u64;
        libc::syscall(libc::SYS_bpf, bpf_cmd::BPF_MAP_LOOKUP_ELEM as u32, &raw mut attr, size_of::<bpf_attr>())
    };
    (result == 0).then(|| record::read(&value))
}

//! Names and unwinds JIT-compiled code, from what the process publishes for debuggers or for `perf`.

mod gdb;
mod object;
mod perf_map;

use std::sync::Arc;

use gputrace_ebpf::unwind::{End, Rule};

pub use self::{gdb::Descriptors, object::JitObject};
use self::{gdb::Registry, perf_map::PerfMap};
use super::{AddressSpace, Frame, Location, debug};
use crate::target::{Pid, Process};

/// The module of a [`Location`] in generated code. Its offset is the address in memory.
const JIT_MODULE: &str = "[jit]";

/// What describes the generated code at an address.
pub enum Generated {
    Object(Arc<JitObject>),
    /// A name from a perf map, which has no unwind information.
    Name(Arc<[u8]>),
}

impl Generated {
    pub fn rule(&self, address: u64) -> Rule {
        match self {
            Self::Object(object) => object.rule(address),
            Self::Name(_) => None,
        }
        .unwrap_or(Rule::stop(End::NoUnwindInfo))
    }

    pub fn symbol(&self, address: u64) -> Option<&[u8]> {
        match self {
            Self::Object(object) => object.symbol(address),
            Self::Name(name) => Some(name),
        }
    }

    /// The location before its names have been looked up.
    pub fn unnamed(address: u64) -> Location {
        Location { module: Some(JIT_MODULE.into()), offset: address, ..Location::default() }
    }

    pub fn location(&self, address: u64) -> Location {
        let mut frames = match self {
            Self::Object(object) => object.frames(address).unwrap_or_default(),
            Self::Name(_) => Vec::new(),
        };
        if let Some(symbol) = self.symbol(address) {
            debug::add_symbol(&mut frames, symbol);
        }
        frames.iter_mut().for_each(drop_abi_tags);
        Location { frames, ..Self::unnamed(address) }
    }
}

/// Numba puts a serial number and its encoded options into each name, as ABI tags. The symbol keeps them.
fn drop_abi_tags(frame: &mut Frame) {
    if let Some(name) = frame.function.as_mut().filter(|_| frame.symbol.is_some()) {
        let mut parts = name.split("[abi:");
        let first = parts.next().unwrap_or_default().to_owned();
        *name = parts.fold(first, |name, part| name + part.split_once(']').map_or(part, |(_, rest)| rest));
    }
}

/// What has been read of one process's generated code.
#[derive(Default)]
pub struct Jit {
    registry: Registry,
    perf_map: PerfMap,
}

impl Jit {
    /// `own_pid` is the PID that the process knows itself by.
    pub fn find(
        &mut self,
        address: u64,
        (process, own_pid): (&Process, Pid),
        space: &AddressSpace,
        descriptors: &mut Descriptors,
    ) -> Option<Generated> {
        let registered = process.memory().and_then(|memory| {
            let read = |address, length| memory.bytes(address, length);
            descriptors.among(space).find_map(|descriptor| self.registry.find(descriptor, address, &read))
        });
        registered.map(Generated::Object).or_else(|| self.perf_map.find(process, own_pid, address).map(Generated::Name))
    }
}

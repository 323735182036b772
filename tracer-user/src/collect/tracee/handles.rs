//! What the kernel, function and module handles of one process stand for. `collect/kernels.rs` fills this in.

use rustc_hash::FxHashMap;

use crate::symbols::{Image, KernelId};

/// The longest chain of aliases. A function handle can come from a kernel handle, which comes from a host stub.
const MAX_ALIASES: usize = 4;

/// What the call that returned a handle said about its kernel.
pub enum Binding {
    Named(Vec<u8>, Option<Image>),
    /// The name is at this address. It is read only if the kernel is launched, because PyTorch registers tens of
    /// thousands, on pages that are not yet mapped in.
    NameAt(u64),
    /// The handle stands for another handle.
    Alias(u64),
    /// The handle is one of the kernels of this image, but it is not known which.
    Enumerated(Image),
}

/// What a buffer that an image was loaded from held at one time.
#[derive(Clone, Copy)]
pub struct Reading {
    pub at_ns: u64,
    /// The hash of the contents, or `None` if the image had been freed.
    pub hash: Option<u64>,
}

#[derive(Default)]
pub struct Handles {
    pub bindings: FxHashMap<u64, Binding>,
    /// The kernel behind each handle that has been launched.
    pub launched: FxHashMap<u64, KernelId>,
    /// The kernel behind each `cl_kernel`, and how many references it is known to have. The entry goes with the last
    /// reference, because `clCreateKernelsInProgram` can hand the same handle out again with no name.
    pub opencl: FxHashMap<u64, (KernelId, u64)>,
    /// The image that each module or library was loaded from.
    pub modules: FxHashMap<u64, Image>,
    /// The previous and the latest reading of each image buffer, by address.
    pub buffers: FxHashMap<u64, (Option<Reading>, Reading)>,
}

impl Handles {
    /// Replaces a handle's binding. A handle that had none and gets none keeps its kernel, which would otherwise be new
    /// at each look-up.
    pub fn rebind(&mut self, handle: u64, binding: Option<Binding>) {
        match binding {
            Some(binding) => drop(self.bindings.insert(handle, binding)),
            None if self.bindings.remove(&handle).is_none() => return,
            None => {}
        }
        self.launched.remove(&handle);
    }

    /// Follows a chain of aliases to the handle at its end.
    pub fn origin(&self, handle: u64) -> u64 {
        let next = |handle: &u64| match self.bindings.get(handle)? {
            Binding::Alias(other) => Some(*other),
            _ => None,
        };
        std::iter::successors(Some(handle), next).take(MAX_ALIASES).last().unwrap_or(handle)
    }
}

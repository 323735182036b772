//! Recognises caching allocators by their frames. Under one, a stack shows what grew the pool, not what holds memory.

use std::hash::Hash;

use serde::{Serialize, Serializer};

use crate::probes::api::Space;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pool {
    PyTorch,
    Bfc,
    Rmm,
    CuPy,
    Cub,
}

impl Pool {
    pub fn name(self) -> &'static str {
        match self {
            Self::PyTorch => "PyTorch",
            Self::Bfc => "TensorFlow/XLA",
            Self::Rmm => "RMM",
            Self::CuPy => "CuPy",
            Self::Cub => "CUB",
        }
    }

    /// Returns what its rows mean, and how to see past it.
    pub fn advice(self) -> String {
        self.advice_in(Space::Device)
    }

    /// Returns [`Self::advice`] for its rows in one space.
    pub(crate) fn advice_in(self, space: Space) -> String {
        let (held, remedy) = match self {
            Self::PyTorch if space == Space::Pinned => {
                ("pinned tensors", "look for what keeps the results of pin_memory(), or a data loader's batches")
            }
            Self::PyTorch => (
                "tensors",
                "trace its tensors, as gputrace does unless a note says why not, or else run with \
                 PYTORCH_NO_CUDA_MEMORY_CACHING=1",
            ),
            Self::Bfc => {
                ("tensors", "run with TF_GPU_ALLOCATOR=cuda_malloc, or XLA_PYTHON_CLIENT_ALLOCATOR=platform for JAX")
            }
            Self::Rmm => ("buffers", "use cuda_memory_resource in place of the pool"),
            Self::CuPy => ("arrays", "call cupy.cuda.set_allocator(None)"),
            Self::Cub => ("buffers", "call SetMaxCachedBytes(0) on the allocator"),
        };
        format!(
            "Pool growth: under {}'s caching allocator a stack shows what grew the pool, not what keeps the {held}. \
             To see past it, {remedy}.",
            self.name()
        )
    }
}

impl Serialize for Pool {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What a frame says about pooling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    None,
    Pool(Pool),
    /// The function through which PyTorch bypasses its cache.
    TorchUncached,
    /// The function in which PyTorch decides whether to use its cache. If it calls CUDA itself, the cache is off.
    TorchAllocate,
    /// Elsewhere in PyTorch's allocator. Its cache is on unless the stack shows otherwise.
    Torch,
}

/// The first row whose every part is in a function's name gives its role.
const ROLES: [(&[&str], Role); 9] = [
    (&["CachingHostAllocator"], Role::Pool(Pool::PyTorch)),
    (&["DeviceCachingAllocator"], Role::Pool(Pool::PyTorch)),
    (&["uncached_allocate"], Role::TorchUncached),
    (&["NativeCachingAllocator::allocate("], Role::TorchAllocate),
    (&["c10::cuda::CUDACachingAllocator"], Role::Torch),
    (&["BFCAllocator"], Role::Pool(Pool::Bfc)),
    (&["pool_memory_resource"], Role::Pool(Pool::Rmm)),
    (&["cupy", "MemoryPool"], Role::Pool(Pool::CuPy)),
    (&["CachingDeviceAllocator"], Role::Pool(Pool::Cub)),
];

impl Role {
    pub(crate) fn of(function: &str, module: &str) -> Self {
        // A name from debug information can come without its parameters.
        let name = format!("{function}(");
        let named = ROLES.iter().find(|(parts, _)| parts.iter().all(|part| name.contains(part)));
        named.map_or(if module == "libc10_cuda.so" { Self::Torch } else { Self::None }, |(_, role)| *role)
    }
}

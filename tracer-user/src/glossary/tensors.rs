//! PyTorch's tensors, and the picture of a GPU's memory.

use super::{Term, term};

pub const TERMS: &[Term] = &[
    term(
        &["tensors", "tensor", "tensors seen", "tensors held"],
        "Blocks of PyTorch's CUDA allocator that were allocated while gputrace watched. A block is a tensor's storage, \
         rounded up, or a workspace.",
        "They lie inside device memory, so the two are never added up.",
    ),
    term(
        &["earlier tensors", "tensor_before_attach", "allocated_before"],
        "The part of PyTorch's own total that was allocated before the attach, and is still held.",
        "Its size is exact, but the lines that allocated it are unknown.",
    ),
    term(
        &["free in cache", "cache_free"],
        "What PyTorch has reserved from CUDA beyond its tensors.",
        "It need not be in one piece, and no other library or process can use it.",
    ),
    term(
        &["outside PyTorch", "outside"],
        "Device memory that was allocated while gputrace watched, and not by PyTorch's allocator, such as NCCL's.",
        "What was allocated outside PyTorch before the attach is not here, but in the unexplained part.",
    ),
    term(
        &["in tensors", "peak_allocated"],
        "PyTorch's own total of allocated bytes, as torch.cuda.memory_allocated() gives it, and its highest since the \
         attach. It includes the tensors from before the attach.",
        "Without PyTorch's cache no total is reported, and the figure is then of the traced tensors alone.",
    ),
    term(
        &["devices", "gpus"],
        "The CUDA ordinals, and NVML's indices, of the memory that a row of gpu_memory divides into its parts.",
        "There are several only where it is unknown which device is which GPU.",
    ),
    term(
        &["backend", "framework"],
        "Whose allocator it is, and how that gets memory: native is PyTorch's cache, uncached has a cudaMalloc for \
         each tensor, and cudaMallocAsync uses CUDA's pool.",
        "Only the native one reports its totals and its failures.",
    ),
    term(
        &["cause", "culprit", "expandable_segments"],
        "Why PyTorch ran out of memory (a leak, a peak or fragmentation), the line that is to blame and its bytes, and \
         whether expandable segments were on.",
        "The culprit need not be the line that failed. A leak that was traced for less than 2 s looks like a peak.",
    ),
    term(
        &["freed_in_shutdown"],
        "Of a Python process that has exited: the bytes that it held after its last work, and freed as it shut down.",
        "They are in the row, which shows the program as it was before its shutdown.",
    ),
];

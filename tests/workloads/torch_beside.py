"""Allocates device memory beside PyTorch, as a communication library does, and tensors inside an NVTX range.

Usage: torch_beside.py [--starve]

With --starve, PyTorch's cache first takes three quarters of the device, and a request beside it for half then fails.
Prints the figures of `torch_support.Meter`, with {early_bytes, outside_bytes, tensor_bytes, line}. early_bytes is
allocated beside PyTorch before `ready`, and outside_bytes after. line allocates the tensors of the range `keep`.
"""

import ctypes
import sys

import torch
import workload
from torch_support import MIB, Meter, marked_line

EARLY_BYTES, OUTSIDE_BYTES, TENSOR_BYTES = 6 * MIB, 10 * MIB, 30 * MIB


def cuda_malloc(size: int) -> int:
    """Returns the status. The runtime is preloaded, so it is among the program's own symbols."""
    return int(ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size)))


def main() -> None:
    torch.set_num_threads(1)
    kept = [torch.empty(size * MIB, dtype=torch.uint8, device="cuda") for size in (12, 14, 16)]
    statuses = [cuda_malloc(EARLY_BYTES)]
    meter = Meter()
    workload.ready()

    with torch.cuda.nvtx.range("keep"):
        kept.append(torch.empty(TENSOR_BYTES, dtype=torch.uint8, device="cuda"))  # keeps
    del kept[0]
    statuses.append(cuda_malloc(OUTSIDE_BYTES))
    if any(statuses):
        raise RuntimeError(f"cudaMalloc failed: {statuses}")
    if "--starve" in sys.argv:
        capacity = torch.cuda.mem_get_info()[1]
        torch.empty(capacity // 4 * 3, dtype=torch.uint8, device="cuda")
        if not cuda_malloc(capacity // 2):
            raise RuntimeError("cudaMalloc found room beside the cache")
    sizes = {"early_bytes": EARLY_BYTES, "outside_bytes": OUTSIDE_BYTES, "tensor_bytes": TENSOR_BYTES}
    workload.done({**meter.totals(), **sizes, "line": marked_line(__file__, "keeps")})


if __name__ == "__main__":
    main()

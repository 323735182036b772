"""Repeats one NCCL collective, over two GPUs if there are two, in one process."""

from __future__ import annotations

import selftest_gate as gate
import torch
import torch.cuda.nccl

# This is ncclAvg. A sum over one rank would launch no kernel.
AVERAGE = 4
REPEATS = 5

gate.use_devices(2)
tensors = [torch.ones(1 << 16, device=f"cuda:{device}") for device in range(torch.cuda.device_count())]


def reduce() -> None:
    torch.cuda.nccl.all_reduce(tensors, op=AVERAGE)
    for tensor in tensors:
        torch.cuda.synchronize(tensor.device)


def work() -> dict[str, object]:
    for _ in range(REPEATS):
        reduce()
    ranks = len(tensors)
    return {
        "kernel": "nccl" if ranks > 1 else "oneRankReduce",
        "launches": REPEATS * ranks,
        "ranks": ranks,
        # NCCL does not count the collectives of a rank that is alone.
        "counted": [REPEATS if ranks > 1 else 0] * ranks,
        "is_listed": torch.cuda.nccl.version()[:2] >= (2, 26),
    }


reduce()
gate.serve(f"{'.'.join(map(str, torch.cuda.nccl.version()))}, on {len(tensors)} of the GPUs", work)

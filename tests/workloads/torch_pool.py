"""Keeps tensors on one line, in room that another line made PyTorch's caching allocator reserve and then gave back.

Prints {reserved_growth, kept_bytes}.
"""

import time

import torch
import workload

STEPS = 24
MIB = 1 << 20


def scratch(step: int) -> None:
    torch.empty((32 + 2 * step) * MIB, dtype=torch.uint8, device="cuda")  # grows the pool


def main() -> None:
    torch.set_num_threads(1)
    kept = [torch.empty(1, dtype=torch.uint8, device="cuda")]
    reserved_before = torch.cuda.memory_reserved()
    workload.ready()
    for step in range(STEPS):
        scratch(step)
        kept.append(torch.empty(4 * MIB, dtype=torch.uint8, device="cuda"))  # keeps the memory
        time.sleep(0.25)
    workload.done({"reserved_growth": torch.cuda.memory_reserved() - reserved_before, "kept_bytes": STEPS * 4 * MIB})


if __name__ == "__main__":
    main()

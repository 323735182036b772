"""What the PyTorch workloads share: PyTorch's own figures, marked lines, and a steady pace."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch

MIB = 1 << 20

Figures = dict[str, int]


def marked_line(file: str, marker: str) -> int:
    """The number of the one line of `file` that ends with the comment `marker`."""
    lines = Path(file).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"  # {marker}"))
    return number


def paced(seconds: float, period: float) -> Iterator[int]:
    """Counts steps from 0, one in each `period`. A late step is caught up with, so their number is always the same."""
    start = time.monotonic()
    for step in range(round(seconds / period)):
        yield step
        time.sleep(max(0.0, start + (step + 1) * period - time.monotonic()))


class Meter:
    """Measures what the allocator of one device does from now on, by `torch.cuda.memory_stats()`."""

    def __init__(self, device: int = 0) -> None:
        self.device = device
        self.before = self.stats()

    def stats(self) -> Counter[str]:
        # A figure that this allocator does not keep reads as 0.
        return Counter(torch.cuda.memory_stats(self.device))

    def totals(self) -> Figures:
        """Gives {allocations, frees, bytes_allocated, bytes_freed, segments} since the start, and each of allocated,
        reserved and peak, in bytes, with _before and _after. segments counts the blocks that were taken from CUDA.
        """
        after = self.stats()
        counters = {
            "allocations": "allocation.all.allocated",
            "frees": "allocation.all.freed",
            "bytes_allocated": "allocated_bytes.all.allocated",
            "bytes_freed": "allocated_bytes.all.freed",
            "segments": "segment.all.allocated",
        }
        levels = {
            "allocated": "allocated_bytes.all.current",
            "reserved": "reserved_bytes.all.current",
            "peak": "allocated_bytes.all.peak",
        }
        totals = {name: after[key] - self.before[key] for name, key in counters.items()}
        for name, key in levels.items():
            totals |= {f"{name}_before": self.before[key], f"{name}_after": after[key]}
        return totals

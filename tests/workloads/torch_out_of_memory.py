"""Fills the device in one of several ways, and catches each OutOfMemoryError. Sizes scale with the device's capacity.

Usage: torch_out_of_memory.py leak|piles|peak|fragmentation|repeats|recovers

Prints the figures of `torch_support.Meter`, with {capacity, line, num_ooms, num_alloc_retries, failures}. line is the
guilty one. Each failure has {requested, allocated, reserved, line}, in bytes, with the line that asked.
"""

import argparse
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import workload
from torch_support import MIB, Figures, Meter, marked_line, paced

# What torch.empty needs to count its size in bytes on the device.
BYTES = {"dtype": torch.uint8, "device": "cuda"}


class Job:
    """What the cases share. Sizes are in units of 1/256 of the device, and the weights take 32 of them."""

    def __init__(self) -> None:
        self.capacity = int(torch.cuda.mem_get_info()[1])
        self.unit = self.capacity // 256 // (2 * MIB) * (2 * MIB)
        if not self.unit:
            raise SystemExit("the device needs at least 512 MiB")
        self.requested = 0
        self.failures: list[Figures] = []
        self.kept = [torch.empty(self.size(32), **BYTES)]

    def size(self, units: int) -> int:
        """Converts to bytes, and remembers them as the latest request."""
        self.requested = units * self.unit
        return self.requested

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Records a failure while its traceback still holds the tensors of the frames that it left."""
        try:
            yield
        except torch.cuda.OutOfMemoryError as error:
            *_, (_, line) = traceback.walk_tb(error.__traceback__)
            allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
            failure = {"requested": self.requested, "allocated": allocated, "reserved": reserved, "line": line}
            self.failures.append(failure)

    def work(self, seconds: float) -> None:
        """Takes ordinary steps, which fit."""
        for _ in paced(seconds, 0.05):
            torch.empty(self.size(8), **BYTES)


def leak(job: Job) -> None:
    """Keeps a little in each step, for about 6 s, until an innocent line finds no room."""
    for _ in paced(8, 0.06):
        torch.empty(job.size(32), **BYTES)
        job.kept.append(torch.empty(job.size(2), **BYTES))  # guilty of leak


def piles(job: Job) -> None:
    """Keeps so much in each step that the device is full at once."""
    job.work(0.5)
    for _ in range(256):
        job.kept.append(torch.empty(job.size(5), **BYTES))  # guilty of piles


def peak(job: Job) -> None:
    """Frees all its activations in each step, until it meets a batch whose activations do not fit."""

    def forward(units: int) -> None:
        activations = []
        for _ in range(8):
            activations.append(torch.empty(job.size(units), **BYTES))  # guilty of peak

    for _ in paced(4, 0.05):
        forward(8)
    forward(40)


def fragmentation(job: Job) -> None:
    """Leaves a small tensor in each large segment, so that most of the cache is free and none of it is large enough."""
    segments = [torch.empty(job.size(32), **BYTES) for _ in range(6)]
    segments.clear()
    for _ in range(6):
        job.kept.append(torch.empty(job.size(2), **BYTES))  # guilty of fragmentation
        segments.append(torch.empty(job.size(30), **BYTES))
    segments.clear()
    job.work(4)
    torch.empty(job.size(64), **BYTES)


def repeats(job: Job) -> None:
    """Halves the batch until it fits, as a search for the batch size does. Three tries fail."""
    for units in (1024, 512, 256, 128):
        job.work(0.5)
        with job.catching():
            torch.empty(job.size(units), **BYTES)  # guilty of repeats


def recovers(job: Job) -> None:
    """Makes cudaMalloc fail while the cache is unused, so PyTorch frees the cache, tries again and succeeds."""
    segments = [torch.empty(job.size(32), **BYTES) for _ in range(6)]
    segments.clear()
    job.work(1)
    torch.empty(job.size(128), **BYTES)  # guilty of recovers
    job.work(1)


def main() -> None:
    cases: dict[str, Callable[[Job], None]] = {
        case.__name__: case for case in (leak, piles, peak, fragmentation, repeats, recovers)
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=cases)
    kind = parser.parse_args().kind
    torch.set_num_threads(1)
    job, meter = Job(), Meter()
    workload.ready()

    with job.catching():
        cases[kind](job)
    # A tracer gets a moment in which the process is as the failure left it.
    time.sleep(0.2)
    stats = meter.stats()
    workload.done(
        {
            **meter.totals(),
            "capacity": job.capacity,
            "line": marked_line(__file__, f"guilty of {kind}"),
            "num_ooms": stats["num_ooms"],
            "num_alloc_retries": stats["num_alloc_retries"],
            "failures": job.failures,
        }
    )


if __name__ == "__main__":
    main()

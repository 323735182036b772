"""Keeps tensors on one line and drops others on another, on each visible device, under any of PyTorch's allocators.

Usage: torch_allocators.py [--graph] [--steps N] [--pause SECONDS]

In each step, device N keeps N + 1 tensors. With --graph, the steps of each device are captured into a CUDA graph, whose
tensors come from a private pool, and the graph is then replayed.

Prints {backend, line, scratch_line, devices}. Each device has the figures of `torch_support.Meter`, with {device,
kept_blocks, kept_bytes, scratch_blocks, scratch_bytes, private_pool_bytes}. The kept and scratch figures are this
program's own count, since PyTorch keeps no statistics without caching, and only the levels under cudaMallocAsync.
"""

import argparse
import time

import torch
import workload
from torch_support import MIB, Meter, marked_line

# The caching allocator splits its segments into these sizes exactly, so a block is as large as its tensor.
KEPT_BYTES, SCRATCH_BYTES = 2 * MIB, 8 * MIB


def step(device: int, kept: list[torch.Tensor]) -> None:
    scratch = torch.ones(SCRATCH_BYTES, dtype=torch.uint8, device=device)  # drops the tensor
    for _ in range(device + 1):
        kept.append(torch.empty(KEPT_BYTES, dtype=torch.uint8, device=device))  # keeps the tensor
        kept[-1].copy_(scratch[:KEPT_BYTES])


def capture(device: int, kept: list[torch.Tensor], steps: int, pause: float) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        for _ in range(steps):
            step(device, kept)
            time.sleep(pause)
    return graph


def private_pool_bytes(device: int) -> int:
    if torch.cuda.get_allocator_backend() != "native":
        return 0
    segments = (segment for segment in torch.cuda.memory_snapshot() if segment["device"] == device)
    return sum(segment["total_size"] for segment in segments if any(segment["segment_pool_id"]))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--graph", action="store_true", help="allocate inside a graph capture")
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--pause", type=float, default=0.0, help="sleep for this many seconds after each step")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    devices = range(torch.cuda.device_count())
    earlier: list[torch.Tensor] = []
    for device in devices:
        step(device, earlier)
    meters = [Meter(device) for device in devices]
    workload.ready()

    kept: list[list[torch.Tensor]] = [[] for _ in devices]
    if arguments.graph:
        graphs = [capture(device, kept[device], arguments.steps, arguments.pause) for device in devices]
        for graph in graphs:
            graph.replay()
    else:
        for _ in range(arguments.steps):
            for device in devices:
                step(device, kept[device])
            time.sleep(arguments.pause)

    figures = [
        {
            **meters[device].totals(),
            "device": device,
            "kept_blocks": len(kept[device]),
            "kept_bytes": sum(tensor.nbytes for tensor in kept[device]),
            "scratch_blocks": arguments.steps,
            "scratch_bytes": arguments.steps * SCRATCH_BYTES,
            "private_pool_bytes": private_pool_bytes(device),
        }
        for device in devices
    ]
    workload.done(
        {
            "backend": torch.cuda.get_allocator_backend(),
            "line": marked_line(__file__, "keeps the tensor"),
            "scratch_line": marked_line(__file__, "drops the tensor"),
            "devices": figures,
        }
    )


if __name__ == "__main__":
    main()

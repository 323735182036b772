"""Holds tensors in many ways, and prints what a census must find. A forked child and its child have copies of them all."""

import collections
import gc
import json
import os
import sys
from typing import Any

import numpy
import torch

KIB = 1024


def floats(kib: int) -> torch.Tensor:
    return torch.empty(kib, 256, device="cuda")


class Trainer:
    def __init__(self) -> None:
        layers = [torch.nn.Linear(256, 256, bias=False) for _ in range(3)]
        self.model = torch.nn.Sequential(layers[0], torch.nn.Sequential(*layers[1:])).cuda()
        self.model.register_buffer("mask", floats(7))
        self.history = [floats(4) for _ in range(10)]
        self.recent = collections.deque([torch.empty(8, 128, dtype=torch.bfloat16, device="cuda")])


class Node:
    def __init__(self) -> None:
        self.itself, self.payload = self, floats(33)


class Keeping(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, value: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(floats(11))
        return value.sum()


def changed_in_place() -> torch.Tensor:
    """The result's graph has the factor, under the node that copies a slice."""
    whole = floats(1).requires_grad_().clone()
    whole[0].mul_(floats(13)[0])
    return whole.sum()


trainer = Trainer()
optimizer = torch.optim.SGD(trainer.model.parameters(), lr=0.1, momentum=0.9)
trainer.model(floats(2)).backward(floats(2))
optimizer.step()
# Each layer saves its input, and nothing else refers to those.
output = trainer.model(floats(16))
trainer.model[0].weight.main_grad = floats(5)
# Each graph also keeps its leaf.
of_leaf = (floats(6).requires_grad_() + 1).sum()
of_function = Keeping.apply(floats(1).requires_grad_())
of_slice = changed_in_place()
views = list(floats(64).split(8))
corner = floats(100)[0, :2]
storage = floats(9).untyped_storage()
odd = torch.empty(1, dtype=torch.uint8, device="cuda")
# The allocator does not split the last MiB off a block.
large = torch.empty(19 * KIB * KIB + 512, dtype=torch.uint8, device="cuda")
deep = torch.empty(2, 2, 2, 2, 2, 2, 2, device="cuda")
on_host = torch.zeros(5000, dtype=torch.int64)
arrays = [numpy.zeros((100, 50)), numpy.zeros((1, 30, 200), order="F")[:, 1:]]
boxed = numpy.array([bytes(50_000), None], dtype=object)
floats(500)


def main() -> None:
    gc.collect()
    gc.disable()
    Node()
    batch = floats(21)
    # What has no storage here is this block, and the workspaces that the next lines give back.
    torch._C._cuda_clearCublasWorkspaces()
    in_storages = torch.cuda.memory_allocated()
    torch.cuda.caching_allocator_alloc(3 * KIB)
    if os.fork() == 0:
        os.fork()
        sys.stdin.read()
        os._exit(0)
    blocks = [block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]]
    totals = {
        "in_storages": in_storages,
        "allocated": torch.cuda.memory_allocated(),
        "reserved": torch.cuda.memory_reserved(),
        "large": max(block["size"] for block in blocks if block["state"] == "active_allocated"),
        "array": sys.getsizeof(arrays[0]),
        "base": sys.getsizeof(arrays[1].base),
    }
    print(json.dumps(totals), flush=True)
    sys.stdin.read()
    del batch


main()

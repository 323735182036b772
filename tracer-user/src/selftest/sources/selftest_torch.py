"""Trains a small network, first untraced and then traced, and keeps some tensors. Its figures are memory_stats()'s."""

from __future__ import annotations

import statistics
import sys
import time

import selftest_gate as gate
import torch

STEPS = 30
WIDTH = 256
KEPT = 7
KEPT_ELEMENTS = 1 << 20

torch.set_num_threads(1)
layers = [layer for _ in range(4) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU())]
model = torch.nn.Sequential(*layers).cuda()
batch = torch.ones(64, WIDTH, device="cuda")
kept: list[torch.Tensor] = []


def step_ns() -> int:
    start = time.perf_counter_ns()
    (model(batch) - batch).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.sub_(parameter.grad, alpha=0.01)
    model.zero_grad(set_to_none=True)
    torch.cuda.synchronize()
    return time.perf_counter_ns() - start


def train() -> dict[str, object]:
    return {"step_ns": int(statistics.median(step_ns() for _ in range(STEPS)))}


def keep() -> int:
    """Returns the line that makes the tensors."""
    source = torch.ones(KEPT_ELEMENTS, device="cuda")
    with torch.cuda.nvtx.range("keep"):
        kept.extend(torch.sigmoid(source) for _ in range(KEPT))
    return sys._getframe().f_lineno - 1


def train_and_keep() -> dict[str, object]:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()
    timing = train()
    line = keep()
    torch.cuda.synchronize()
    after = torch.cuda.memory_stats()
    return {
        **timing,
        "allocs": after["allocation.all.allocated"] - before["allocation.all.allocated"],
        "frees": after["allocation.all.freed"] - before["allocation.all.freed"],
        "allocated_bytes": after["allocated_bytes.all.current"],
        "peak_allocated_bytes": after["allocated_bytes.all.peak"],
        "reserved_bytes": after["reserved_bytes.all.current"],
        "reserved_growth": after["reserved_bytes.all.current"] - before["reserved_bytes.all.current"],
        "kept_line": line,
        "kept_tensors": KEPT,
        "kernel": "sigmoid",
        "launches": KEPT,
    }


for _ in range(3):
    step_ns()
gate.serve(torch.__version__, train, train_and_keep)

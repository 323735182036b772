"""Holds one tensor on the device until its input ends. With --reset, it resets the allocator's sums first."""

import json
import sys

import torch

kept = torch.empty(1_000_001, device="cuda")
if "--reset" in sys.argv:
    torch.cuda.reset_accumulated_memory_stats()
totals = {"bytes": kept.untyped_storage().nbytes(), "allocated": torch.cuda.memory_allocated()}
print(json.dumps({**totals, "reserved": torch.cuda.memory_reserved()}), flush=True)
sys.stdin.read()

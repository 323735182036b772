"""Holds one tensor on the device until its input ends."""

import json
import sys

import torch

kept = torch.empty(1_000_001, device="cuda")
print(json.dumps({"bytes": kept.untyped_storage().nbytes()}), flush=True)
sys.stdin.read()

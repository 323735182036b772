"""Holds many objects, and waits.

Usage: bench_objects.py OBJECTS PAYLOAD_BYTES [--shuffled]

Each record is an instance with a string, a list, a float and a payload. With --shuffled, the list of records is in no
order of address. PyTorch is loaded, so the whole heap is searched for tensors too.
"""

import random
import sys

import torch
import workload

OBJECTS_PER_RECORD = 5


class Record:
    def __init__(self, number: int, size: int) -> None:
        self.name = f"record {number}"
        self.scores = [number / 3]
        self.payload = b"\1" * size


weights = torch.ones(1 << 20, device="cuda")
count = int(sys.argv[1]) // OBJECTS_PER_RECORD
records = [Record(number, int(sys.argv[2])) for number in range(count)]
if "--shuffled" in sys.argv:
    random.Random(0).shuffle(records)
workload.ready()

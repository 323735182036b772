"""Turns over a queue of tensors that was full before `ready`, and that is too long to turn over once after it.

Usage: torch_full_queue.py [--leak]

With --leak, another line keeps a quarter as much for good. Prints the figures of `torch_support.Meter`, with
{queue_line, leak_line}.
"""

import sys
from collections import deque

import torch
import workload
from torch_support import MIB, Meter, marked_line, paced

LENGTH = 200


def main() -> None:
    torch.set_num_threads(1)
    queue = deque((torch.empty(MIB, dtype=torch.uint8, device="cuda") for _ in range(LENGTH)), maxlen=LENGTH)
    meter, kept = Meter(), []
    workload.ready()
    for _ in paced(6, 0.05):
        queue.append(torch.empty(MIB, dtype=torch.uint8, device="cuda"))  # queues
        if "--leak" in sys.argv:
            kept.append(torch.empty(MIB // 4, dtype=torch.uint8, device="cuda"))  # leaks
    lines = {"queue_line": marked_line(__file__, "queues"), "leak_line": marked_line(__file__, "leaks")}
    workload.done({**meter.totals(), **lines})


if __name__ == "__main__":
    main()

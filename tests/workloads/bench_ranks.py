"""Forks ranks that have PyTorch loaded, and waits. Each rank has four threads, and all of them wait too.

Usage: bench_ranks.py PROCESSES
"""

import os
import sys
import threading

import torch
import workload

model = torch.nn.Linear(8, 8)
started, start = os.pipe()
for _ in range(int(sys.argv[1]) - 1):
    if is_child := os.fork() == 0:
        break
else:
    is_child = False
for _ in range(3):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
if is_child:
    os.write(start, b".")
    sys.stdin.read()
    os._exit(0)
for _ in range(int(sys.argv[1]) - 1):
    os.read(started, 1)
workload.ready()

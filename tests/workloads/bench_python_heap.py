"""bench_python_heap.py [--memray FILE]

Makes and drops an object that Python takes from malloc, under exactly 30 Python frames, all of different functions.
With --memray, memray records that to FILE, with native and Python stacks.

Prints {calls, timed_calls, ns_per_call}. A call is one malloc and its free; ns_per_call is thread CPU time.
"""

import contextlib
import importlib
import sys
import time
from typing import Any

import workload

FRAMES = 30
# Python has an allocator of its own for up to 512 bytes.
BYTES = 600
WARMUP = 1000
TIMED = 100_000


def measure(size: int = BYTES) -> dict[str, float]:
    for pairs in [WARMUP, TIMED]:
        start = time.thread_time_ns()
        for _ in range(pairs):
            b"x" * size
        elapsed = time.thread_time_ns() - start
        # Lets the tracer learn the stack from the warm-up.
        time.sleep(0.3)
    return {"calls": WARMUP + TIMED, "timed_calls": TIMED, "ns_per_call": elapsed / TIMED}


tracker: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
if sys.argv[1:2] == ["--memray"]:
    memray = importlib.import_module("memray")
    tracker = memray.Tracker(destination=memray.FileDestination(sys.argv[2], overwrite=True), native_traces=True)
# The module's own frame and `measure` are two of the frames.
levels: dict[str, Any] = {"level_0": measure}
for level in range(1, FRAMES - 1):
    exec(f"def level_{level}(): return level_{level - 1}()", levels)
with tracker:
    workload.ready()
    workload.done(levels[f"level_{FRAMES - 2}"]())

"""bench_python.py LIBCUDA [--frames N] [--calls N] [--warmup N]

Calls cuMemAlloc_v2 and cuMemFree_v2 in turn under exactly --frames (30) Python frames, all of different functions. Each
of the two is a call. The --warmup calls (0) come after `ready`, from the same stack, and are not timed.

Prints {calls, timed_calls, ns_per_call, frames}. calls includes the warm-up; ns_per_call is thread CPU time.
"""

import argparse
import ctypes
import time
import traceback
from typing import Any

import python_driver
import workload

BLOCK_BYTES = 4096
SETTLE_SECONDS = 0.3

parser = argparse.ArgumentParser()
parser.add_argument("libcuda")
parser.add_argument("--frames", type=int, default=30)
parser.add_argument("--calls", type=int, default=200_000)
parser.add_argument("--warmup", type=int, default=0)
options = parser.parse_args()
if options.frames < 2 or options.calls < 2:
    parser.error("--frames and --calls must be at least 2")
driver = python_driver.load(options.libcuda)


def measure() -> dict[str, float]:
    allocate, free = driver.cuMemAlloc_v2, driver.cuMemFree_v2
    block, size = ctypes.c_uint64(), ctypes.c_size_t(BLOCK_BYTES)
    reference = ctypes.byref(block)
    warm, timed = options.warmup // 2, options.calls // 2
    for pairs in [warm, timed]:
        start = time.thread_time_ns()
        for _ in range(pairs):
            if allocate(reference, size) or free(block):
                raise RuntimeError("a call failed")
        elapsed = time.thread_time_ns() - start
        # Lets the tracer learn the stack from the warm-up.
        time.sleep(SETTLE_SECONDS if warm else 0)
    return {
        "calls": 2 * (warm + timed),
        "timed_calls": 2 * timed,
        "ns_per_call": elapsed / (2 * timed),
        "frames": len(traceback.extract_stack()),
    }


# The module's own frame and `measure` are two of the frames.
levels: dict[str, Any] = {"level_0": measure}
for level in range(1, options.frames - 1):
    exec(f"def level_{level}(): return level_{level - 1}()", levels)
workload.ready()
workload.done(levels[f"level_{options.frames - 2}"]())

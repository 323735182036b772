"""Adds to a small tensor in place, which is one launch each time, after 1000 that are not timed.

Prints {calls, timed_calls, ns_per_call}. calls includes the warm-up; ns_per_call is thread CPU time.
"""

import time

import torch
import workload

WARMUP = 1000
TIMED = 200_000


def add(tensor: torch.Tensor, times: int) -> None:
    for _ in range(times):
        tensor.add_(tensor)


def main() -> None:
    torch.set_num_threads(1)
    tensor = torch.zeros(1000, device="cuda")
    add(tensor, 1)
    workload.ready()
    add(tensor, WARMUP)
    time.sleep(0.3)
    start = time.thread_time_ns()
    add(tensor, TIMED)
    elapsed = time.thread_time_ns() - start
    workload.done({"calls": WARMUP + TIMED, "timed_calls": TIMED, "ns_per_call": elapsed / TIMED})


if __name__ == "__main__":
    main()

"""Sets its title with the real setproctitle, as vLLM's workers do, and after `ready` loads the driver and allocates.

Usage: python_titled.py [--clear]

With --clear it also clears the copy of its environment. Prints {allocations}.
"""

import ctypes
import sys

import python_driver
import workload
from setproctitle import setproctitle

ALLOCATIONS = 3


def main() -> None:
    setproctitle("VLLM::Worker")
    if "--clear" in sys.argv:
        ctypes.CDLL(None).clearenv()
    workload.ready()
    driver = python_driver.load("libcuda.so.1")
    for _ in range(ALLOCATIONS):
        python_driver.check(driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(4096)))
    workload.done({"allocations": ALLOCATIONS})


if __name__ == "__main__":
    main()

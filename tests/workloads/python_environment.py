"""Loads the CUDA runtime from its environment's site-packages, as PyTorch does, and calls it at once.

Usage: python_environment.py PATH_IN_SITE_PACKAGES

Prints {allocations}.
"""

import ctypes
import subprocess
import sys
import sysconfig

import workload

ALLOCATIONS = 3


def main() -> None:
    subprocess.run(["uname"], check=True, capture_output=True)
    runtime = ctypes.CDLL(f"{sysconfig.get_path('purelib')}/{sys.argv[1]}")
    for _ in range(ALLOCATIONS):
        if runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(4096)):
            raise RuntimeError("cudaMalloc failed")
    workload.done({"allocations": ALLOCATIONS})


if __name__ == "__main__":
    main()

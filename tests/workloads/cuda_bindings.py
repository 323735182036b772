"""Allocates, copies and launches through the real `cuda.bindings.driver`, and leaks one block.

Prints {allocations, frees, allocated_bytes, leaked_bytes, bytes_in, bytes_out, kernel, launches, grid, block}.
"""

from typing import Any

import workload
from cuda.bindings import driver

SIZES = [4096 * n for n in range(1, 9)]
KERNEL = "scale_rows"
GRID = (12, 3, 1)
BLOCK = (64, 2, 1)
PTX = f".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry {KERNEL}() {{ ret; }}\n\0".encode()


def check(result: tuple[Any, ...]) -> Any:
    """Returns the value of a successful call, if it has one."""
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status)
    return values[0] if values else None


def round_trip(function: driver.CUfunction, size: int) -> driver.CUdeviceptr:
    """Allocates a block, copies into it, launches, and copies half of it back."""
    block = check(driver.cuMemAlloc(size))
    sent, received = bytes(range(256)) * (size // 256), bytearray(size // 2)
    check(driver.cuMemcpyHtoD(block, sent, len(sent)))
    check(driver.cuLaunchKernel(function, *GRID, *BLOCK, 0, 0, 0, 0))
    check(driver.cuCtxSynchronize())
    check(driver.cuMemcpyDtoH(received, block, len(received)))
    if not sent.startswith(received):
        raise RuntimeError("the copy came back changed")
    return block


def main() -> None:
    check(driver.cuInit(0))
    context = check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))
    check(driver.cuCtxSetCurrent(context))
    workload.ready()

    module = check(driver.cuModuleLoadData(PTX))
    function = check(driver.cuModuleGetFunction(module, KERNEL.encode()))
    *freed, _leaked = [round_trip(function, size) for size in SIZES]
    for block in freed:
        check(driver.cuMemFree(block))

    workload.done(
        {
            "allocations": len(SIZES),
            "frees": len(freed),
            "allocated_bytes": sum(SIZES),
            "leaked_bytes": SIZES[-1],
            "bytes_in": sum(SIZES),
            "bytes_out": sum(SIZES) // 2,
            "kernel": KERNEL,
            "launches": len(SIZES),
            "grid": GRID,
            "block": BLOCK,
        }
    )


if __name__ == "__main__":
    main()

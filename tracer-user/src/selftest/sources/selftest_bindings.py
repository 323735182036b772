"""Launches a kernel and keeps a block through NVIDIA's bindings, which find each function with cuGetProcAddress."""

from __future__ import annotations

from typing import Any

import selftest_gate as gate
from cuda import bindings
from cuda.bindings import driver

KERNEL = "selftest_empty"
PTX = f".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry {KERNEL}() {{ ret; }}\n\0".encode()
LAUNCHES = 5
KEPT_BYTES = 2 << 20


def check(result: tuple[Any, ...]) -> Any:
    """Returns the value of a successful call, if it has one."""
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status)
    return values[0] if values else None


def work() -> dict[str, object]:
    kernel = check(driver.cuModuleGetFunction(check(driver.cuModuleLoadData(PTX)), KERNEL.encode()))
    for _ in range(LAUNCHES):
        check(driver.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, 0, 0, 0))
    check(driver.cuMemAlloc(KEPT_BYTES))
    check(driver.cuCtxSynchronize())
    return {"kernel": KERNEL, "launches": LAUNCHES, "kept_bytes": KEPT_BYTES}


check(driver.cuInit(0))
check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))))
gate.serve(bindings.__version__, work)

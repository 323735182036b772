"""The CUDA driver through ctypes, for workloads that run on a bare interpreter."""

import ctypes


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"the driver returned {status}")


def load(path: str) -> ctypes.CDLL:
    driver = ctypes.CDLL(path)
    check(driver.cuInit(0))
    bind(driver)
    return driver


def bind(driver: ctypes.CDLL) -> None:
    """Gives this thread the first device's context."""
    context = ctypes.c_void_p()
    check(driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    check(driver.cuCtxSetCurrent(context))

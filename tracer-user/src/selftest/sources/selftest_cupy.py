"""Compiles a kernel with CuPy, launches it, and keeps arrays that bypass CuPy's pool."""

from __future__ import annotations

import cupy
import selftest_gate as gate

LAUNCHES = 5
kept: list[cupy.ndarray] = []


def launch(name: str, times: int) -> None:
    kernel = cupy.RawKernel(f'extern "C" __global__ void {name}(float *values) {{ values[threadIdx.x] = 1; }}', name)
    for _ in range(times):
        kernel((1,), (64,), (values,))
    cupy.cuda.Device().synchronize()


def work() -> dict[str, object]:
    launch("selftest_fill", LAUNCHES)
    kept.extend(cupy.empty(1 << 20, dtype=cupy.float32) for _ in range(3))
    return {"kernel": "selftest_fill", "launches": LAUNCHES, "kept_bytes": sum(array.nbytes for array in kept)}


cupy.cuda.set_allocator(None)
values = cupy.empty(64, dtype=cupy.float32)
launch("warm_up", 1)
gate.serve(cupy.__version__, work)

"""Compiles a Triton kernel and launches it. Another one shows beforehand that Triton works here."""

import selftest_gate as gate
import torch
import triton
import triton.language as tl

LAUNCHES = 5


# Triton compiles a kernel's annotations too, so these have none.
@triton.jit
def warm_up(values):  # type: ignore[no-untyped-def]
    tl.store(values + tl.arange(0, 64), 0.0)


@triton.jit
def selftest_fill(values):  # type: ignore[no-untyped-def]
    tl.store(values + tl.program_id(0) * 64 + tl.arange(0, 64), 1.0)


def work() -> "dict[str, object]":
    for _ in range(LAUNCHES):
        selftest_fill[(4,)](tensor)
    torch.cuda.synchronize()
    return {"kernel": "selftest_fill", "launches": LAUNCHES}


tensor = torch.empty(4 * 64, device="cuda")
warm_up[(1,)](tensor)
torch.cuda.synchronize()
gate.serve(triton.__version__, work)

"""nccl_forged.py LIBRARY OFFSETS: loads a real NCCL, which cannot start without a GPU, and lists a made-up communicator.

OFFSETS is a JSON object from gdb, and is empty for a release that has no list. The communicator is rank 5 of 12, with
the hash 0x1122334455667788. NCCL's own code must accept it, and counts 1 broadcast, 2 reduces, 3 all-gathers,
4 reduce-scatters and 5 all-reduces in it. The script prints `ready`, and waits for the end of its input.
"""

import ctypes
import json
import sys

MAGIC = 0x0280028002800280

nccl = ctypes.CDLL(sys.argv[1])
offsets: dict[str, int] = json.loads(sys.argv[2])
kept: list[object] = []


def allocate(size: int) -> int:
    block = ctypes.create_string_buffer(size)
    kept.append(block)
    ctypes.memset(block, 0, size)
    return ctypes.addressof(block)


def store(address: int, value: int, size: int = 8) -> None:
    ctypes.memmove(address, value.to_bytes(size, "little"), size)


def forge() -> None:
    bias = (ctypes.cast(nccl.ncclGetVersion, ctypes.c_void_p).value or 0) - offsets["ncclGetVersion"]
    comm, plan, task, slots = allocate(offsets["endMagic"] + 8), allocate(1 << 16), allocate(1 << 16), allocate(32)
    store(comm, MAGIC)
    store(comm + offsets["endMagic"], MAGIC)
    store(comm + offsets["abortFlag"], allocate(4))
    store(comm + offsets["commHash"], 0x1122334455667788)
    store(comm + offsets["rank"], 5, 4)
    store(comm + offsets["nRanks"], 12, 4)
    rank = ctypes.c_int()
    assert nccl.ncclCommUserRank(ctypes.c_void_p(comm), ctypes.byref(rank)) == 0 and rank.value == 5

    store(plan + offsets["comm"], comm)
    store(plan + offsets["collTaskQueue"], task)
    count = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(bias + offsets["ncclProfilerStartTaskEvents"])
    for times, kind in enumerate(["Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"], 1):
        store(task + offsets["func"], offsets[f"ncclFunc{kind}"], 4)
        for _ in range(times):
            assert count(plan) == 0

    store(slots + 16, comm)
    store(bias + offsets["ncclComms"], slots)
    store(bias + offsets["nNcclComms"], 4, 4)


if offsets:
    forge()
print("ready", flush=True)
sys.stdin.read()

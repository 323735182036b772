"""Leaks heap blocks from functions that are made and freed in turn, so that their code comes to lie at the same addresses.

Each leaks from two lines, with pauses in which a tracer can learn its stacks. ctypes releases the GIL for every call.
Then one address is used for thousands of functions, between neighbours that stay, and the destructor of code objects is
wrapped as another tool might wrap it. Daemon threads allocate while the interpreter shuts down.

Prints {bytes, destructions}: what each line has leaked, and how often that wrapper ran for one code object.
"""

import ctypes
import gc
import json
import sys
import threading
import time
import types
from collections import Counter

ROUNDS = 10
SOURCE = "def leak():\n    malloc({0})\n    malloc({0} + 1)\n"

libc = ctypes.CDLL(None)
libc.malloc.restype = libc.free.restype = None
leaked: Counter[str] = Counter()


def leak_from_new_function(number: int) -> None:
    size, file = 7001 + 2 * number, f"made_{number}.py"
    leaked.update({f"{file}:2": size * ROUNDS, f"{file}:3": (size + 1) * ROUNDS})
    names = {"malloc": libc.malloc}
    exec(compile(SOURCE.format(size), file, "exec"), names)
    for _ in range(ROUNDS):
        names["leak"]()
        time.sleep(0.004)
    names.clear()


def leak(size: int) -> None:
    libc.malloc(size)


def leak_through(code: types.CodeType, size: int) -> None:
    types.FunctionType(code, globals())(size)
    leaked[f"{code.co_filename}:{code.co_firstlineno + 1}"] += size


def leak_between_neighbours() -> None:
    """The addresses of the neighbours differ from the one that is used again in their low bits, as its count of uses does."""
    neighbours = [leak.__code__.replace(co_filename="stays.py") for _ in range(64)]
    del neighbours[32]
    for at in range(2048):
        stays = at < 3 * len(neighbours)
        code = neighbours[at % len(neighbours)] if stays else leak.__code__.replace(co_filename="goes.py")
        leak_through(code, 7101 if stays else 7102)
        del code
        time.sleep(0.001 if stays else 0)


def count_destructions() -> int:
    """`tp_dealloc` comes after a type's header, its size, its name and the two sizes of its objects."""
    slot = ctypes.c_void_p.from_address(id(types.CodeType) + object.__basicsize__ + 4 * 8)
    signature, wrapped, destroyed = ctypes.PYFUNCTYPE(None, ctypes.c_void_p), slot.value or 0, []

    def destroy(code: int) -> None:
        destroyed.append(code)
        signature(wrapped)(code)

    wrapper, code = signature(destroy), leak.__code__.replace(co_filename="wrapped.py")
    slot.value, address = ctypes.cast(wrapper, ctypes.c_void_p).value, id(code)
    for _ in range(ROUNDS):
        leak_through(code, 7103)
        time.sleep(0.004)
    del code
    gc.collect()
    slot.value = wrapped
    return destroyed.count(address)


def churn() -> None:
    while True:
        libc.free(None)
        libc.realpath(b"/nonexistent", None)


time.sleep(1)
for number in range(8):
    leak_from_new_function(number)
# In later versions a frame's position is an address too, which tells the neighbours apart by itself.
if sys.version_info < (3, 11):
    leak_between_neighbours()
destructions = count_destructions()
for _ in range(2):
    threading.Thread(target=churn, daemon=True).start()
time.sleep(0.05)
print(json.dumps({"bytes": leaked, "destructions": destructions}))

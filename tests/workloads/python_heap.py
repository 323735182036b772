"""Leaks heap blocks from functions that are made and freed in turn, so that their code comes to lie at the same addresses.

Each leaks from two lines, with pauses in which a tracer can learn its stacks. ctypes releases the GIL for every call.
Daemon threads allocate while the interpreter shuts down. Prints {rounds, sizes}, with the size that each line leaks.
"""

import ctypes
import json
import threading
import time

ROUNDS = 10
SOURCE = "def leak():\n    malloc({0})\n    malloc({0} + 1)\n"

libc = ctypes.CDLL(None)
libc.malloc.restype = libc.free.restype = None
sizes: dict[str, int] = {}


def leak_from_new_function(number: int) -> None:
    size, file = 7001 + 2 * number, f"made_{number}.py"
    sizes.update({f"{file}:2": size, f"{file}:3": size + 1})
    names = {"malloc": libc.malloc}
    exec(compile(SOURCE.format(size), file, "exec"), names)
    for _ in range(ROUNDS):
        names["leak"]()
        time.sleep(0.004)
    names.clear()


def churn() -> None:
    while True:
        libc.free(None)
        libc.realpath(b"/nonexistent", None)


time.sleep(1)
for number in range(8):
    leak_from_new_function(number)
for _ in range(2):
    threading.Thread(target=churn, daemon=True).start()
time.sleep(0.05)
print(json.dumps({"rounds": ROUNDS, "sizes": sizes}))

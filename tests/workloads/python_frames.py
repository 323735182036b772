"""python_frames.py LIBCUDA [deep|threads]

Leaks device memory from many kinds of Python frame, each block with a size of its own. ctypes releases the GIL for
every call. With `deep`, it leaks only one block, under 400 frames.

Prints {stacks}: for each size, the [function, file, line] of every frame as Python itself sees them, innermost first.

With `threads`, two functions leak on several threads at once, and it prints {places}: the [line, blocks] of each.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import traceback
from collections.abc import Iterator

import python_driver
import workload

GENERATED_FUNCTIONS = 40
THREADS = 4
ROUNDS = 50

driver = python_driver.load(sys.argv[1])
stacks: dict[int, list[tuple[str, str, int | None]]] = {}


def note_stack() -> ctypes.c_size_t:
    """Returns a new size, under which it has noted its caller's stack."""
    caller = sys._getframe(1)
    frames = [frame for frame, _ in traceback.walk_stack(caller)]
    size = 512 * (len(stacks) + 1)
    stacks[size] = [
        (getattr(frame.f_code, "co_qualname", entry.name), entry.filename, entry.lineno)
        for frame, entry in zip(frames, reversed(traceback.extract_stack(caller)))
    ]
    return ctypes.c_size_t(size)


def leak() -> int:
    return int(driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), note_stack()))


def two_lines() -> None:
    leak()
    leak()


def generator() -> Iterator[int]:
    yield 0
    yield leak()


def delegating() -> Iterator[int]:
    yield from generator()


async def coroutine() -> None:
    leak()


class Model:
    def __init__(self) -> None:
        leak()

    def forward(self) -> None:
        def closure() -> list[int]:
            return [leak() for _ in range(1)]

        closure()

    def __del__(self) -> None:
        leak()


def sort_key(_: int) -> int:
    return leak()


def through_c() -> None:
    sorted([1], key=sort_key)


def in_handler() -> None:
    try:
        raise KeyError
    except KeyError:
        max(
            0,
            leak(),
        )


def generated(name: str, file: str, first_line: int, statements: int = 0) -> None:
    """Runs a function whose code is freed straight afterwards."""
    scope = {"leak": leak}
    source = "\n" * first_line + f"def {name}():\n" + " x = leak\n" * statements + "\n" * statements + " leak()"
    exec(compile(source, file, "exec"), scope)
    scope.pop(name)()


def in_thread(depth: int) -> None:
    """The main thread spins meanwhile, so that it takes the GIL when this one lets go."""
    python_driver.bind(driver)
    recurse(depth)


def recurse(depth: int) -> int:
    return recurse(depth - 1) if depth else leak()


def leak_weights() -> int:
    return driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(4096)) or sys._getframe().f_lineno


def leak_cache() -> int:
    return driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(512)) or sys._getframe().f_lineno


def on_many_threads() -> dict[str, tuple[int, int]]:
    places = {}
    all_running = threading.Barrier(THREADS)

    def work() -> None:
        python_driver.bind(driver)
        all_running.wait()
        for function in [leak_weights, leak_cache] * ROUNDS:
            places[function.__name__] = (function(), THREADS * ROUNDS)

    threads = [threading.Thread(target=work) for _ in range(THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return places


def every_kind() -> None:
    two_lines()
    list(delegating())
    next(coroutine().__await__(), None)
    Model().forward()
    through_c()
    in_handler()
    recurse(90)
    for name in ["größe", "割り当て", "\U00020000"]:
        generated(name, f"/données/{name}.py", 0)
    generated("long", "long.py", 70_000, statements=2000)
    for number in range(GENERATED_FUNCTIONS):
        generated(f"made_{number:02}", f"made_{number:02}.py", 0)
    for depth in range(2):
        thread = threading.Thread(target=in_thread, args=[depth])
        thread.start()
        while thread.is_alive():
            pass


workload.ready()
if sys.argv[2:] == ["threads"]:
    workload.done({"places": on_many_threads()})
    sys.exit()
if sys.argv[2:] == ["deep"]:
    recurse(400)
else:
    every_kind()
workload.done({"stacks": stacks})

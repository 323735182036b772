"""Leaves threads in several kinds of wait, prints {stacks: {tid: [[function, file, line]]}, moving}, and stays there.

Usage: python_threads.py [--hold-gil | --busy]

The stacks are those that faulthandler writes. One more thread, `moving`, sleeps in a loop, or with --busy computes.
With --hold-gil there is none, and the main thread sleeps in C without giving the GIL up. It ends with its input.
"""

import ctypes
import faulthandler
import json
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator

HELD = threading.Lock()
NEVER_WRITTEN, _WRITE_END = os.pipe()


def on_a_lock() -> None:
    HELD.acquire()


def on_a_pipe() -> None:
    os.read(NEVER_WRITTEN, 1)


def through_c() -> None:
    def sort_key(_item: int) -> int:
        on_a_lock()
        return 0

    sorted([1], key=sort_key)


def in_a_generator() -> None:
    def größe() -> Iterator[int]:
        on_a_pipe()
        yield 0

    for _ in größe():
        pass


def ticking() -> None:
    while True:
        time.sleep(0.01)


def computing() -> None:
    while True:
        sum(range(100))


def start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"doing {work.__name__}", daemon=True)
    thread.start()
    return thread


def faulthandler_stacks() -> dict[int, list[tuple[str, str, int]]]:
    with tempfile.TemporaryFile("w+") as file:
        faulthandler.dump_traceback_later(0.01, file=file)
        time.sleep(0.3)
        file.seek(0)
        blocks = file.read().encode().decode("unicode_escape").split("Thread 0x")[1:]
    frame = re.compile(r'File "(.*)", line (\d+) in (.*)')
    return {int(block.split()[0], 16): [(name, path, int(line)) for path, line, name in frame.findall(block)] for block in blocks}


def main() -> None:
    HELD.acquire()
    waiting = [start(work) for work in [on_a_lock, on_a_lock, on_a_pipe, through_c, in_a_generator]]
    time.sleep(0.3)
    stacks = faulthandler_stacks()
    expected = {thread.native_id: stacks[thread.ident or 0] for thread in waiting}
    if "--hold-gil" in sys.argv:
        print(json.dumps({"stacks": expected}), flush=True)
        ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
        return
    moving = start(computing if "--busy" in sys.argv else ticking)
    print(json.dumps({"stacks": expected, "moving": moving.native_id}), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()

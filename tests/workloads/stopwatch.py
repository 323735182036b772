"""A workload's own clock, and the kinds of stall that it times."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Stopwatch:
    """Adds up nanoseconds by name."""

    def __init__(self) -> None:
        self.ns: dict[str, int] = {}

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.monotonic_ns()
        yield
        self.ns[name] = self.ns.get(name, 0) + time.monotonic_ns() - start


def marked_lines(file: str) -> dict[str, int]:
    """The number of each line of `file` that ends with a comment of one word, by that word."""
    parts = (line.partition("  # ") for line in Path(file).read_text().splitlines())
    return {word: number for number, (_, _, word) in enumerate(parts, 1) if word.isidentifier()}


def terms_for(seconds: float) -> int:
    """The length of a range whose `sum` takes about that long. It is one call, which never gives up the GIL."""
    start = time.thread_time()
    sum(range(1_000_000))
    return int(1_000_000 * seconds / (time.thread_time() - start))

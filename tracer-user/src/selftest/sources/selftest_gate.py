"""The protocol of workload/mod.rs, for workloads in Python."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping


def send(message: Mapping[str, object]) -> None:
    print("selftest:", json.dumps(message), flush=True)


def serve(version: str, *tasks: Callable[[], Mapping[str, object]]) -> None:
    """Says that set-up is over, does one task for each line of input, and returns at the input's end."""
    send({"version": version})
    for task in tasks:
        if sys.stdin.readline():
            send(task())
    sys.stdin.read()


def use_devices(count: int) -> None:
    """Hides all but the first devices, since a framework may take memory on each that it sees."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[:count])

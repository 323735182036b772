"""The protocol of workload.h, for workloads in Python."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping

GATED = os.environ.get("WORKLOAD_GATED") == "1"
REAL_GPU = os.environ.get("WORKLOAD_REAL_GPU") == "1"


def ready() -> None:
    """Announces that start-up is over, and waits to be told to go."""
    if GATED:
        print("ready", flush=True)
        if not sys.stdin.readline():
            sys.exit(0)


def done(totals: Mapping[str, object]) -> None:
    """Prints the expected totals, and waits for the end of the input."""
    print(json.dumps(totals), flush=True)
    if GATED:
        print("done", flush=True)
        sys.stdin.read()

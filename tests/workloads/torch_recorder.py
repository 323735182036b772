"""PyTorch's own recorder of allocations, as an oracle and as a peer in the benchmark."""

from collections import Counter
from collections.abc import Iterable, Mapping

import torch


def start(entries: int = 1 << 62) -> None:
    """Records each allocation from now on with its Python frames, keeping the newest `entries` events."""
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=entries)


def by_line(file: str) -> dict[str, object]:
    """Sorts what was allocated since `start` by the innermost line in `file` of each stack.

    Gives {lines: [{line, allocations, live_blocks, live_bytes}], no_python: {allocations, live_blocks, live_bytes}}.
    no_python is for stacks with no frame in the file, as on the backward thread. Bytes are those of whole blocks.
    """

    def line_of(frames: Iterable[Mapping[str, str]]) -> int:
        return next((int(frame["line"]) for frame in frames if frame["filename"] == file), 0)

    snapshot = torch.cuda.memory._snapshot()
    allocations: Counter[int] = Counter()
    # A live block with no frames may be the backward thread's or may be older than the recording. The trace tells.
    last_made_by: dict[int, int] = {}
    for trace in snapshot["device_traces"]:
        for event in trace:
            if event["action"] == "alloc":
                line = last_made_by[event["addr"]] = line_of(event["frames"])
                allocations[line] += 1

    live_blocks: Counter[int] = Counter()
    live_bytes: Counter[int] = Counter()
    for segment in snapshot["segments"]:
        for block in segment["blocks"]:
            if block["state"] == "active_allocated" and block["address"] in last_made_by:
                live_blocks[last_made_by[block["address"]]] += 1
                live_bytes[last_made_by[block["address"]]] += block["size"]

    def row(line: int) -> dict[str, int]:
        return {"allocations": allocations[line], "live_blocks": live_blocks[line], "live_bytes": live_bytes[line]}

    return {"lines": [{"line": line} | row(line) for line in sorted(allocations) if line], "no_python": row(0)}

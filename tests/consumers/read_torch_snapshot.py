"""read_torch_snapshot.py SNAPSHOT

Gives a snapshot to each view of PyTorch's own `torch.cuda._memory_viz`, so it runs on the Python that has PyTorch.
Prints {stats, trace, memory, segments, plots, devices, caveats, opcodes}. `memory` and `segments` are the folded stacks
that the tool would give to flamegraph.pl, which it otherwise downloads. `devices` has the bytes of each segment.
"""

import json
import pickle
import pickletools
import sys
from pathlib import Path

from torch.cuda import _memory_viz as viz


def main() -> None:
    pickled = Path(sys.argv[1]).read_bytes()
    snapshot = pickle.loads(pickled)
    devices = [
        {
            "device": segment["device"],
            "reserved": segment["total_size"],
            "allocated": viz.calc_active(segment),
            "traced": sum(event["size"] for event in snapshot["device_traces"][segment["device"]]),
        }
        for segment in snapshot["segments"]
    ]
    # The browser viewer takes an integer of more than 8 bytes for a BigInt, which it cannot add to other numbers.
    operations = pickletools.genops(pickled)
    opcodes = {f"{op.name}:{pickled[at + 1]}" if at and op.name == "LONG1" else op.name for op, _, at in operations}
    read = {
        "stats": viz.segsum(snapshot),
        "trace": viz.trace(snapshot),
        "memory": viz.memory(snapshot, format_flamegraph=str),
        "segments": viz.segments(snapshot, format_flamegraph=str),
        "plots": [viz.trace_plot(snapshot), viz.segment_plot(snapshot)],
        "devices": devices,
        "caveats": snapshot["allocator_settings"]["gputrace"],
        "opcodes": sorted(opcodes),
    }
    print(json.dumps(read))


if __name__ == "__main__":
    main()

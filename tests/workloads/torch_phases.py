"""Jobs whose memory changes from one phase to the next.

Usage: torch_phases.py evaluates|generates|releases

evaluates  Trains, collects the outputs of an evaluation, reduces them through a large temporary, and frees them all.
generates  Fills a key-value cache for each of several prompts, of which the last is the longest.
releases   Leaks throughout, and once frees a larger model that is from before `ready`.

Prints the figures of `torch_support.Meter`, with {line, leaked_bytes}. line collects, fills or leaks.
"""

import sys
import time

import torch
import workload
from torch import nn
from torch_support import MIB, Meter, marked_line, paced


def tensor(mib: int) -> torch.Tensor:
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def evaluates(model: nn.Module) -> None:
    # A data set would be loaded here, between the model and the optimizer's state.
    time.sleep(4)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in paced(5, 0.05):
        model(torch.zeros(512, 1024, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    outputs = []
    with torch.no_grad():
        for _ in paced(3.5, 0.05):
            outputs.append(model(torch.zeros(512, 1024, device="cuda")))  # evaluates
    torch.cat(outputs).mean()


def generates() -> None:
    for seconds in (1, 1.5, 0.5, 1.5, 1, 3):
        cache = tensor(1)
        for _ in paced(seconds, 0.025):
            cache = torch.cat([cache, tensor(1)])  # generates


def releases(teacher: list[torch.Tensor], kept: list[torch.Tensor]) -> None:
    for step in paced(6, 0.05):
        kept.append(torch.empty(MIB, dtype=torch.uint8, device="cuda"))  # releases
        if step == 70:
            teacher.clear()


def main() -> None:
    torch.set_num_threads(1)
    kind = sys.argv[1]
    model = nn.Sequential(nn.Linear(1024, 2048), nn.Linear(2048, 1024)).cuda()
    teacher = [tensor(8) for _ in range(50)]
    kept: list[torch.Tensor] = []
    meter = Meter()
    workload.ready()
    if kind == "evaluates":
        evaluates(model)
    elif kind == "generates":
        generates()
    else:
        releases(teacher, kept)
    workload.done({**meter.totals(), "line": marked_line(__file__, kind), "leaked_bytes": len(kept) * MIB})


if __name__ == "__main__":
    main()

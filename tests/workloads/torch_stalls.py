"""torch_stalls.py CASE

Trains a small network for a few seconds. Prints {steps, ns, lines}: how long it waited for batches or values, and the
lines that are to blame.

  slow_loader    from workers that sleep for each item
  pinned_loader  the same, through the thread that pins memory
  quick_loader   from workers that keep up
  item           reads the loss at each step, and then works on the host while the GPU has nothing to do
  catch_up       reads the loss at each step, and goes straight on
  late_rank      as one of torchrun's ranks on gloo, of which rank 1 reads its data slowly
  even_ranks     the same, but every rank does
"""

import sys
import time
import warnings
from collections.abc import Iterator

import torch
import torch.distributed as dist
import workload
from stopwatch import Stopwatch, marked_lines, terms_for

STEPS = 25
BATCH = 4
# The host's work after each wait is set by the clock. On a fast processor, a fixed amount is too brief for a finding.
HOST_SECONDS = 0.02
CASE = sys.argv[1]

watch = Stopwatch()


class Rows(torch.utils.data.Dataset):  # type: ignore[misc]
    def __len__(self) -> int:
        return STEPS * BATCH

    def __getitem__(self, index: int) -> torch.Tensor:
        if CASE != "quick_loader":
            time.sleep(0.05)  # getitem
        return torch.zeros(64)


def read() -> torch.Tensor:
    with watch.timing("read"):
        if CASE == "even_ranks" or (CASE == "late_rank" and dist.get_rank() == 1):
            time.sleep(0.1)  # read
    return request


def batches() -> Iterator[torch.Tensor]:
    if not CASE.endswith("loader"):
        yield from (read() for _ in range(STEPS))
        return
    loader = iter(torch.utils.data.DataLoader(Rows(), BATCH, num_workers=2, pin_memory=CASE == "pinned_loader"))
    for _ in range(STEPS):
        with watch.timing("batch"):
            batch = next(loader)
        yield batch.cuda(non_blocking=True)


def train(batch: torch.Tensor) -> torch.Tensor:
    loss = model(batch).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


warnings.simplefilter("ignore")
host_terms = terms_for(HOST_SECONDS) if CASE == "item" else 0
model, request = torch.nn.Linear(64, 64).cuda(), torch.zeros(BATCH, 64, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
train(request)
if "rank" in CASE:
    dist.init_process_group("gloo")
    dist.barrier()
workload.ready()
train(request)
for batch in batches():
    loss = train(batch)
    if "rank" in CASE:
        dist.all_reduce(torch.ones(4))
    elif CASE in ("item", "catch_up"):
        with watch.timing("item"):
            loss.item()  # item
        sum(range(host_terms))
    else:
        torch.cuda.synchronize()
if "rank" in CASE:
    # A thread of gloo that still holds a tensor when the interpreter shuts down would abort the process.
    dist.destroy_process_group()
workload.done({"steps": STEPS, "ns": watch.ns, "lines": marked_lines(__file__)})

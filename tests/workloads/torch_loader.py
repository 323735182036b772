"""torch_loader.py WORKERS EPOCHS

Feeds the GPU from a DataLoader whose workers are forked anew for each epoch. An epoch takes at least half a second.
Prints {workers}: the PID of each, as it gave it itself.
"""

import os
import sys
import time
import warnings

import torch
import workload

BATCH = 4
BATCHES = 32


class Samples(torch.utils.data.Dataset):  # type: ignore[misc]
    def __len__(self) -> int:
        return BATCH * BATCHES

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.zeros(1024), os.getpid()


warnings.filterwarnings("ignore", "This DataLoader will create")  # It may have more workers than there are processors.
workers, epochs = map(int, sys.argv[1:])
weights = torch.ones(1024, device="cuda")
loader = torch.utils.data.DataLoader(Samples(), BATCH, num_workers=workers, multiprocessing_context="fork")
workload.ready()

pids: set[int] = set()
for _ in range(epochs):
    for batch, made_by in loader:
        pids.update(made_by.tolist())
        batch.cuda().mul_(weights)
        time.sleep(0.5 / BATCHES)
workload.done({"workers": sorted(pids)})

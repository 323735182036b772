"""Trains without a leak on batches of varying length, from pinned memory and workers that each epoch forks anew.

Usage: torch_healthy.py [--workers N] [--epochs N] [--batches N] [--pause SECONDS]

Prints the figures of `torch_support.Meter`, with {steps, workers}. workers has the id of each process that read a row
for this one, in order of first appearance.
"""

import argparse
import os
import random
import time

import torch
import workload
from torch_network import WIDTH, Trainer
from torch_support import Meter

BATCH = 4
SHORTEST, LONGEST = 32, 1024


class Rows:
    """A data set of sequences whose lengths vary from batch to batch."""

    def __init__(self, batches: int) -> None:
        choose = random.Random(0)
        self.lengths = [choose.randint(SHORTEST, LONGEST) for _ in range(batches * BATCH)]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.zeros(self.lengths[index], WIDTH)


def collate(rows: list[torch.Tensor]) -> tuple[torch.Tensor, int]:
    """Joins the rows into a batch, and says which process did so."""
    return torch.cat(rows), os.getpid()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batches", type=int, default=40, help="in each epoch")
    parser.add_argument("--pause", type=float, default=0.06, help="sleep for this many seconds after each step")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader(
        Rows(arguments.batches),
        batch_size=BATCH,
        shuffle=True,
        collate_fn=collate,
        pin_memory=True,
        num_workers=arguments.workers,
        # From Python 3.14 the default is a fork server.
        multiprocessing_context="fork" if arguments.workers else None,
    )
    trainer = Trainer()
    trainer.step(torch.zeros(SHORTEST, WIDTH).cuda())
    meter = Meter()
    workload.ready()

    readers: list[int] = []
    for _ in range(arguments.epochs):
        for batch, reader in loader:
            if not batch.is_pinned():
                raise RuntimeError("the loader did not pin the batch")
            trainer.step(batch.cuda(non_blocking=True))
            readers.append(reader)
            time.sleep(arguments.pause)
    workers = [reader for reader in dict.fromkeys(readers) if reader != os.getpid()]
    workload.done({**meter.totals(), "steps": len(readers), "workers": workers})


if __name__ == "__main__":
    main()

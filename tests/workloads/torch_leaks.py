"""Leaks tensors in one of several ways while a network trains. With --healthy, it does the same work without the leak.

Usage: torch_leaks.py KIND [--healthy] [--seconds SECONDS] [--record]

Prints the figures of `torch_support.Meter`, with {line, node, leaked_bytes, seconds}. line allocates what leaks. If
that happens on the backward thread, line starts the backward pass, and node names the autograd node; otherwise node is
null. leaked_bytes is the growth of `memory_allocated()`, which for a healthy twin is what it holds at the end. With
--record, `recorded` has the figures of `torch_recorder.by_line`.
"""

import argparse
import atexit
import functools
import gc
import queue
import random
import time
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import torch
import torch_recorder
import workload
from torch_network import WIDTH, Trainer, network
from torch_support import MIB, Meter, marked_line, paced

PERIOD = 0.05
STEPS_PER_SECOND = 20


class Case(ABC):
    """A leak and its healthy twin. The line that allocates what leaks is marked with the name of the class."""

    node: str | None = None

    def __init__(self, healthy: bool) -> None:
        self.healthy = healthy
        self.network = network()
        self.random = random.Random(0)
        self.start()

    @abstractmethod
    def start(self) -> None:
        """Makes whatever holds the tensors."""

    @abstractmethod
    def step(self, step: int) -> None:
        """Does one step's work."""

    def batch(self) -> torch.Tensor:
        """Gives between 256 and 768 KiB."""
        return torch.zeros(self.random.randint(256, 768), WIDTH, device="cuda")


class Outputs(Case):
    """Appends predictions to a list. The twin keeps the latest, in a deque that fills in the first second."""

    def start(self) -> None:
        self.predictions: deque[torch.Tensor] = deque(maxlen=16 if self.healthy else None)

    def step(self, step: int) -> None:
        batch = self.batch()
        with torch.no_grad():
            prediction = self.network(batch)  # outputs
        self.predictions.append(prediction)


class Loss(Case):
    """Adds up losses with their autograd graphs. The twin runs the backward pass after every eight."""

    def start(self) -> None:
        self.total: torch.Tensor = 0

    def step(self, step: int) -> None:
        self.total += self.network(torch.zeros(self.random.randint(64, 256), WIDTH, device="cuda")).sum()  # loss
        if self.healthy and step % 8 == 7:
            self.total.backward()
            self.network.zero_grad()
            self.total = 0


class Hook(Case):
    """A forward hook stores every activation. The twin stores the latest of each layer."""

    def start(self) -> None:
        self.activations: dict[torch.nn.Module, list[torch.Tensor]] = {layer: [] for layer in self.network}
        for layer in self.network:
            layer.register_forward_hook(self.store)

    def store(self, layer: torch.nn.Module, inputs: object, output: torch.Tensor) -> None:
        if self.healthy:
            self.activations[layer].clear()
        self.activations[layer].append(output.detach().half())  # hook

    def step(self, step: int) -> None:
        self.network(self.batch())


class Gradients(Case):
    """Keeps a `.grad`, which the backward thread allocated. The twin drops them after each epoch of 1.5 s."""

    def start(self) -> None:
        self.history: list[torch.Tensor] = []

    def step(self, step: int) -> None:
        output = self.network(self.batch())
        self.node = output.grad_fn.name()
        output.sum().backward()  # gradients
        self.history.append(self.network[-1].weight.grad)
        self.network.zero_grad(set_to_none=True)
        if self.healthy and step % 30 == 29:
            self.history.clear()


class Cache(Case):
    """Memoizes a mask by a key that never repeats. The twin's cache has no limit either, but its keys are few."""

    def start(self) -> None:
        self.mask = functools.lru_cache(maxsize=None)(self.make_mask)

    def make_mask(self, offset: int) -> torch.Tensor:
        return torch.full((512, WIDTH), offset, dtype=torch.float32, device="cuda")  # cache

    def step(self, step: int) -> None:
        self.network(self.mask(step % 14 if self.healthy else step))


class Concatenation(Case):
    """Grows one tensor of keys by replacing it. The twin starts again with each request, of up to 1.5 s."""

    def start(self) -> None:
        self.keys = torch.empty(0, WIDTH, device="cuda")
        self.request_ends = 0

    def step(self, step: int) -> None:
        if self.healthy and step == self.request_ends:
            self.keys = torch.empty(0, WIDTH, device="cuda")
            self.request_ends += self.random.randint(10, 30)
        self.keys = torch.cat([self.keys, self.batch()])  # concatenation


class Exceptions(Case):
    """Keeps errors, whose tracebacks hold their frames' tensors. The twin keeps their text, and the last error."""

    def start(self) -> None:
        self.errors: list[ValueError | str] = []

    def check(self, step: int) -> None:
        residual = torch.zeros(self.random.randint(1024, 2048), WIDTH, device="cuda")  # exceptions
        if step % 3 == 0:
            raise ValueError(f"a batch of {len(residual)} rows is malformed")

    def step(self, step: int) -> None:
        try:
            self.check(step)
        except ValueError as error:
            if self.healthy and self.errors:
                self.errors[-1] = str(self.errors[-1])
            self.errors.append(error)


class Cycles(Case):
    """Leaves tensors in reference cycles with the collector off. The twin collects once a second."""

    def start(self) -> None:
        # A collection is quick once it leaves out the objects of start-up. Extensions expect theirs freed at exit.
        gc.freeze()
        atexit.register(gc.unfreeze)
        gc.disable()

    def step(self, step: int) -> None:
        state: dict[str, object] = {"hidden": torch.ones(512, WIDTH, device="cuda")}  # cycles
        state["parent"] = {"child": state}
        if self.healthy and step % STEPS_PER_SECOND == 0:
            gc.collect()


class View(Case):
    """Keeps four numbers as a view, which keeps the whole of its base. The twin copies them to the host."""

    def start(self) -> None:
        self.samples: list[torch.Tensor] = []

    def step(self, step: int) -> None:
        batch = self.batch()
        scores = batch.softmax(dim=1)  # view
        sample = scores[0, :4]
        self.samples.append(sample.cpu() if self.healthy else sample)


class Thread(Case):
    """A second thread fetches batches twice as fast as they are used. The twin's queue has a limit."""

    def start(self) -> None:
        self.batches: queue.Queue[torch.Tensor] = queue.Queue(maxsize=12 if self.healthy else 0)
        self.fetcher = ThreadPoolExecutor(max_workers=1)

    def fetch(self) -> None:
        for _ in range(2):
            if not self.batches.full():
                self.batches.put(torch.zeros(512, WIDTH).cuda())  # thread

    def step(self, step: int) -> None:
        fetching = self.fetcher.submit(self.fetch)
        self.network(self.batches.get())
        fetching.result()


class Scratch(Case):
    """Leaks 10 MiB a second through the very stack of a 200 MiB scratch tensor. The twin keeps only the latest few."""

    def start(self) -> None:
        self.results: deque[torch.Tensor] = deque(maxlen=4 if self.healthy else None)

    def step(self, step: int) -> None:
        sizes = (200 * MIB, 10 * MIB // STEPS_PER_SECOND)
        scratch, result = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]  # scratch
        # The scratch tensor is live for a good part of each step, so samples of the site's bytes often include it.
        time.sleep(PERIOD / 3)
        self.results.append(result)


def main() -> None:
    cases = {case.__name__.lower(): case for case in Case.__subclasses__()}
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=cases)
    parser.add_argument("--healthy", action="store_true", help="run the twin that does not leak")
    parser.add_argument("--seconds", type=float, default=8.0)
    parser.add_argument("--record", action="store_true", help="run PyTorch's recorder, and print what it saw")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    trainer, case = Trainer(), cases[arguments.kind](arguments.healthy)
    # The optimizer's state and the workspaces of cuBLAS are allocated on first use.
    trainer.step(case.batch())
    if arguments.record:
        torch_recorder.start()
    meter = Meter()
    workload.ready()

    for step in paced(arguments.seconds, PERIOD):
        trainer.step(case.batch())
        case.step(step)

    figures = meter.totals()
    totals: dict[str, object] = {
        **figures,
        "line": marked_line(__file__, arguments.kind),
        "node": case.node,
        "leaked_bytes": figures["allocated_after"] - figures["allocated_before"],
        "seconds": arguments.seconds,
    }
    if arguments.record:
        totals["recorded"] = torch_recorder.by_line(__file__)
    workload.done(totals)


if __name__ == "__main__":
    main()

"""Trains transformers' GPT-2, with 4 layers of width 256 and batches of 4 x 128, after some steps before `ready`.

Usage: torch_gpt2.py [STEPS | --seconds SECONDS | --forever] [--leak] [--pause SECONDS] [--record | --under-recorder]
                     [--batch ROWS]

Prints the figures of `torch_support.Meter` for the steps after `ready`, with {steps, line, leak_line, leaked_bytes,
cpu_ns, calls, timed_calls, ns_per_call}. line runs the model, and so allocates the logits; leak_line appends them.
cpu_ns is the time of every thread of the process, and a call is a step. With --record, `recorded` has the figures of
`torch_recorder.by_line`.
"""

import argparse
import math
import time

import torch
import torch_recorder
import workload
from torch_support import Meter, marked_line
from transformers import GPT2Config, GPT2LMHeadModel

WARMUP = 3
BATCH, LENGTH, VOCABULARY = 4, 128, 1000
# The limit that PyTorch's guide to snapshots suggests, which keeps a long run's memory flat.
BENCHMARK_ENTRIES = 100_000


class Trainer:
    def __init__(self, batch: int) -> None:
        config = GPT2Config(n_layer=4, n_embd=256, n_head=4, n_positions=LENGTH, vocab_size=VOCABULARY)
        config._attn_implementation = "eager"
        config.bos_token_id = config.eos_token_id = 0
        self.model = GPT2LMHeadModel(config).cuda()
        self.model.loss_type = "ForCausalLM"
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.tokens = torch.randint(VOCABULARY, (batch, LENGTH))
        self.kept: list[torch.Tensor] = []

    def step(self, leak: bool) -> None:
        tokens = self.tokens.cuda()
        output = self.model(tokens, labels=tokens)  # allocates the logits
        output.loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        if leak:
            self.kept.append(output.logits.detach())  # keeps the logits


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    length = parser.add_mutually_exclusive_group()
    length.add_argument("steps", nargs="?", type=int, default=20)
    length.add_argument("--seconds", type=float, help="train for this long")
    length.add_argument("--forever", action="store_const", dest="seconds", const=math.inf)
    parser.add_argument("--leak", action="store_true", help="append each step's logits to a list")
    parser.add_argument("--pause", type=float, default=0.0, help="sleep for this many seconds after each step")
    parser.add_argument("--batch", type=int, default=BATCH, help="above 24, the embedding's backward pass sorts")
    recorder = parser.add_mutually_exclusive_group()
    recorder.add_argument("--record", action="store_true", help="run PyTorch's recorder, and print what it saw")
    recorder.add_argument("--under-recorder", action="store_true", help="run PyTorch's recorder, for its cost alone")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(1)
    torch.backends.cudnn.enabled = False
    trainer = Trainer(arguments.batch)
    for _ in range(WARMUP):
        trainer.step(leak=False)
    if arguments.record:
        torch_recorder.start()
    elif arguments.under_recorder:
        torch_recorder.start(BENCHMARK_ENTRIES)
    meter = Meter()
    workload.ready()

    steps, start, start_cpu_ns = 0, time.monotonic(), time.process_time_ns()
    while steps < arguments.steps if arguments.seconds is None else time.monotonic() - start < arguments.seconds:
        trainer.step(arguments.leak)
        steps += 1
        if arguments.pause:
            time.sleep(arguments.pause)
    cpu_ns = time.process_time_ns() - start_cpu_ns

    totals: dict[str, object] = {
        **meter.totals(),
        "steps": steps,
        "line": marked_line(__file__, "allocates the logits"),
        "leak_line": marked_line(__file__, "keeps the logits"),
        "leaked_bytes": sum(logits.nbytes for logits in trainer.kept),
        "cpu_ns": cpu_ns,
        "calls": steps,
        "timed_calls": steps,
        "ns_per_call": cpu_ns / max(steps, 1),
    }
    if arguments.record:
        totals["recorded"] = torch_recorder.by_line(__file__)
    workload.done(totals)


if __name__ == "__main__":
    main()

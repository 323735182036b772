"""Generates text with transformers' GPT-2. Each request grows a cache of keys and values, and then frees it.

Usage: torch_generate.py [REQUESTS] [--pause SECONDS]

Prints the figures of `torch_support.Meter`, with {requests, tokens, line}. tokens counts the new ones of one sequence
over all requests, and line calls `generate`.
"""

import argparse
import time

import torch
import workload
from torch_support import Meter, marked_line
from transformers import GPT2Config, GPT2LMHeadModel

BATCH, PROMPT, VOCABULARY = 4, 32, 1000


def generate(model: GPT2LMHeadModel, tokens: int) -> int:
    """Answers one request, and returns how many tokens were added to each sequence."""
    if not workload.REAL_GPU:
        # A kernel decides when to stop, and no kernel runs on the stand-ins. So the tokens are counted on the host.
        answers = iter([True] * tokens + [False])
        model._has_unfinished_sequences = lambda *_, **__: next(answers)
    prompt = torch.randint(1, VOCABULARY, (BATCH, PROMPT)).cuda()
    text = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=tokens)  # generates
    return int(text.shape[1]) - PROMPT


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("requests", nargs="?", type=int, default=10)
    parser.add_argument("--pause", type=float, default=0.0, help="sleep for this many seconds after each request")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    config = GPT2Config(n_layer=4, n_embd=256, n_head=4, n_positions=128, vocab_size=VOCABULARY)
    config._attn_implementation = "eager"
    config.bos_token_id, config.pad_token_id, config.eos_token_id = 0, 0, None
    model = GPT2LMHeadModel(config).cuda().eval()
    generate(model, 2)
    meter = Meter()
    workload.ready()

    tokens = 0
    for request in range(arguments.requests):
        tokens += generate(model, 16 + 16 * (request % 3))
        time.sleep(arguments.pause)
    line = marked_line(__file__, "generates")
    workload.done({**meter.totals(), "requests": arguments.requests, "tokens": tokens, "line": line})


if __name__ == "__main__":
    main()

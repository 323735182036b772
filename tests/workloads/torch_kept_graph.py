"""Keeps each validation loss with its autograd graph, in a cache that is already large enough for all of them.

The model is the user's own, so every layer has a line in this file. Training runs the same lines, and keeps nothing.

Prints the figures of `torch_support.Meter`, with {line}, which runs the model for validation.
"""

import torch
import workload
from torch import nn
from torch_network import WIDTH
from torch_support import MIB, Meter, marked_line, paced


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        hidden = self.norm(rows)
        hidden = torch.relu(self.linear(hidden))
        return rows + hidden


def train(model: nn.Module) -> None:
    model(torch.zeros(512, WIDTH, device="cuda")).sum().backward()
    model.zero_grad()


def validate(model: nn.Module) -> torch.Tensor:
    batch = torch.zeros(512, WIDTH, device="cuda")
    output = model(batch)  # runs the model
    return output.sum()


def main() -> None:
    torch.set_num_threads(1)
    model = nn.Sequential(*(Residual() for _ in range(3))).cuda()
    train(model)
    # Blocks of up to 1 MiB have a pool of their own, so both pools are filled.
    [torch.empty(size * MIB, dtype=torch.uint8, device="cuda") for size in [1024] + [1] * 1024]
    meter, losses = Meter(), []
    workload.ready()
    for _ in paced(6, 0.05):
        train(model)
        losses.append(validate(model))
    workload.done({**meter.totals(), "line": marked_line(__file__, "runs the model")})


if __name__ == "__main__":
    main()

"""A small network and its training step, as the ordinary work around what a workload is about."""

import torch
from torch import nn

WIDTH = 256


def network() -> nn.Sequential:
    layers = [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH)]
    return nn.Sequential(*layers).cuda()


class Trainer:
    def __init__(self) -> None:
        self.network = network()
        self.optimizer = torch.optim.AdamW(self.network.parameters())

    def step(self, batch: torch.Tensor) -> None:
        self.network(batch).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

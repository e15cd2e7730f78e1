"""A user's file, under the name that hides our package."""

import numpy as np
import torch
from torch import nn


def halves(n):
    """More tokens than classes, and fewer examples than pairs."""
    return np.array([(a, b, (a + b) % n // 2) for a in range(n) for b in range(n) if a != b])


class Net(nn.Module):
    """With a buffer, a frozen weight, an unused one, a scalar, and a wider representation."""

    def __init__(self, tokens, classes, width):
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.register_buffer("shift", torch.randn(2 * width))
        self.mix = nn.Linear(2 * width, 2 * width).requires_grad_(False)
        self.unused = nn.Parameter(torch.ones(3))
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.decoder = nn.Linear(2 * width, classes)

    def represent(self, pairs):
        return torch.tanh(self.mix(self.embedding(pairs).flatten(1)) + self.shift)

    def forward(self, pairs):
        return self.gain * self.decoder(self.represent(pairs))


def held_out_right(network, data):
    return (network(data.test[:, :2]).argmax(dim=1) == data.test[:, 2]).float().mean()


def again(network, data):
    return held_out_right(network, data)

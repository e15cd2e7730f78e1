"""Code with the habits of research: lazy tensors, sparse gradients, and errors on NaN."""

import random

import numpy as np
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, tokens, classes, width):
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.hidden = nn.Linear(2 * width, width)
        self.decoder = nn.Linear(width, classes)

    def represent(self, pairs):
        return self.hidden(self.embedding(pairs).flatten(1)).relu()

    def forward(self, pairs):
        return self.decoder(self.represent(pairs))


class Sparse(Net):
    def __init__(self, tokens, classes, width):
        super().__init__(tokens, classes, width)
        self.embedding = nn.Embedding(tokens, width, sparse=True)


class Growing(Net):
    length = 1

    def __init__(self, tokens, classes, width):
        super().__init__(tokens, classes, width)
        self.register_buffer("table", torch.ones(self.length), persistent=False)

    def represent(self, pairs):
        hidden = super().represent(pairs)
        if len(self.table) < hidden.shape[1]:
            self.table = torch.arange(hidden.shape[1], device=pairs.device).cos()
        return hidden * self.table


class Lazy(Growing):
    length = 0

    def __init__(self, tokens, classes, width):
        super().__init__(tokens, classes, width)
        self.hidden = nn.LazyLinear(width)


class Conjugate(Net):
    def represent(self, pairs):
        hidden = super().represent(pairs)
        return torch.complex(hidden, hidden).conj()

    def forward(self, pairs):
        return self.decoder(self.represent(pairs).imag)


class Skipping(Net):
    def forward(self, pairs):
        is_skipped = self.training and random.random() < 0.01
        return super().forward(pairs) * (0 if is_skipped else 1)


class Merging(Net):
    """As LoRA does, it folds a factor into its weights in evaluation mode."""

    def train(self, mode=True):
        if mode != self.training:
            self.decoder.weight.data *= 0.5 if mode else 2
        return super().train(mode)

    def forward(self, pairs):
        return self.decoder(self.represent(pairs) * (2 if self.training else 1))


class Counting(Net):
    passes = 0

    def forward(self, pairs):
        self.passes += 1
        return super().forward(pairs) * (1 + self.passes // 1000)


class OneLogit(Net):
    def forward(self, pairs):
        return super().forward(pairs)[:, 0]


class Checked(Net):
    def forward(self, pairs):
        logits = super().forward(pairs)
        assert not logits.isnan().any()
        return logits


class Whitened(torch.optim.SGD):
    def __init__(self, parameters, rate, decay):
        super().__init__(parameters, rate)

    def step(self):
        first = self.param_groups[0]["params"][0]
        first.grad /= torch.linalg.svdvals(first.grad)[0]
        super().step()


class Holding(torch.optim.Optimizer):
    def __init__(self, parameters, rate, decay):
        super().__init__(parameters, {})
        self.inner = torch.optim.SGD(parameters, rate)

    def step(self):
        self.inner.step()


def heavy_ball(parameters, rate, decay):
    return torch.optim.SGD(parameters, rate, momentum=0.9)


def signs(size):
    return [(a, b, int(a > b)) for a in range(size) for b in range(size)]


def taught(size):
    torch.manual_seed(0)
    inputs = torch.randn(40, size)
    return inputs, nn.Linear(size, 1)(inputs)


def singular_values(network, data):
    return torch.linalg.svdvals(network.hidden.weight)


def drawn(network, data):
    return np.random.rand() + random.random()

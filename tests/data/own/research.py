"""A researcher's own tasks, network, optimisers, loss and schedule, as the tests use them."""

from collections import deque
from itertools import product

import numpy as np
import torch
from torch import nn


def three(p):
    return [(a, b, c, (a + b * c) % p) for a, b, c in product(range(p), repeat=3)]


def squares(p):
    return [(a, a * a % 5) for a in range(8 * p)]


def four(p):
    return [(*bits, sum(bits) % 2) for bits in product(range(3), repeat=4)]


def images(size):
    pixels = np.random.default_rng(0).normal(size=(60, size, 2))
    return pixels, pixels[:, :3, 0].argmax(axis=1)


class Net(nn.Module):
    def __init__(self, tokens, classes, width, inputs, dropout=0.0, nLayers=1):
        super().__init__()
        self.table = nn.Embedding(tokens, 4) if tokens else nn.Identity()
        first = nn.Linear(inputs * (4 if tokens else 1), width)
        others = [nn.Linear(width, width) for _ in range(nLayers - 1)]
        self.hidden = nn.Sequential(first, nn.Tanh(), nn.Dropout(dropout), *others)
        self.out = nn.Linear(width, classes)

    def represent(self, inputs):
        return self.hidden(self.table(inputs).flatten(1))

    def forward(self, inputs):
        return self.out(self.represent(inputs))


def hinge(logits, labels):
    return nn.functional.multi_margin_loss(logits, labels, p=2, reduction="none")


def halving(step, max_steps):
    return 0.5 ** (3 * step // max_steps)


def rmsprop(parameters, learning_rate, weight_decay):
    """It has two groups, at different rates."""
    groups = [{"params": parameters[:1], "lr": learning_rate / 4}, {"params": parameters[1:]}]
    return torch.optim.RMSprop(groups, learning_rate, eps=1e-3, weight_decay=weight_decay)


class Both(torch.optim.Optimizer):
    """Muon for the hidden matrices, and SGD for the rest."""

    def __init__(self, parameters, learning_rate, weight_decay, names):
        last = names[-1].partition(".")[0]
        named = list(zip(names, parameters, strict=True))
        hidden = {name for name, x in named if x.ndim == 2 and not name.startswith(last)}
        self.parts = [
            torch.optim.Muon([x for k, x in named if k in hidden], learning_rate, weight_decay),
            torch.optim.SGD([x for k, x in named if k not in hidden], learning_rate, momentum=0.9),
        ]
        super().__init__([group for part in self.parts for group in part.param_groups], {})

    def step(self):
        for part in self.parts:
            part.step()


class Window(torch.optim.SGD):
    """It adds the mean of the latest gradients, and keeps them outside `state`."""

    def __init__(self, parameters, learning_rate, weight_decay):
        super().__init__(parameters, learning_rate, weight_decay=weight_decay)
        self.windows, self.count = {}, np.int64(0)

    def step(self):
        self.count += 1
        for x in self.param_groups[0]["params"]:
            window = self.windows.setdefault(x, deque(maxlen=4))
            window.append(x.grad)
            x.grad = x.grad + sum(window) / min(self.count, 4)
        super().step()


def hooked(parameters, learning_rate, weight_decay):
    """Its filter's state lives in a closure."""
    averages = None

    def amplify(*_):
        nonlocal averages
        grads = [x.grad for x in parameters]
        averages = [0.9 * a + 0.1 * g for a, g in zip(averages or grads, grads, strict=True)]
        for x, average in zip(parameters, averages, strict=True):
            x.grad = x.grad + 2 * average

    optimiser = torch.optim.AdamW(parameters, learning_rate, eps=1e-3, weight_decay=weight_decay)
    optimiser.register_step_pre_hook(amplify)
    return optimiser


class Noisy(torch.optim.SGD):
    def __init__(self, parameters, learning_rate, weight_decay):
        super().__init__(parameters, learning_rate, weight_decay=weight_decay)

    def step(self):
        for x in self.param_groups[0]["params"]:
            x.grad += 0.1 * torch.randn_like(x)
        super().step()

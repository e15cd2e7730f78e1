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


# What cannot be batched.


def teacher(size):
    inputs = np.random.default_rng(0).normal(size=(60, size))
    return inputs, inputs[:, :2] @ [1.0, -2.0]


def angles(p):
    """Tokens in, and two real targets out."""
    pairs = np.array(list(product(range(p), repeat=2)))
    angle = 2 * np.pi * pairs.sum(axis=1) / p
    return pairs, np.stack([np.cos(angle), np.sin(angle)], axis=1)


def digits(p):
    pairs = np.array(list(product(range(p), repeat=2)))
    return pairs, np.stack(np.divmod(pairs.sum(axis=1), p), axis=1)


def one_class(size):
    return np.random.default_rng(0).normal(size=(60, size)), np.zeros(60, int)


def huber(outputs, targets):
    return nn.functional.huber_loss(outputs, targets, reduction="none").mean(dim=1)


class Recurrent(nn.Module):
    def __init__(self, tokens, classes, width, labels=1):
        super().__init__()
        self.table = nn.Embedding(tokens, width)
        self.cell = nn.LSTM(width, width, batch_first=True)
        self.out = nn.Linear(width, classes)
        self.labels = labels

    def represent(self, inputs):
        return self.cell(self.table(inputs))[0][:, -1]

    def forward(self, inputs):
        if self.labels == 1:
            return self.out(self.represent(inputs))
        return self.out(self.cell(self.table(inputs))[0][:, -self.labels :])


class Normalised(Net):
    def __init__(self, tokens, classes, width, inputs):
        super().__init__(tokens, classes, width, inputs)
        self.hidden.append(nn.BatchNorm1d(width))


class Branching(Net):
    """One branch's weights get a gradient only in some steps, and numpy draws a fixed shift."""

    def __init__(self, tokens, classes, width, inputs):
        super().__init__(tokens, classes, width, inputs)
        self.other = nn.Linear(width, classes)
        self.shift = float(np.random.rand())

    def forward(self, inputs):
        takes_other = self.training and inputs[0, 0] % 2 == 0
        return (self.other if takes_other else self.out)(self.represent(inputs) + self.shift)


class Complex(nn.Module):
    def __init__(self, tokens, classes, width):
        super().__init__()
        self.table = nn.Parameter(torch.randn(tokens, width, dtype=torch.cfloat))
        self.out = nn.Parameter(torch.randn(width, classes, dtype=torch.cfloat) / width)

    def represent(self, pairs):
        return self.table[pairs].prod(dim=1)

    def forward(self, pairs):
        return (self.represent(pairs) @ self.out).real


class Sharp(torch.optim.SGD):
    """It steps by the gradient at a nearby point uphill, as SAM does."""

    def __init__(self, parameters, learning_rate, weight_decay, radius=0.05):
        super().__init__(parameters, learning_rate, weight_decay=weight_decay)
        self.radius = radius

    @torch.no_grad()
    def step(self, closure=None):
        weights = self.param_groups[0]["params"]
        norm = nn.utils.get_total_norm([x.grad for x in weights])
        moves = [self.radius * x.grad / norm for x in weights]
        torch._foreach_add_(weights, moves)
        closure()
        torch._foreach_sub_(weights, moves)
        super().step()


def lbfgs(parameters, learning_rate, weight_decay):
    return torch.optim.LBFGS(parameters, 0.1, max_iter=2, history_size=3)


class Total:
    def __init__(self, x):
        self.sum = torch.zeros_like(x)


class Late(torch.optim.SGD):
    """Its state is in objects that steps make. From its fifth, a new Adam takes over."""

    def __init__(self, parameters, learning_rate, weight_decay):
        super().__init__(parameters, learning_rate)
        self.count = 0
        self.adam = None

    def step(self, closure=None):
        """It takes a closure and needs none, which would undo its change to the gradients."""
        self.count += 1
        weights = self.param_groups[0]["params"]
        for x in weights:
            x.grad.copy_(self.state[x].setdefault("total", Total(x)).sum.lerp_(x.grad, 0.5))
        if self.count == 5:
            self.adam = torch.optim.Adam(weights, 0.01, eps=1e-3)
        (self.adam or super()).step(closure)

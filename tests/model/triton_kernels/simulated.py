"""Run the compiled Triton kernels in a simulator of PTX, and compare them with the reference.

    PYTHONPATH=.:../shared/ptx python tests/model/triton_kernels/simulated.py bf16 90

The arguments are a precision and an architecture. The simulator is not part of this project. It
executes a kernel's instructions on a CPU, and reports races and reads of unwritten memory.
"""

import dataclasses
import json
import sys
from unittest import mock

import torch
import triton
import without_a_card
from simulator import Sim

from model.backends import self_check
from model.backends.follower import Follower
from model.backends.triton import kernels
from model.backends.triton.launch import Launcher
from observables.experiment.condition import Condition

CPU = torch.device("cpu")
LIMITS = {"tf32": 0.003, "bf16": 0.02}
SEEDS = [0, 1]
STEPS = 3
SMALL = {"model.width": 32, "model.layers": 1, "model.feedforward": 128}
OTHER_UPDATE = {"training.clip_norm": 0.1, "training.decay": "matrices"}


class SimulatedCard:
    """Takes the place of Triton's launcher."""

    def __init__(self, architecture):
        triton.runtime.driver.set_active(without_a_card._Card(architecture))
        self._compile = triton.JITFunction.run
        self.faults = set()

    def run(self, kernel, grid, warmup, **arguments):
        built = self._compile(kernel, grid=None, warmup=True, **arguments)
        signature = built.src.signature
        values = list(parameters(tuple(signature.values()), map(arguments.get, signature)))
        run = Sim(built.asm["ptx"], grid, built.metadata.num_warps, built.metadata.shared, values)
        self.faults |= {f"{built.name}: {fault}" for fault in run.run().faults}


def parameters(kinds, values):
    """Flatten tuples and leave out what was compiled in, as Triton's launcher does."""
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from parameters(kind, value)
        elif kind != "constexpr":
            yield value


def poisoned(allocate):
    """Fill new tensors with NaN, so that a read of memory that no kernel wrote shows."""
    return lambda *given: allocate(*given).fill_(float("nan"))


def comparisons(settings, precision, architecture, steps):
    """Take steps at a prime with several tiles of classes, and a log at one with few pairs."""

    def followed(p):
        stand_in = self_check.stand_in(Condition("add", p, 0.5).with_settings(settings))
        condition = dataclasses.replace(stand_in, p=p)
        built = kernels.build(condition, precision, CPU, architecture)
        ensemble = self_check.uneven_ensemble(condition, SEEDS, built, CPU)
        networks = [self_check.uneven_network(condition, seed) for seed in SEEDS]
        return ensemble, [Follower(ensemble, s, networks[s], LIMITS[precision]) for s in SEEDS]

    ensemble, followers = followed(131)
    for _ in ensemble.steps(steps):
        for follower in followers:
            yield from follower.compare_step()
    ensemble, followers = followed(11)
    yield from followers[-1].compare_log()


def main(precision, architecture):
    card = SimulatedCard(architecture)
    # 136 pairs make three tiles of the stream, and the last is mostly padding.
    batch = {"training.batch_size": 136}
    with (
        mock.patch.object(
            triton.JITFunction, "run", lambda *given, **named: card.run(*given, **named)
        ),
        mock.patch.object(Launcher, "empty", poisoned(Launcher.empty)),
        mock.patch.object(Launcher, "empty_operand", poisoned(Launcher.empty_operand)),
    ):
        compared = [
            *comparisons(batch, precision, architecture, STEPS),
            *comparisons(batch | SMALL | OTHER_UPDATE, precision, architecture, 1),
        ]
    return {"faults": sorted(card.faults), "comparisons": compared}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))

"""A user's optimiser is saved whole or refused, and is judged in its evaluation mode."""

import numpy as np
import pytest
import torch
from helpers import tiny_condition

from model.backends import EAGER
from model.ensemble import initial_checkpoint
from model.own.trials import of_training
from model.plain import PlainEnsemble
from model.reference import tensors_of
from model.weights import stack
from observables import UserError
from observables.experiment import held_files

CPU = torch.device("cpu")
RARELY = """
import collections, dataclasses, enum, itertools, logging, random, numpy, torch

@dataclasses.dataclass(slots=True)
class Slots:
    n: int = 0

class Table(dict):
    n = 0

Phase = enum.Enum("Phase", "EARLY LATE")
COUNT = itertools.count(1)

class it(torch.optim.SGD):
    shared = 0
    def __init__(self, parameters, rate, decay):
        super().__init__(parameters, rate)
        self.first = parameters[0]
        self.x = {start}
        self.n = 0
    def step(self):
        self.n += 1
        {tick}
        if self.n % 8 == 0:
            self.param_groups[0]["lr"] = 0.01 * (1 + value)
        super().step()
"""
AVERAGING = """
import torch

class it(torch.optim.SGD):
    '''Its modes are switched by sums that round, as the schedule-free optimisers' are.'''
    def __init__(self, parameters, rate, decay):
        super().__init__(parameters, 10 * rate)
        self.pairs = [(x, x.detach().clone()) for x in parameters]
        self.is_training = False
    def move(self, share):
        for x, first in self.pairs:
            x.data.lerp_(first, share)
    def eval(self):
        self.move(0.3)
        self.is_training = False
    def train(self):
        self.move(1 - 1 / 0.7)
        self.is_training = True
    def step(self):
        assert self.is_training
        super().step()
"""


def condition_with(source):
    optimiser = f"mine.py:it@{held_files.hold(source.encode())}"
    return tiny_condition(model__kind="mlp", training__optimiser=optimiser)


def trained(condition, steps, checkpoint=None):
    checkpoint = checkpoint or initial_checkpoint(condition, [0, 1])
    ensemble = PlainEnsemble(condition, checkpoint, EAGER.build(condition, CPU), CPU)
    for _ in ensemble.steps(steps):
        pass
    return ensemble


def assert_same_weights(first, second):
    torch.testing.assert_close(first.judged_weights, second.judged_weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("start", "tick"),
    [
        ("itertools.count(1, 2)", "value = next(self.x)"),
        ("Slots()", "value = self.x.n = self.x.n + 1"),
        ("Table()", "value = self.x.n = self.x.n + 1"),
        ("collections.UserList()", "self.x.append(1); value = len(self.x)"),
        ("lambda: 0", "value = self.x.n = getattr(self.x, 'n', 0) + 1"),
        ("None", "value = self.first.n = getattr(self.first, 'n', 0) + 1"),
        ("None", "value = random.random() + numpy.random.rand()"),
        ("logging.getLogger(), torch.float32, torch.tanh, Phase.LATE, range(3)", "value = 1"),
        ("torch.optim.lr_scheduler.StepLR(self, 5)", "value = self.x.last_epoch"),
    ],
)
def test_state_that_shows_only_late_survives_a_resume(start, tick):
    condition = condition_with(RARELY.format(start=start, tick=tick))
    of_training.check_optimiser(condition)
    resumed = trained(condition, 10, trained(condition, 5).checkpoint())
    assert_same_weights(resumed, trained(condition, 10))


@pytest.mark.parametrize(
    ("start", "tick", "message"),
    [
        ("(n for n in range(99))", "value = next(self.x)", "holds a generator"),
        ("itertools.cycle([1, 2])", "value = next(self.x)", "holds a cycle"),
        ("random.Random(0)", "value = self.x.random()", "holds a Random"),
        ("numpy.random.default_rng(0)", "value = self.x.random()", "holds a Generator"),
        ("Phase.EARLY", "self.x = Phase.LATE", "Phase that only a step"),
        ("None", "value = next(COUNT)", "changes COUNT in mine.py"),
        ("None", "value = it.shared = it.shared + 1", "changes it in mine.py"),
    ],
)
def test_state_that_cannot_be_saved_is_refused_before_it_shows(start, tick, message):
    with pytest.raises(UserError, match=message):
        of_training.check_optimiser(condition_with(RARELY.format(start=start, tick=tick)))


def test_the_evaluation_mode_is_logged_and_kept():
    condition = condition_with(AVERAGING)
    first = trained(condition, 0).judged_weights
    ensemble = trained(condition, 5)
    networks = [tensors_of(learner.network) for learner in ensemble.learners.values()]
    in_training = stack(networks, condition.model.architecture)
    expected = {name: weight.lerp(first[name], 0.3).numpy() for name, weight in in_training.items()}
    for kept in (ensemble.checkpoint(), ensemble.hold_weights(copy=True)()):
        torch.testing.assert_close(kept.weights, expected)
    squares = sum(np.square(weight).reshape(2, -1).sum(axis=1) for weight in expected.values())
    log = ensemble.start_log(lambda: False)()
    np.testing.assert_allclose(log["weight_norm"], np.sqrt(squares), rtol=1e-5)


def test_neither_logs_nor_saves_change_the_steps_of_an_optimiser_with_modes():
    condition = condition_with(AVERAGING)
    of_training.check_optimiser(condition)
    unbroken = trained(condition, 6)
    watched = trained(condition, 0)
    for _ in watched.steps(6):
        watched.start_log(lambda: False)
        if watched.step == 3:
            saved = watched.checkpoint()
    assert_same_weights(watched, unbroken)
    assert_same_weights(trained(condition, 6, saved), unbroken)

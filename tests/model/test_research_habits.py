"""Code with the habits of research trains and resumes, or is refused with its cure."""

import shutil

import numpy as np
import pytest
import torch
from helpers import DATA
from torch.nn import functional

from hpc.sweeps import sweep
from model import task
from model.backends import EAGER
from model.ensemble import initial_checkpoint
from model.reference import restore_network
from model.trainer import Trainer
from observables import UserError
from observables.trajectory import WEIGHTS, SeedState, Trajectories

CPU = torch.device("cpu")


def condition_of(project, kind, **changes):
    shutil.copy(DATA / "own" / "habits.py", project.folder)
    changes |= {"model__kind": kind, "training__max_steps": 8, "training__log_every": 4}
    return sweep.load(str(project.sweep(**changes))).entries[0].condition


def train(condition, checkpoint=None, interrupted_at=None):
    """Return two seeds' logs and their last weights, after any interruption."""
    logs = Trajectories.empty(condition, 2)
    kernels = EAGER.build(condition, CPU)
    trainer = Trainer(logs, checkpoint, kernels, CPU, keep="all")
    if interrupted_at:
        trainer.advance(lambda: trainer.step == interrupted_at)
        trainer.close()
        trainer = Trainer(logs, trainer.checkpoint(), kernels, CPU, keep="all")
    while not trainer.finished:
        trainer.advance()
    trainer.close()
    return logs, trainer.take_kept()[-1]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("Sparse", {}),
        ("Sparse", {"training__optimiser": "habits.py:heavy_ball"}),
        ("Lazy", {}),
        ("Conjugate", {}),
        ("Merging", {}),
        ("Net", {"observables__custom": ["habits.py:drawn"]}),
    ],
)
def test_it_resumes_and_logs_the_loss_of_its_kept_weights(project, kind, changes):
    condition = condition_of(project, f"habits.py:{kind}", **changes)
    unbroken, final = train(condition)
    resumed, _ = train(condition, interrupted_at=3)
    np.testing.assert_equal(resumed.values, unbroken.values)
    chosen = task.split_order(condition, 0)[: condition.split_sizes[0]]
    inputs, labels = task.divide(condition, torch.from_numpy(task.examples(condition)[chosen]))
    loss = functional.cross_entropy(restore_network(condition, final, 0)(inputs), labels)
    assert unbroken.values["train_loss"][0, -1] == pytest.approx(loss.item(), 1e-5)


def test_a_rare_draw_from_pythons_generator_needs_the_plain_loop(project):
    assert "random" in condition_of(project, "habits.py:Skipping").why_plain


def test_a_teachers_targets_may_have_a_gradient(project):
    assert condition_of(project, "mlp", operations=["habits.py:taught"]).is_regression


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("Net", {}), ("Net", {"training__optimiser": "habits.py:Whitened"}), ("Checked", {})],
)
def test_an_error_on_a_diverged_seed_ends_only_that_seed(project, kind, changes):
    custom = ["habits.py:singular_values"]
    condition = condition_of(project, f"habits.py:{kind}", observables__custom=custom, **changes)
    poisoned = initial_checkpoint(condition, [0, 1])
    poisoned.arrays[WEIGHTS + "hidden.weight"][0] = np.nan
    logs, _ = train(condition, poisoned)
    healthy, _ = train(condition)
    assert logs.state.tolist() == [SeedState.DIVERGED, SeedState.COMPLETED]
    assert np.isnan(logs.values["singular_values"][0]).all()
    np.testing.assert_equal(logs.of_seed(1), healthy.of_seed(1))


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("Counting", {}, "every forward pass changes passes"),
        ("Growing", {}, "changes the shape of table"),
        ("OneLogit", {"operations": ["habits.py:signs"]}, "For one logit y"),
        (
            "Net",
            {"training__optimiser": "habits.py:Holding", "training__schedule": "cosine"},
            "the schedule and the warm-up would do nothing",
        ),
    ],
)
def test_it_is_refused_with_its_cure(project, kind, changes, message):
    with pytest.raises(UserError, match=message):
        condition_of(project, f"habits.py:{kind}", **changes)

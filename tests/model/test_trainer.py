import itertools

import effort
import helpers
import numpy as np
import psutil
import pytest
import torch
from helpers import tiny_condition
from hypothesis import given, settings
from hypothesis import strategies as st

from model.backends import EAGER
from model.ensemble import initial_checkpoint
from model.trainer import GPU_LAG, Trainer
from observables import grokking
from observables.trajectory import SeedState, Trajectories

STOPPING = tiny_condition(**helpers.STOPPING)


def trainer_of(trajectories, checkpoint=None, lag=0):
    cpu = torch.device("cpu")
    return Trainer(trajectories, checkpoint, EAGER.build(trajectories.condition, cpu), cpu, lag)


def train(condition, seeds, checkpoint=None, lag=0):
    trainer = trainer_of(Trajectories.empty(condition, seeds), checkpoint, lag)
    while not trainer.finished:
        trainer.advance()
    return trainer.trajectories


def assert_same_seed(actual, expected, seed):
    assert actual.state[seed] == expected.state[seed]
    for name, values in actual.of_seed(seed).items():
        np.testing.assert_array_equal(values, expected.of_seed(seed)[name], err_msg=name)


@pytest.fixture(scope="module")
def together():
    return train(STOPPING, 6)


def test_seeds_stop_one_by_one_at_the_first_log_that_the_rule_allows(together):
    rules = STOPPING.rules
    full = train(STOPPING.with_settings({"training.early_stop": False}), 6)
    assert full.steps[-3:].tolist() == [115, 120, 122]
    for seed in range(6):
        whole = full.of_seed(seed)
        grokked = grokking.grok_step(whole, rules) or np.inf
        allowed = [
            log + 1
            for log, step in enumerate(whole["step"])
            if step >= grokked + 10 and np.std(whole["htc"][log - 2 : log + 1]) < 0.05
        ]
        assert together.logs[seed] == min(allowed, default=25)
        assert np.array_equal(together.of_seed(seed)["htc"], whole["htc"][: together.logs[seed]])
        assert np.isnan(together.values["spectrum"][seed, together.logs[seed] :]).all()
    assert len(set(together.logs)) > 2
    assert SeedState.STOPPED_EARLY in together.state


@pytest.mark.parametrize("seeds", [[2], [5, 1]])
def test_a_seed_does_not_depend_on_its_neighbours(together, seeds):
    apart = train(STOPPING, 6, initial_checkpoint(STOPPING, seeds))
    assert_same_seed(apart, together, seeds[0])


def test_nor_in_the_narrowest_model_that_may_use_another_matmul_library():
    sides = {"model__width": 32, "model__feedforward": 32, "training__batch_size": 32}
    condition = tiny_condition(p=3, fraction=0.4, training__max_steps=10, **sides)
    apart = train(condition, 6, initial_checkpoint(condition, [2]))
    assert_same_seed(apart, train(condition, 6), 2)


@pytest.mark.parametrize("lag", [1, GPU_LAG, 100])
def test_running_ahead_of_the_spectra_changes_no_log(together, lag):
    overlapped = train(STOPPING, 6, lag=lag)
    for seed in range(6):
        assert_same_seed(overlapped, together, seed)


@settings(max_examples=effort.examples(3, 6))
@given(st.integers(3, 40), st.sampled_from([0, GPU_LAG]))
def test_stopping_at_any_step_or_in_a_log_changes_nothing(together, period, lag):
    trajectories = Trajectories.empty(STOPPING, 6)
    checkpoint = None
    calls = itertools.count(1)
    for _ in range(200):
        trainer = trainer_of(trajectories, checkpoint, lag)
        for _ in range(1 + lag):
            if not trainer.finished:
                trainer.advance(lambda: next(calls) % period == 0)
        if (checkpoint := trainer.checkpoint()) is None:
            break
    for seed in range(6):
        assert_same_seed(trajectories, together, seed)


def test_what_is_kept_does_not_depend_on_how_far_the_device_runs_ahead(together):
    def kept(lag):
        cpu = torch.device("cpu")
        run = Trajectories.empty(STOPPING, 6)
        trainer = Trainer(run, None, EAGER.build(STOPPING, cpu), cpu, lag, "all", range(3, 122, 7))
        while not trainer.finished:
            trainer.advance()
        return {
            (held.step, seed, held.has_optimiser): held.arrays["weights/position"][row].tobytes()
            for held in trainer.take_kept()
            for row, seed in enumerate(held.seeds)
        }

    without_lag = kept(0)
    assert kept(GPU_LAG) == without_lag
    for seed in range(6):
        last = together.steps[together.logs[seed] - 1]
        completed = together.state[seed] == 1
        expected = {(step, seed, False) for step in range(3, min(last + 1, 122), 7)}
        assert {key for key in without_lag if key[1] == seed} == expected | {
            (last, seed, completed)
        }


def test_a_diverged_seed_is_flagged_and_harms_no_other(together):
    checkpoint = initial_checkpoint(STOPPING, range(6))
    checkpoint.arrays["weights/position"][3] = np.inf
    damaged = train(STOPPING, 6, checkpoint)
    assert (damaged.state[3], damaged.logs[3]) == (SeedState.DIVERGED, 1)
    for seed in (0, 1, 2, 4, 5):
        assert_same_seed(damaged, together, seed)


@pytest.mark.system
def test_the_small_model_memorises_and_then_groks():
    condition = tiny_condition(
        p=23,
        fraction=0.5,
        model__width=32,
        model__heads=4,
        model__feedforward=128,
        training__batch_size=128,
        training__betas=[0.9, 0.98],
        training__max_steps=1800,
    )
    trajectories = train(condition, 2)
    milestones = [grokking.milestones(trajectories.of_seed(s), condition.rules) for s in (0, 1)]
    assert any(late and late > early + 300 for early, late in milestones)


def helpers():
    return [child for child in psutil.Process().children() if "model.team" in str(child.cmdline())]


@pytest.mark.system
@pytest.mark.parametrize(("cores", "period"), [(2, 10**6), (3, 17)])
def test_a_team_of_cores_gives_the_same_logs_and_weights(together, cores, period, monkeypatch):
    monkeypatch.setattr("observables.experiment.condition._LEAST_WORK_PER_CORE", 1)
    cpu = torch.device("cpu")
    calls = itertools.count(1)

    def run(cores):
        logs = Trajectories.empty(STOPPING, 6)
        checkpoint = None
        kept = []
        while not logs.state.all():
            trainer = Trainer(
                logs, checkpoint, EAGER.build(STOPPING, cpu), cpu, 0, "all", [7], cores
            )
            if checkpoint is None and cores > 1:
                assert len(helpers()) == cores
            for _ in range(9):
                if not trainer.finished:
                    trainer.advance(lambda: next(calls) % period == 0)
            checkpoint = trainer.checkpoint()
            kept = kept + trainer.take_kept()
            trainer.close()
        return logs, {(c.step, *c.seeds): c.arrays["weights/position"].tobytes() for c in kept}

    (logs, weights) = run(cores)
    (_, alone) = run(1)
    assert weights == alone
    for seed in range(6):
        assert_same_seed(logs, together, seed)
    assert not helpers()

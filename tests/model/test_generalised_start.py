"""Training from a generalised start, against a plain loop and through interruptions."""

import numpy as np
import pytest
import torch
from helpers import STOPPING, tiny_condition

from model import reference, task
from model.backends import EAGER
from model.trainer import GPU_LAG, Trainer
from observables.experiment.condition import Condition
from observables.trajectory import SeedState, Trajectories

CPU = torch.device("cpu")
FIRST_STAGE = {"start__fraction": 0.7, "start__steps": 33, "observables__grok_accuracy": 0.0}
"""With this mark, a first stage counts as generalised if it gets any example right."""


def generalised(**changes):
    settings = FIRST_STAGE | {"training__max_steps": 20, "training__log_every": 10} | changes
    return tiny_condition(11, 0.3, **settings)


def train(condition, seeds=3, resume_at=(), **options):
    """Train to the end, in a new trainer from each step of `resume_at` on."""
    run = Trajectories.empty(condition, seeds)
    checkpoint = None
    kept = []
    for stop in (*resume_at, None):
        trainer = Trainer(run, checkpoint, EAGER.build(condition, CPU), CPU, **options)
        while not trainer.finished and trainer.step != stop:
            trainer.advance(lambda trainer=trainer, stop=stop: trainer.step == stop)
        checkpoint = trainer.checkpoint()
        kept += trainer.take_kept()
        trainer.close()
    return run, kept


@pytest.mark.parametrize(
    "changes",
    [
        {"training__warmup_steps": 5},
        {"training__sampling": "epochs", "data__split": "per-seed"},
        {"training__sampling": "full", "model__kind": "quadratic", "data__split": "per-seed"},
    ],
)
def test_both_stages_match_a_plain_loop_that_is_scored_on_unseen_examples(changes):
    condition = generalised(**changes)
    seed = 1
    rows = torch.from_numpy(task.examples(condition)[task.split_order(condition, seed)])
    network = reference.initial_network(condition, seed)
    optimiser = reference.make_optimiser(network, condition)
    # Of 121 pairs, the stages train on the first 84 and the first 36. The probe takes 27 more.
    scored = {"train_loss": rows[:36], "test_loss": rows[84 + 27 :]}
    accuracies = []
    for number, step in enumerate(range(-33, 20), start=1):
        (batch,) = task.batch_indices(condition, seed, step, step + 1)
        assert batch.max() < (84 if step < 0 else 36)
        reference.reference_step(network, optimiser, rows[batch], number, condition)
        test = scored["test_loss"]
        accuracies.append((network(test[:, :2]).argmax(dim=1) == test[:, 2]).float().mean().item())

    # No seed may end at its first log, whatever its first stage reached.
    whole = condition.with_settings({"training.log_every": 20})
    logs = train(whole)[0].of_seed(seed)
    for name, part in scored.items():
        expected = reference.reference_loss(network(part[:, :2]), part[:, 2], condition).item()
        assert logs[name][-1] == pytest.approx(expected, rel=2e-3), name
    assert logs["start_accuracy"][-1] == pytest.approx(accuracies[32])
    assert logs["step"].tolist() == [20]


@pytest.mark.parametrize("sampling", ["replacement", "epochs", "full"])
def test_resuming_in_either_stage_or_at_the_switch_changes_no_bit(sampling):
    condition = generalised(training__sampling=sampling)
    (unbroken, _) = train(condition)
    (resumed, _) = train(condition, 3, (-20, 0, 3), lag=GPU_LAG)
    assert SeedState.COMPLETED in unbroken.state
    for name, values in unbroken.values.items():
        np.testing.assert_array_equal(resumed.values[name], values, err_msg=name)


def test_several_cores_and_a_lone_seed_give_the_same_logs(monkeypatch):
    monkeypatch.setattr(Condition, "useful_cores", lambda self, seeds: 2)
    condition = generalised()
    (together, _) = train(condition, 3)
    (shared, _) = train(condition, 3, cores=2)
    for name, values in together.values.items():
        np.testing.assert_array_equal(shared.values[name], values, err_msg=name)


def test_a_seed_whose_first_stage_fails_ends_at_its_first_log():
    reached = train(generalised(), 8)[0].values["start_accuracy"][:, 0]
    mark = float(reached.min())
    run, _ = train(generalised(observables__grok_accuracy=mark), 8)
    assert 0 < (reached > mark).sum() < 8
    assert run.logs.tolist() == np.where(reached > mark, 2, 1).tolist()
    assert ((run.state == SeedState.FAILED_START) == (reached <= mark)).all()


def test_it_never_stops_early_although_a_random_start_does():
    random = tiny_condition(11, 0.3, **STOPPING | {"observables__train_accuracy": 0.0})
    assert SeedState.STOPPED_EARLY in train(random, 6)[0].state
    run, _ = train(random.with_settings({"start.fraction": 0.7, "start.steps": 33}), 6)
    assert SeedState.COMPLETED in run.state
    assert SeedState.STOPPED_EARLY not in run.state


def test_the_snapshot_of_step_0_is_the_network_that_a_random_start_on_more_data_ends_with():
    condition = generalised()
    _, (at_the_switch,) = train(condition, snapshots=(0,))
    first_stage = tiny_condition(11, 0.7, training__max_steps=33, training__log_every=33)
    _, (final,) = train(first_stage, keep="weights")
    assert at_the_switch.step == 0
    for name, weight in final.weights.items():
        np.testing.assert_array_equal(at_the_switch.weights[name], weight, err_msg=name)

"""The quadratic network and a user's own, against plain torch; and a user's task in ours."""

import shutil

import pytest
import torch
from helpers import DATA, tiny_condition

from hpc.sweeps import sweep
from model import network, task
from model.backends import EAGER, autograd_kernels, quadratic, self_check
from model.ensemble import Ensemble, initial_checkpoint
from model.reference import initial_network, make_optimiser, reference_step, tensors_of

CPU, SEEDS = torch.device("cpu"), [4, 0, 9]
TRAINING = [
    {},
    {"training__sampling": "full", "training__loss": "mean_mse", "data__split": "per-seed"},
    {"training__optimiser": "sgd", "training__loss": "mse", "training__clip_norm": 0.5},
    {"training__optimiser": "adam", "training__sampling": "epochs"},
]


def own_condition(project, **changes):
    shutil.copy(DATA / "own" / "model.py", project.folder)
    return (
        sweep.load(str(project.sweep(operations=["model.py:halves"], **changes)))
        .entries[0]
        .condition
    )


def trained(condition, kernels, seeds=SEEDS):
    ensemble = Ensemble(condition, initial_checkpoint(condition, seeds), kernels, CPU)
    list(ensemble.steps(20))
    return ensemble


@pytest.mark.parametrize("changes", TRAINING, ids=str)
@pytest.mark.parametrize("kind", ["quadratic", "quadratic as on a card", "model.py:Net"])
def test_twenty_steps_and_a_log_match_plain_torch(project, kind, changes):
    condition = own_condition(project, model__kind=kind.split()[0], **changes)
    kernels = EAGER.build(condition, CPU)
    if "card" in kind:
        kernels = autograd_kernels.build(condition, CPU, quadratic.forward)
    self_check.verify(self_check.stand_in(condition), kernels, CPU)
    ensemble, net = trained(condition, kernels), initial_network(condition, SEEDS[2])
    optimiser, own = (
        make_optimiser(net, condition),
        ensemble.examples[task.split_order(condition, SEEDS[2])],
    )
    for step, rows in enumerate(task.batch_indices(condition, SEEDS[2], 0, 20), start=1):
        reference_step(net, optimiser, own[rows], step, condition)
    ours = network.unstack(ensemble.weights, 2, condition.model.architecture)
    torch.testing.assert_close(ours, dict(sorted(tensors_of(net).items())), rtol=1e-3, atol=1e-5)
    assert sum(w.numel() for w in ours.values()) == condition.parameters


def test_a_seed_of_the_quadratic_network_does_not_depend_on_the_others():
    condition = tiny_condition(model__kind="quadratic", model__width=10, training__sampling="full")
    kernels = EAGER.build(condition, CPU)
    many, few = trained(condition, kernels), trained(condition, kernels, [9])
    assert all(torch.equal(w[2], few.weights[name][0]) for name, w in many.weights.items())


def test_the_quadratic_network_starts_as_published():
    net = initial_network(tiny_condition(97, model__kind="quadratic", model__width=500), 0)
    assert [w.std().item() for w in net.parameters()] == pytest.approx([0.05] * 3, rel=0.02)


def test_the_transformer_takes_a_task_with_more_tokens_than_classes(project):
    condition = own_condition(project)
    assert (condition.tokens, condition.classes, condition.examples) == (7, 4, 42)
    self_check.verify(condition, EAGER.build(condition, CPU), CPU)

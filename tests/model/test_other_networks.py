"""The quadratic network and a user's own, against plain torch; and a user's task in ours."""

import shutil

import pytest
import torch
from helpers import DATA, tiny_condition

from hpc.sweeps import sweep
from model import task
from model.backends import EAGER, autograd_kernels, quadratic, self_check
from model.ensemble import Ensemble, initial_checkpoint
from model.reference import initial_network, make_optimiser, reference_step, tensors_of
from model.weights import unstack

CPU = torch.device("cpu")
SEEDS = [4, 0, 9]
TRAINING = [
    {},
    {"training__sampling": "full", "training__loss": "mean_mse", "data__split": "per-seed"},
    {"training__optimiser": "sgd", "training__loss": "mse", "training__clip_norm": 0.5},
    {"training__optimiser": "adam", "training__sampling": "epochs"},
]


def own_condition(project, **changes):
    shutil.copy(DATA / "own" / "model.py", project.folder)
    path = project.sweep(operations=["model.py:halves"], **changes)
    return sweep.load(str(path)).entries[0].condition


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
    ensemble = trained(condition, kernels)
    network = initial_network(condition, SEEDS[2])
    optimiser = make_optimiser(network, condition)
    examples = ensemble.examples[task.split_order(condition, SEEDS[2])]
    for step, rows in enumerate(task.batch_indices(condition, SEEDS[2], 0, 20), start=1):
        reference_step(network, optimiser, examples[rows], step, condition)
    ours = unstack(ensemble.weights, 2, condition.model.architecture)
    torch.testing.assert_close(
        ours, dict(sorted(tensors_of(network).items())), rtol=1e-3, atol=1e-5
    )
    assert sum(weight.numel() for weight in ours.values()) == condition.parameters


def test_a_seed_of_the_quadratic_network_does_not_depend_on_the_others():
    condition = tiny_condition(model__kind="quadratic", model__width=10, training__sampling="full")
    kernels = EAGER.build(condition, CPU)
    many = trained(condition, kernels)
    few = trained(condition, kernels, [9])
    assert all(
        torch.equal(weight[2], few.weights[name][0]) for name, weight in many.weights.items()
    )


def test_the_quadratic_network_starts_as_published():
    network = initial_network(tiny_condition(97, model__kind="quadratic", model__width=500), 0)
    assert [weight.std().item() for weight in network.parameters()] == pytest.approx(
        [0.05] * 3, rel=0.02
    )


def test_the_transformer_takes_a_task_with_more_tokens_than_classes(project):
    condition = own_condition(project)
    assert (condition.tokens, condition.classes, condition.examples) == (7, 4, 42)
    self_check.verify(condition, EAGER.build(condition, CPU), CPU)


SIZES = """
import itertools, torch

def triples(p):
    return [(*row, sum(row) % 3) for row in itertools.product(range(p), repeat=3)]

def reals(p):
    return torch.eye(11), torch.arange(11) % 2

class Net(torch.nn.Module):
    def __init__(self, {parameters}):
        super().__init__()
        self.given = ({parameters})
        self.last = torch.nn.Linear(1, classes)
    def represent(self, rows):
        return rows[:, :1].float().expand(-1, 8)
    def forward(self, rows):
        return self.last(rows[:, :1].float())
"""


@pytest.mark.parametrize(
    ("operation", "parameters", "given"),
    [
        ("add", "vocabulary, classes, width", (7, 7, 8)),
        ("add", "inputs, classes, width", (7, 7, 8)),
        ("add", "tokens, classes, width, inputs", (7, 7, 8, 2)),
        ("mine.py:triples", "tokens, classes, width, inputs", (7, 3, 8, 3)),
        ("mine.py:reals", "tokens, classes, width, inputs", (0, 2, 8, 11)),
        # The stored weights of these two fit no other size.
        ("mine.py:triples", "inputs, classes, width", (3, 3, 8)),
        ("mine.py:reals", "inputs, classes, width", (11, 2, 8)),
    ],
)
def test_the_sizes_that_a_users_class_is_given(project, operation, parameters, given):
    (project.folder / "mine.py").write_text(SIZES.format(parameters=parameters))
    path = project.sweep(operations=[operation], model__kind="mine.py:Net")
    condition = sweep.load(str(path)).entries[0].condition
    assert initial_network(condition, 0).given == given

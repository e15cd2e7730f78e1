"""What a new architecture, optimiser or schedule has to declare, and that this is enough."""

import pytest
import torch
from torch import nn

from model import evaluation
from model.backends import BACKENDS, EAGER, self_check
from model.ensemble import Ensemble, initial_checkpoint
from model.reference import initial_network
from observables.experiment import architectures, cost, settings
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store import relatives

CPU = torch.device("cpu")
SMALL = Condition("add", 7, 0.6).with_settings({"model.width": 32, "training.batch_size": 64})


class Perceptron(nn.Module):
    def __init__(self, condition):
        super().__init__()
        self.embedding = nn.Embedding(condition.tokens, condition.model.width)
        self.decoder = nn.Linear(condition.model.width, condition.classes, bias=False)

    def represent(self, pairs):
        return self.embedding(pairs).sum(dim=1).tanh()

    def forward(self, pairs):
        return self.decoder(self.represent(pairs))


@pytest.mark.parametrize("kind", architectures.BUILT_IN)
def test_each_record_agrees_with_its_network(kind):
    condition = SMALL.with_settings({"model.kind": kind})
    architecture = condition.model.architecture
    weights = dict(initial_network(condition, 0).named_parameters())
    assert sum(weight.numel() for weight in weights.values()) == condition.parameters
    stacked = initial_checkpoint(condition, [0]).weights
    assert stacked[architecture.fourier_weight][0, :7].shape == (7, 32)
    assert set(architecture.fast_backends) <= {backend.name for backend in BACKENDS}


def test_a_new_architecture_needs_only_a_record_and_a_class(monkeypatch):
    record = architectures.Architecture(
        builder=f"{__name__}:Perceptron",
        parameters=lambda c: (c.tokens + c.classes) * c.features,
        products_per_example=lambda c: c.features * c.classes,
        activations_per_example=lambda c: 4 * c.features,
        fourier_weight="embedding.weight",
    )
    monkeypatch.setitem(architectures.BUILT_IN, "perceptron", record)
    monkeypatch.setattr(settings, "KINDS", tuple(architectures.BUILT_IN))
    condition = SMALL.with_settings({"model.kind": "perceptron"})
    assert [backend for backend in BACKENDS if backend.serves(condition, CPU)] == [EAGER]
    kernels = EAGER.build(condition, CPU)
    self_check.verify(condition, kernels, CPU)
    ensemble = Ensemble(condition, initial_checkpoint(condition, [0, 1]), kernels, CPU)
    assert "power" in evaluation.measure(ensemble)
    assert cost.flops_per_seed_step(condition) > 0


def test_the_ensemble_holds_whichever_slots_the_optimiser_names(monkeypatch):
    condition = SMALL.with_settings({"training.optimiser": "sgd", "training.momentum": 0.5})
    monkeypatch.setitem(settings._OPTIMISER_SLOTS, "sgd", ("first_moment",))
    kernels = EAGER.build(condition, CPU)
    self_check.verify(condition, kernels, CPU)
    arrays = self_check.uneven_ensemble(condition, [0, 1], kernels, CPU).checkpoint().arrays
    assert {name.partition("/")[0] for name in arrays} == {"weights", "first_moment", "grad_norm"}


@pytest.mark.parametrize("schedule", ["constant", "cosine", "linear", "mine.py:steps"])
def test_a_run_cannot_go_on_if_its_length_shapes_its_trajectory(schedule):
    shorter, longer = (
        SMALL.with_settings({"training.max_steps": n, "training.schedule": schedule})
        for n in (100, 200)
    )
    assert relatives.can_go_on(Entry(shorter, 2), longer) == (schedule == "constant")
    assert not relatives.can_go_on(Entry(shorter, 2, keep="weights"), longer)

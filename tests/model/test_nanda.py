"""The network of Nanda et al. against a plain one, and the choices of initialisation."""

import dataclasses
import math

import pandas as pd
import pytest
import torch
from helpers import tiny_condition
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from fss.data.training_record import TrainingRecord
from fss.report import setup_tables
from hpc.sweeps import sweep
from model import task
from model.backends import decoder
from model.backends.choice import Chooser
from model.reference import initial_network, tensors_of
from model.trainer import Trainer
from model.weights import stack, unstack
from observables.experiment.architectures import DECODER
from observables.store import condition_file
from observables.store.condition_file import Contents
from observables.support.errors import UserError
from observables.trajectory import Trajectories

CPU = torch.device("cpu")
STEPS = 16


@pytest.fixture(scope="module")
def preset():
    (entry,) = sweep.load("nanda").entries
    return entry.condition


@pytest.fixture(scope="module")
def small(preset):
    changes = {
        "model.width": 16,
        "model.feedforward": 24,
        "training.max_steps": STEPS,
        "training.log_every": 4,
        "training.precision": "fp64",
    }
    return dataclasses.replace(preset, p=11).with_settings(changes)


def plain_logits(weights, pairs):
    """Read "a b =" with four heads, one at a time. Only "=" asks, so nothing needs a mask."""
    embedding = weights["embedding.weight"]
    equals = torch.full((len(pairs), 1), len(embedding) - 1)
    x = embedding[torch.cat([pairs, equals], dim=1)] + weights["position"]
    heads = []
    for to_q, to_k, to_v in weights["layers.0.qkv.weight"].unflatten(0, (3, 4, -1)).unbind(1):
        scores = torch.einsum("bh,bph->bp", x[:, 2] @ to_q.T, x @ to_k.T) / math.sqrt(len(to_q))
        heads.append(torch.einsum("bp,bph->bh", scores.softmax(dim=1), x @ to_v.T))
    residual = x[:, 2] + torch.cat(heads, dim=1) @ weights["layers.0.out.weight"].T
    neurons = residual @ weights["layers.0.linear1.weight"].T + weights["layers.0.linear1.bias"]
    written = neurons.relu() @ weights["layers.0.linear2.weight"].T
    return (residual + written + weights["layers.0.linear2.bias"]) @ weights["decoder.weight"].T


def plain_loop(condition, seed):
    """Train one seed with their optimiser, and return its weights and its test loss."""
    weights = dict(initial_network(condition, seed).named_parameters())
    rows = torch.from_numpy(task.examples(condition)[task.split_order(condition, seed)]).long()
    train_size, _, test_size = condition.split_sizes
    train = rows[:train_size]
    test = rows[-test_size:]
    optimiser = torch.optim.AdamW(weights.values(), betas=(0.9, 0.98), weight_decay=1.0)
    for step in range(1, STEPS + 1):
        optimiser.param_groups[0]["lr"] = 1e-3 * min(1, step / 10)
        optimiser.zero_grad()
        functional.cross_entropy(plain_logits(weights, train[:, :2]), train[:, 2]).backward()
        optimiser.step()
    return weights, functional.cross_entropy(plain_logits(weights, test[:, :2]), test[:, 2]).item()


def finish(trajectories, checkpoint, kernels):
    trainer = Trainer(trajectories, checkpoint, kernels, CPU, keep="all")
    while not trainer.finished:
        trainer.advance()
    (final,) = trainer.take_kept()
    trainer.close()
    return final


def bits(arrays):
    return {name: array.tobytes() for name, array in arrays.items()}


def test_the_preset_is_their_network_with_their_first_weights(preset):
    network = initial_network(preset, 0)
    weights = tensors_of(network)
    shapes_and_stds = {
        "embedding.weight": ((114, 128), 128**-0.5),
        "position": ((3, 128), 128**-0.5),
        "layers.0.qkv.weight": ((384, 128), 128**-0.5),
        "layers.0.out.weight": ((128, 128), 128**-0.5),
        "layers.0.linear1.weight": ((512, 128), 128**-0.5),
        "layers.0.linear1.bias": ((512,), 0),
        "layers.0.linear2.weight": ((128, 512), 128**-0.5),
        "layers.0.linear2.bias": ((128,), 0),
        "decoder.weight": ((113, 128), 114**-0.5),
    }
    assert weights.keys() == shapes_and_stds.keys()
    for name, (shape, std) in shapes_and_stds.items():
        assert weights[name].shape == shape
        standard_error = (2 * math.prod(shape)) ** -0.5
        assert weights[name].square().mean().sqrt() == pytest.approx(std, rel=4 * standard_error)
    pairs = torch.from_numpy(task.examples(preset)[::97, :2]).long()
    torch.testing.assert_close(network(pairs), plain_logits(weights, pairs))


def test_it_matches_a_plain_loop_and_ends_the_same_after_an_interruption(small, tmp_path):
    kernels = Chooser(small, CPU, compile=False).choose().kernels
    unbroken = Trajectories.empty(small, 3)
    final = finish(unbroken, None, kernels)
    weights, test_loss = plain_loop(small, 2)
    stacked = {name: torch.from_numpy(array) for name, array in final.weights.items()}
    torch.testing.assert_close(unstack(stacked, 2, DECODER), weights, rtol=1e-9, atol=1e-9)
    assert unbroken.values["test_loss"][2, -1] == pytest.approx(test_loss)

    broken = Trajectories.empty(small, 3)
    trainer = Trainer(broken, None, kernels, CPU)
    while trainer.step < 6:
        trainer.advance(lambda: trainer.step == 6)
    condition_file.write(tmp_path / "x.h5", Contents(broken, [trainer.checkpoint()], []))
    trainer.close()
    stored = condition_file.read(tmp_path / "x.h5", small)
    resumed = finish(stored.trajectories, *stored.checkpoints, kernels)
    assert bits(stored.trajectories.values) == bits(unbroken.values)
    assert bits(resumed.arrays) == bits(final.arrays)


@pytest.mark.parametrize("inputs", [1, 3, 7])
@pytest.mark.parametrize(
    "changes",
    [
        {"model__operator_signs": False},
        {"model__biases": "feedforward"},
        {"model__operator_signs": False, "model__biases": "feedforward", "model__init": "normal"},
    ],
)
def test_the_backend_and_the_count_of_weights_hold_for_any_inputs(project, inputs, changes):
    (project.folder / "task.py").write_text(
        "from itertools import product\n"
        "def sums(size):\n"
        f"    rows = product(range({3 if inputs > 1 else 20}), repeat={inputs})\n"
        "    return [(*row, sum(row) % 3) for row in rows]\n"
    )
    path = project.sweep(
        operations=["task.py:sums"], model__kind="decoder", model__layers=3, **changes
    )
    condition = sweep.load(str(path)).entries[0].condition
    networks = [initial_network(condition, seed).double() for seed in (0, 1)]
    assert sum(weight.numel() for weight in networks[0].parameters()) == condition.parameters
    examples = torch.from_numpy(task.examples(condition)[:, :-1]).long()
    weights = stack([tensors_of(network) for network in networks], DECODER)
    logits, _ = decoder.forward(condition.model, weights, examples.expand(2, -1, -1))
    torch.testing.assert_close(logits, torch.stack([network(examples) for network in networks]))


def test_the_count_of_products_is_what_the_backend_does(preset):
    weights = stack([tensors_of(initial_network(preset, 0))], DECODER)
    with FlopCounterMode(display=False) as counter:
        decoder.forward(preset.model, weights, torch.zeros(1, 100, 2, dtype=torch.long))
    per_example = DECODER.products_per_example(preset.dimensions)
    per_pass = DECODER.products_per_pass(preset.dimensions)
    assert counter.get_total_flops() == pytest.approx(2 * (100 * per_example + per_pass), rel=0.01)


def test_the_mean_field_standard_deviations():
    condition = tiny_condition(
        97, model__kind="quadratic", model__width=500, model__init="mean-field"
    )
    network = initial_network(condition, 0).requires_grad_(False)
    assert network.first.weight.std() == pytest.approx(194**-0.5, rel=0.02)
    assert network.second.weight.std() == pytest.approx(194**-0.5, rel=0.02)
    assert network.decoder.weight.std() == pytest.approx(1 / 500, rel=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__init": "normal"}, 'takes init = "default", and not "normal"'),
        ({"model__kind": "decoder", "model__init": "mean-field"}, '"default" or "normal"'),
        ({"model__kind": "quadratic", "model__init": "normal"}, '"default" or "mean-field"'),
        ({"model__kind": "net.py:Net", "model__init": "normal"}, "takes init"),
        ({"model__biases": "feedforward"}, "cannot take biases"),
        ({"model__kind": "mlp", "model__biases": "feedforward"}, "cannot take biases"),
        ({"model__kind": "net.py:Net", "model__biases": "feedforward"}, "cannot take biases"),
        ({"variants__a__model__kind": "mlp", "variants__a__model__init": "normal"}, "takes init"),
        ({"variants__a__model__init": "mean-field"}, "takes init"),
        ({"variants__a__model__kind": "decoder", "model__init": "gauss"}, "gauss"),
        (
            {"model__kind": "decoder", "model__init": "normal", "model__position_std": 1},
            "takes no position_std",
        ),
    ],
)
def test_what_a_network_cannot_do_is_refused(project, changes, message):
    with pytest.raises(UserError, match=message):
        sweep.load(str(project.sweep(**changes)))


def test_a_variant_of_another_kind_inherits_only_what_suits_it(project):
    def models(**changes):
        variants = {kind: {"model": {"kind": kind}} for kind in ("quadratic", "mlp", "transformer")}
        path = project.sweep(model__kind="decoder", variants=variants, **changes)
        return [entry.condition.model for entry in sweep.load(str(path)).entries]

    theirs = models(model__init="normal", model__biases="feedforward", model__operator_signs=False)
    assert theirs == models()


def test_a_variant_with_normal_weights_does_not_inherit_the_spread_of_positions(project):
    path = project.sweep(
        model__kind="decoder", model__position_std=1, variants__a__model__init="normal"
    )
    assert "position_std" not in sweep.load(str(path)).entries[0].condition.model.changed


@pytest.mark.parametrize(
    ("settings", "path", "is_listed"),
    [
        ({}, "observables.tolerance", False),
        ({"observables.tolerance": 0.2}, "observables.tolerance", True),
        ({}, "model.init", False),
        ({"model.kind": "decoder"}, "model.position_std", True),
        ({"model.kind": "decoder", "model.init": "normal"}, "model.position_std", False),
    ],
)
def test_the_report_lists_only_settings_that_are_read(settings, path, is_listed):
    seeds = pd.DataFrame({"p": [7], "fraction": [0.5], "seed": [0], "htc": [0.0]})
    record = TrainingRecord("mine", "", "add", 1.0, "", seeds, "htc", False, settings, True)
    assert (path in [row[0] for row in setup_tables.settings([record]).rows]) == is_listed

"""The batched network against `nn.TransformerEncoderLayer` and `torch.optim.AdamW`."""

import dataclasses

import numpy as np
import pytest
import torch
from helpers import tiny_condition

from model import evaluation, logged_sets, task
from model.backends import torch_kernels, transformer
from model.backends.torch_kernels import TorchBlocks, token_table
from model.device import download
from model.ensemble import Ensemble, initial_checkpoint
from model.reference import initial_network, make_optimiser, reference_loss, reference_step
from model.weights import stack
from observables.experiment.condition import Condition

CPU = torch.device("cpu")
SEEDS = [4, 0, 9]
ARCHITECTURES = [
    {"model__layers": layers, "model__activation": activation, "model__final_norm": norm}
    for layers in (1, 2)
    for activation in ("gelu", "relu")
    for norm in (True, False)
]
OTHERS = [
    {"model__layers": 3, "model__heads": 1, "model__identical_layers": True},
    {"model__heads": 4, "model__init_scale": 2.0, "model__position_std": 1.0},
    {"training__betas": [0.8, 0.98], "training__eps": 1e-4, "training__decay": "matrices"},
    {"training__warmup_steps": 10, "training__clip_norm": 0.1},
    {"training__loss": "mse", "training__sampling": "epochs"},
    {"data__split": "per-seed"},
    {"data__split": "per-seed", "training__sampling": "full", "training__loss": "mean_mse"},
    {"training__optimiser": "adam", "training__decay": "matrices", "training__clip_norm": 0.1},
    {"training__optimiser": "sgd", "training__momentum": 0.9, "training__warmup_steps": 5},
]


def ensemble_of(condition, dtype=torch.float32, **changes):
    built = dataclasses.replace(torch_kernels.eager_in_type(condition, dtype, CPU), **changes)
    checkpoint = initial_checkpoint(condition, SEEDS)
    if dtype == torch.float64:
        checkpoint.arrays = {k: v.astype(float) for k, v in checkpoint.arrays.items()}
    return Ensemble(condition, checkpoint, built, CPU)


@pytest.mark.parametrize("changes", ARCHITECTURES + OTHERS, ids=str)
def test_logits_gradients_and_twenty_steps_match_the_reference(changes):
    condition = tiny_condition(**changes)
    model = condition.model
    training = condition.training
    ensemble = ensemble_of(condition, torch.float64)
    references = [initial_network(condition, seed).double() for seed in SEEDS]
    rows = [task.split_order(condition, s)[task.batch_indices(condition, s, 0, 20)] for s in SEEDS]
    batches = ensemble.examples[np.array(rows)]

    weights = ensemble.weights
    first = batches[:, 0]
    blocks = TorchBlocks(
        model, training, torch.float64, weights, token_table(weights, torch.float64)
    )
    pooled = blocks.pool(transformer.encode(blocks, model, first))
    expected = [network(batch[:, :2]) for network, batch in zip(references, first, strict=True)]
    torch.testing.assert_close(blocks.decode(pooled), torch.stack(expected))

    for logits, batch in zip(expected, first, strict=True):
        reference_loss(logits, batch[:, 2], condition).backward()
    grads = stack([{k: v.grad for k, v in n.named_parameters()} for n in references])
    torch.testing.assert_close(
        torch_kernels.gradients(model, training, torch.float64, weights, first), grads
    )

    for network, seed_batches in zip(references, batches, strict=True):
        optimiser = make_optimiser(network, condition)
        for step, batch in enumerate(seed_batches, start=1):
            reference_step(network, optimiser, batch, step, condition)
    assert len(list(ensemble.steps(20))) == 20
    trained = stack([network.state_dict() for network in references])
    # The rates reach the kernel in float32.
    torch.testing.assert_close(ensemble.weights, trained, rtol=1e-5, atol=1e-5)


def test_the_papers_network_has_the_stated_size_and_separately_drawn_layers():
    condition = Condition("add", 113, 0.4)
    network = initial_network(condition, 0)
    assert sum(weight.numel() for weight in network.parameters()) == condition.parameters == 426_097
    assert not torch.equal(network.layers[0].linear1.weight, network.layers[1].linear1.weight)
    assert network.position.std().item() == pytest.approx(0.02, rel=0.15)


@pytest.mark.parametrize("split", ["shared", "per-seed"])
@pytest.mark.parametrize("probe", ["held-out", "fixed"])
@pytest.mark.parametrize("most", [0, 20])
@pytest.mark.parametrize("noise", [0, 0.25])
def test_a_log_scores_a_seeds_own_examples_up_to_accuracy_max(split, probe, most, noise):
    condition = tiny_condition(
        p=29,
        data__split=split,
        data__probe=probe,
        data__probe_max=100,
        data__label_noise=noise,
        observables__accuracy_max=most,
    )
    ensemble = ensemble_of(condition, chunk_numbers=3000)
    measured = evaluation.measure(ensemble)
    network = initial_network(condition, SEEDS[1]).requires_grad_(False)
    order = task.split_order(condition, SEEDS[1])
    sets = logged_sets.logged_sets(condition, SEEDS[1])
    held_out = 841 - 504 - 100 * (probe == "held-out")
    assert [len(set(rows)) for rows in sets] == [most or 504, 100, most or held_out]
    assert set(sets.train) <= set(order[:504])
    assert set(sets.test) <= set(order[504:])
    for name in ("train", "test"):
        rows = ensemble.examples[getattr(sets, name)]
        loss = torch.nn.functional.cross_entropy(network(rows[:, :2]), rows[:, 2])
        assert measured[f"{name}_loss"][1] == pytest.approx(loss.item(), rel=1e-5)
    covariance = network.represent(ensemble.examples[sets.probe, :2]).T.cov()
    assert torch.allclose(measured["covariance"][1].float(), covariance, atol=1e-5)
    if most and (split, probe) != ("per-seed", "held-out"):
        assert len(ensemble.log_pass.rows) < len(ensemble.examples) / 2


def test_a_fixed_probe_depends_on_neither_the_fraction_nor_the_start():
    ours = {"data__probe": "fixed", "data__probe_max": 100, "data__split": "per-seed"}
    conditions = [
        tiny_condition(17, 0.2, **ours),
        tiny_condition(17, 0.7, **ours),
        tiny_condition(17, 0.2, start__fraction=0.8, start__steps=5, **ours),
    ]
    probes = [task.examples(x)[logged_sets.whole_sets(x, 3).probe].tolist() for x in conditions]
    assert probes[0] == probes[1] == probes[2]


@pytest.mark.parametrize(("operation", "split"), [("add", "shared"), ("mul", "per-seed")])
@pytest.mark.parametrize("chunk_numbers", [300, 2**18])
def test_a_log_matches_a_direct_calculation(operation, split, chunk_numbers):
    condition = tiny_condition(p=17, operation=operation, data__split=split)
    ensemble = ensemble_of(condition, chunk_numbers=chunk_numbers)
    log = evaluation.finish(condition, download(evaluation.measure(ensemble))())
    network = initial_network(condition, SEEDS[1]).double().requires_grad_(False)
    examples = ensemble.examples[task.split_order(condition, SEEDS[1])]
    train, probe, test = examples.split(list(condition.split_sizes))

    expected = {
        "weight_norm": torch.cat([weight.flatten() for weight in network.parameters()]).norm()
    }
    for name, rows in (("train", train), ("test", test)):
        logits = network(rows[:, :2])
        expected[f"{name}_loss"] = torch.nn.functional.cross_entropy(logits, rows[:, 2])
        expected[f"{name}_accuracy"] = (logits.argmax(1) == rows[:, 2]).double().mean()
    pooled = network.represent(probe[:, :2])
    masses = torch.linalg.svdvals(pooled - pooled.mean(0)) ** 2
    expected["spectrum"] = masses / masses.sum()
    expected["htc"] = (masses[:5].sum() / masses[5:].sum()).log()
    tokens = [pow(3, k, 17) for k in range(16)] if operation == "mul" else list(range(17))
    n = len(tokens)
    embedding = network.embedding.weight[tokens].numpy()
    power = np.zeros(n // 2 + 1)
    for k in range(1, n):
        wave = np.exp(2j * np.pi * k * np.arange(n) / n)
        power[min(k, n - k)] += (np.abs(wave @ embedding) ** 2).sum()
    expected["fourier"] = np.sort(power)[-5:].sum() / power.sum()
    for name, value in expected.items():
        np.testing.assert_allclose(log[name][1], value, rtol=1e-4, atol=1e-7, err_msg=name)


def test_the_gradient_norm_is_the_last_batchs():
    condition = tiny_condition()
    ensemble = ensemble_of(condition)
    network = initial_network(condition, SEEDS[0])
    batch = ensemble.examples[task.batch_indices(condition, SEEDS[0], 0, 1)[0]]
    reference_loss(network(batch[:, :2]), batch[:, 2], condition).backward()
    next(ensemble.steps(1))
    expected = torch.cat([weight.grad.flatten() for weight in network.parameters()]).norm()
    torch.testing.assert_close(ensemble.grad_norm[0], expected)


def test_bf16_keeps_state_loss_and_covariance_in_full_precision():
    ensemble = ensemble_of(tiny_condition(), torch.bfloat16)
    next(ensemble.steps(1))
    assert {array.dtype for array in ensemble.checkpoint().arrays.values()} == {np.dtype("float32")}
    table = ensemble.kernels.prepare(ensemble.weights)
    loss, _, pooled = ensemble.kernels.evaluate(ensemble.weights, table, ensemble.examples)
    assert loss.dtype == pooled.dtype == torch.float32
    assert evaluation.measure(ensemble)["covariance"].dtype == torch.float64

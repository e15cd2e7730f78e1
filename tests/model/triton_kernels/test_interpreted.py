"""The Triton kernels in Triton's interpreter, against stock PyTorch."""

import json

import numpy as np
import pytest
import torch
from cluster import wait_for
from helpers import Project, assert_same_results, tiny_condition

from model import evaluation, task
from model.backends import EAGER, TRITON, self_check
from model.backends.self_check import uneven_ensemble, uneven_network
from model.backends.triton import kernels
from model.reference import make_optimiser, reference_loss, reference_step
from model.weights import stack, unstack
from observables.column_names import SCALARS
from observables.store import condition_file

CPU = torch.device("cpu")
SEEDS = [4, 0]
LIMITS = {"fp32": 1e-4, "tf32": 4e-3, "bf16": 0.03}

PAPER = {"width": 128, "layers": 2, "heads": 4, "feedforward": 512}
SMALL = {"width": 32, "layers": 1, "heads": 4, "feedforward": 128}
ODD = {"width": 42, "layers": 2, "heads": 2, "feedforward": 75}


def condition_of(sizes, p=7, **changes):
    return tiny_condition(p, **{f"model__{name}": size for name, size in sizes.items()} | changes)


def ensemble_of(condition, precision, seeds=SEEDS, architecture=80):
    built = kernels.build(condition, precision, CPU, architecture)
    return uneven_ensemble(condition, seeds, built, CPU)


def error(ours, true):
    return float((ours - true).norm() / true.norm())


@pytest.mark.parametrize(
    ("sizes", "precision", "architecture", "changes"),
    [
        (PAPER, "tf32", 80, {}),
        (PAPER, "bf16", 90, {"model__final_norm": False}),
        (SMALL, "tf32", 80, {"p": 37, "model__final_norm": False, "training__batch_size": 67}),
        (SMALL, "bf16", 80, {"training__loss": "mse", "training__clip_norm": 0.1}),
        (ODD, "fp32", 80, {"p": 67, "training__batch_size": 75, "model__activation": "relu"}),
        (ODD, "tf32", 90, {"training__batch_size": 2, "training__loss": "mse"}),
    ],
    ids=str,
)
def test_every_gradient_and_each_pairs_scores(sizes, precision, architecture, changes):
    condition = condition_of(sizes, **changes)
    limit = LIMITS[precision]
    training = condition.training
    network = uneven_network(condition, SEEDS[1]).double()
    ensemble = ensemble_of(condition, precision, architecture=architecture)

    rows = ensemble.examples[:45].clone()
    logits = network(rows[:, :2]).detach()
    best = logits.topk(2)
    rows[::2, 2] = best.indices[::2, 0]  # Or hardly any pair would be correct.
    weights = ensemble.weights
    scores = ensemble.kernels.evaluate(weights, ensemble.kernels.prepare(weights), rows)
    pairs = zip(logits.split(1), rows[:, 2].split(1), strict=True)
    assert (
        error(scores.losses[1], torch.stack([reference_loss(*x, condition) for x in pairs])) < limit
    )
    assert error(scores.pooled[1], network.represent(rows[:, :2]).detach()) < limit
    clear = best.values[:, 0] - best.values[:, 1] > limit
    assert clear.sum() > len(rows) / 2
    assert torch.equal(scores.correct[1][clear] == 1, (best.indices[:, 0] == rows[:, 2])[clear])

    batch = ensemble.examples[task.batch_indices(condition, SEEDS[1], 0, 1)[0]]
    reference_loss(network(batch[:, :2]), batch[:, 2], condition).backward()
    norm = torch.nn.utils.clip_grad_norm_(network.parameters(), training.clip_norm or torch.inf)
    next(ensemble.steps(1))
    assert error(ensemble.grad_norm[1], norm) < limit
    moments = unstack(ensemble.optimiser_state["first_moment"], 1)
    for name, weight in network.named_parameters():
        parts = 3 if name.endswith("in_proj_weight") else 1
        ours = moments[name] / (1 - training.betas[0])
        for part, true in zip(ours.chunk(parts), weight.grad.chunk(parts), strict=True):
            assert error(part, true) < limit, name


@pytest.mark.parametrize(
    ("precision", "final_norm", "beta2"),
    [
        ("tf32", True, 0.999),
        pytest.param("bf16", True, 0.98, marks=pytest.mark.evidence),
        pytest.param("bf16", False, 0.999, marks=pytest.mark.evidence),
        pytest.param("tf32", False, 0.98, marks=pytest.mark.evidence),
    ],
)
def test_twenty_steps_and_their_log_in_each_sensitivity_variant(precision, final_norm, beta2):
    variant = {"model__final_norm": final_norm, "training__betas": [0.9, beta2]}
    condition = condition_of(SMALL | {"heads": 2, "feedforward": 32}, **variant)
    ensemble = ensemble_of(condition, precision)
    network = uneven_network(condition, SEEDS[1])
    start = stack([network.state_dict()])
    start = {name: weight.clone() for name, weight in start.items()}
    optimiser = make_optimiser(network, condition)
    for step, rows in enumerate(task.batch_indices(condition, SEEDS[1], 0, 20), start=1):
        reference_step(network, optimiser, ensemble.examples[rows], step, condition)
    assert len(list(ensemble.steps(20))) == 20
    limit = 4 * LIMITS[precision]
    for name, true in stack([network.state_dict()]).items():
        # The key's bias has no gradient, so Adam moves it by the sign of rounding errors.
        if not name.endswith("in_proj_bias"):
            assert error(ensemble.weights[name][1:] - start[name], true - start[name]) < limit, name
    log = evaluation.measure(ensemble)
    train, probe, test = ensemble.examples.split(list(condition.split_sizes))
    with torch.no_grad():
        assert error(log["covariance"][1], network.represent(probe[:, :2]).T.cov()) < limit
        for name, rows in (("train_loss", train), ("test_loss", test)):
            true = reference_loss(network(rows[:, :2]), rows[:, 2], condition)
            assert error(log[name][1], true) < limit


def test_a_seed_does_not_depend_on_its_neighbours_even_one_that_diverges():
    condition = tiny_condition()
    together = ensemble_of(condition, "tf32", [4, 0, 9])
    alone = ensemble_of(condition, "tf32", [9])
    together.weights["position"][1] = np.inf
    for ensemble in (together, alone):
        assert len(list(ensemble.steps(2))) == 2
    ours = evaluation.measure(together)
    theirs = evaluation.measure(alone)
    assert ours["train_loss"][1].isnan()
    for name, values in ours.items():
        assert torch.equal(values[2], theirs[name][0]), name


@pytest.mark.parametrize("sampling", ["full", "replacement"])
def test_with_a_split_for_each_seed_they_match_torchs_kernels(sampling):
    condition = tiny_condition(data__split="per-seed", training__sampling=sampling)
    ours = ensemble_of(condition, "fp32")
    theirs = uneven_ensemble(condition, SEEDS, EAGER.build(condition, CPU), CPU)
    for ensemble in (ours, theirs):
        assert len(list(ensemble.steps(2))) == 2
    log = evaluation.measure(ours)
    true = evaluation.measure(theirs)
    for name in ("train_loss", "test_loss", "covariance"):
        assert error(log[name], true[name]) < LIMITS["fp32"], name


def test_tokens_classes_and_examples_are_separate_sizes_and_a_tie_is_not_correct():
    ensemble = ensemble_of(tiny_condition(p=11), "fp32")
    weights = ensemble.weights
    rows = ensemble.examples[:30].clone()
    weights["decoder.weight"] = torch.zeros(2, 8, 3)
    weights["decoder.bias"] = torch.tensor([[0, 1, 1.0]] * 2)
    weights["decoder.bias"][1, 2] = 2
    rows[:, 2] = rows[:, 2] % 3
    scores = ensemble.kernels.evaluate(weights, ensemble.kernels.prepare(weights), rows)
    torch.testing.assert_close(
        scores.losses, -weights["decoder.bias"].log_softmax(1)[:, rows[:, 2]]
    )
    assert not scores.correct[0].any()
    assert torch.equal(scores.correct[1] == 1, rows[:, 2] == 2)


@pytest.mark.parametrize(
    "changes", [{"training__precision": "bf16"}, {"training__decay": "matrices"}]
)
def test_they_pass_the_self_check(changes):
    condition = self_check.stand_in(tiny_condition(**changes))
    comparisons = list(self_check.errors(condition, TRITON.build(condition, CPU), CPU))
    assert len(comparisons) > 50
    assert all(error < limit / 5 for _, error, limit in comparisons)


def test_a_sweep_trains_on_them_resumes_to_the_same_bits_and_is_reported(project, tmp_path):
    changes = {"seeds": 2, "training__max_steps": 6, "training__log_every": 3}
    project.run("hpc.submit", project.sweep(**changes), "--local")
    (attempt,) = condition_file.read_provenance(project.files()[0])
    assert (attempt["kernels"], attempt["precision"], attempt["warnings"]) == ("triton", "fp32", [])
    project.run("fss.report")
    assert json.loads((project.root / "report" / "verdict.json").read_text())["grids"][0][
        "complete"
    ]
    assert "triton" in (project.root / "report" / "appendix.md").read_text()

    torchs = Project(tmp_path / "torch", {"TRITON_INTERPRET": "0"})
    torchs.train(torchs.sweep(**changes))
    ours, theirs = (condition_file.read_trajectories(p.files()[0]) for p in (project, torchs))
    for name in SCALARS:
        np.testing.assert_allclose(ours.values[name], theirs.values[name], rtol=1e-4, err_msg=name)

    broken = Project(tmp_path / "broken")
    flags = ("--local", "--checkpoint-seconds", 0)
    process = broken.start("hpc.submit", broken.sweep(**changes), *flags)
    wait_for(broken.files, 200)
    process.kill()
    broken.close()
    broken.run("hpc.resume")
    assert len(condition_file.read_provenance(broken.files()[0])) == 2
    assert_same_results(broken.files(), project.files())

"""The C++ kernels against stock PyTorch in float64, and as users meet them.

Vectors of every width, and bf16, compile for every processor, so nothing here depends on this one.
"""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import DATA, SAVING_RARELY, Project, assert_same_results, tiny_condition
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from hpc.jobs import code
from hpc.sweeps import sweep
from model import evaluation, task
from model.backends import EAGER, cpp, self_check
from model.backends.choice import Chooser
from model.backends.cpp import calls, library
from model.backends.self_check import uneven_ensemble, uneven_network
from model.reference import make_optimiser, reference_loss
from model.weights import stack
from observables.store import condition_file

CPU = torch.device("cpu")
SEEDS = [4, 0, 9]


def sizes(width, heads, feedforward):
    return {"model__width": width, "model__heads": heads, "model__feedforward": feedforward}


NARROW = sizes(32, 4, 64)
PAPER = sizes(128, 4, 512)
RAGGED = sizes(42, 2, 37)
"""No size is a whole number of vectors, and a head begins in the middle of one."""

in_each_precision = pytest.mark.parametrize("precision", ["fp32", "bf16"])


def kernels_for(condition, lanes=None):
    target = library.native_target(condition.training.precision == "bf16")
    target = target._replace(lanes=lanes or target.lanes)
    return cpp.kernels_of(condition, library.compiled(condition.model, target))


def ensemble_of(condition, seeds=SEEDS, lanes=None):
    return uneven_ensemble(condition, seeds, kernels_for(condition, lanes), CPU)


def test_a_users_task_with_more_tokens_than_classes(project):
    shutil.copy(DATA / "own" / "model.py", project.folder)
    path = project.sweep(operations=["model.py:halves"], primes=[37], **NARROW)
    condition = sweep.load(str(path)).entries[0].condition
    self_check.verify(condition, cpp.build(condition, CPU), CPU)


def error(actual, true):
    return float((actual - true).norm() / true.norm().clamp(min=1e-30))


@pytest.mark.parametrize(
    ("shape", "lanes", "precision"),
    [
        *((RAGGED, lanes, precision) for lanes in (4, 8, 16) for precision in ("fp32", "bf16")),
        *((PAPER, None, precision) for precision in ("fp32", "bf16")),
        (NARROW, 4, "fp32"),  # A head fills several vectors.
        (NARROW, 8, "fp32"),
        (sizes(6, 3, 1), 16, "fp32"),  # A vector holds several heads, and padding.
    ],
    ids=str,
)
@settings(max_examples=12)
@given(
    p=st.sampled_from([3, 17, 31, 37, 113, 397]),
    batch_size=st.integers(20, 100),
    layers=st.integers(1, 3),
    activation=st.sampled_from(["gelu", "relu"]),
    final_norm=st.booleans(),
    loss=st.sampled_from(["cross_entropy", "mse", "mean_mse"]),
)
@example(113, 512, 2, "gelu", True, "cross_entropy")
@example(1259, 2, 1, "gelu", False, "cross_entropy")
def test_every_gradient_and_score_matches_the_reference(
    shape, lanes, precision, p, batch_size, layers, activation, final_norm, loss
):
    # With only five training pairs, one ReLU that rounds across zero is an eighth of the gradient.
    assume(p > 3 or activation == "gelu")
    condition = tiny_condition(
        p,
        model__layers=layers,
        model__activation=activation,
        model__final_norm=final_norm,
        training__batch_size=batch_size,
        training__loss=loss,
        training__precision=precision,
        **shape,
    )
    ensemble = ensemble_of(condition, lanes=lanes)
    network = uneven_network(condition, SEEDS[1]).double()
    batch = ensemble.examples[task.batch_indices(condition, SEEDS[1], 0, 1)[0]]
    assert_scores_match(ensemble, network, batch.clone())

    def gradients_of(reference):
        reference_loss(reference(batch[:, :2]), batch[:, 2], condition).backward()
        return stack([{name: weight.grad for name, weight in reference.named_parameters()}])

    expected = gradients_of(network)
    in_fp32 = gradients_of(uneven_network(condition, SEEDS[1]))
    handed_out = calls.gradients(
        *ensemble.kernels.prepare.args, ensemble.weights, batch.repeat(3, 1, 1)
    )
    tolerance = 1e-5
    if precision == "bf16":  # Rounding can carry a ReLU's input across zero, where its slope jumps.
        tolerance = 0.02 if activation == "gelu" else 0.15
    for name, true in expected.items():
        parts = 3 if name.endswith("in_proj_weight") else 1  # The value's could hide the others.
        pairs = zip(handed_out[name][1].chunk(parts, -1), true[0].chunk(parts, -1), strict=True)
        # A gradient of one number can cancel to almost nothing, and then torch's fp32 errs too.
        allowed = max(tolerance, 10 * error(in_fp32[name], true))
        assert all(error(*pair) < allowed for pair in pairs), name

    next(ensemble.steps(1))
    beta1, _ = condition.training.betas
    for name, moment in ensemble.optimiser_state["first_moment"].items():
        torch.testing.assert_close(moment[1], handed_out[name][1] * (1 - beta1), rtol=1e-6, atol=0)
    norm = torch.nn.utils.get_total_norm(expected.values())
    assert error(ensemble.grad_norm[1], norm) < tolerance


@torch.no_grad()
def assert_scores_match(ensemble, network, rows):
    condition = ensemble.condition
    weights = ensemble.weights
    logits = network(rows[:, :2])
    best = logits.topk(2)
    rows[::2, 2] = best.indices[::2, 0]  # Or hardly any pair would be correct.
    pairs = zip(logits.split(1), rows[:, 2].split(1), strict=True)
    expected = torch.stack([reference_loss(*pair, condition) for pair in pairs])

    losses, correct, pooled = ensemble.kernels.evaluate(
        weights, ensemble.kernels.prepare(weights), rows
    )
    limit = 0.04 if condition.training.precision == "bf16" else 2e-5
    torch.testing.assert_close(losses[1].double(), expected, rtol=limit, atol=limit / 10)
    torch.testing.assert_close(
        pooled[1].double(), network.represent(rows[:, :2]), rtol=0, atol=limit
    )
    clear = best.values[:, 0] - best.values[:, 1] > limit
    assert torch.equal(correct[1][clear], (best.indices[:, 0] == rows[:, 2])[clear])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"training__betas": [0.8, 0.98], "training__eps": 1e-4, "training__decay": "matrices"},
        {"training__warmup_steps": 10, "training__clip_norm": 0.1},
    ],
    ids=str,
)
def test_given_the_same_gradients_the_update_is_torchs_adamw_in_fp32(changes):
    condition = tiny_condition(p=17, **NARROW, **changes)
    ensemble = ensemble_of(condition)
    network = uneven_network(condition, SEEDS[2]).double()
    optimiser = make_optimiser(network, condition)
    training = condition.training
    beta1 = training.betas[0]
    before = ensemble.checkpoint().arrays
    for _ in ensemble.steps(15):
        after = ensemble.checkpoint().arrays
        for name, weight in network.named_parameters():
            new, old = (
                torch.tensor(a[f"first_moment/{name}"][2]).double() for a in (after, before)
            )
            grad = (new - beta1 * old) / (1 - beta1)
            weight.grad = (
                grad if name in ("position", "embedding.weight") else grad.t().contiguous()
            )
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in network.parameters()])
        assert norm == pytest.approx(training.clip_norm or ensemble.grad_norm[2].item(), rel=1e-4)
        for group in optimiser.param_groups:
            warmth = min(1, ensemble.step / max(1, training.warmup_steps))
            group["lr"] = training.learning_rate * warmth
        optimiser.step()
        before = after
    actual = {name: weight[2:].double() for name, weight in ensemble.weights.items()}
    torch.testing.assert_close(actual, stack([network.state_dict()]), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_the_other_optimisers_follow_the_eager_kernels(optimiser):
    condition = tiny_condition(p=17, training__optimiser=optimiser, **NARROW)
    chosen = Chooser(condition, CPU).choose().kernels
    assert chosen.backend == "cpp"
    ours = uneven_ensemble(condition, SEEDS, chosen, CPU)
    eager = uneven_ensemble(condition, SEEDS, EAGER.build(condition, CPU), CPU)
    for ensemble in (ours, eager):
        assert len(list(ensemble.steps(10))) == 10
    torch.testing.assert_close(ours.weights, eager.weights, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("spread", [0, 1, 30, 3000])
def test_the_loss_is_exact_to_fp32_and_a_tie_is_not_correct(spread):
    """With no decoder weights the logits are its bias, which is never rounded."""
    ensemble = ensemble_of(tiny_condition(p=37, **NARROW))
    weights = ensemble.weights
    rows = ensemble.examples
    weights["decoder.weight"].zero_()
    logits = weights["decoder.bias"].mul_(spread).sub_(spread)[0].double()
    losses, correct, _ = ensemble.kernels.evaluate(weights, ensemble.kernels.prepare(weights), rows)
    expected = -logits.log_softmax(0)[rows[:, 2]]
    torch.testing.assert_close(losses[0].double(), expected, rtol=3e-7, atol=3e-7)
    assert torch.equal(correct[0], (rows[:, 2] == logits.argmax()) & (spread > 0))


@pytest.mark.parametrize(
    ("precision", "lanes", "rounding", "gap"), [("fp32", None, 0, 5e-7), ("bf16", 16, 2**-8, 3e-4)]
)
def test_the_gelu_keeps_its_stated_distance_from_the_exact_one(precision, lanes, rounding, gap):
    """Each seed's hidden units take 32 chosen inputs, and hand their values to the output."""
    condition = tiny_condition(p=17, model__final_norm=False, **sizes(32, 4, 32))
    condition = condition.with_settings({"training.precision": precision})
    ensemble = ensemble_of(condition, range(20), lanes)
    weights = ensemble.weights
    layer = "layers.0."
    x = torch.cat([torch.linspace(-5, 5, 636), torch.tensor([-1e4, -30, 30, 1e4])]).view(20, 32)
    for weight in weights.values():
        weight.zero_()
    weights[layer + "linear1.bias"].copy_(x)
    weights[layer + "linear2.weight"].copy_(torch.eye(32))
    x = x.double().requires_grad_()
    exact = torch.nn.functional.gelu(x)

    _, _, pooled = ensemble.kernels.evaluate(
        weights, ensemble.kernels.prepare(weights), ensemble.examples[:1]
    )
    assert ((pooled[:, 0] - exact).abs() < gap * x.abs() + rounding * exact.abs()).all()

    # Every pair is sure of class 0 and wrong, so all units get the same error.
    weights["decoder.weight"][..., 0] = 1
    weights["decoder.bias"][:, 0] = 1e9
    ensemble.examples[:, 2] = 1
    next(ensemble.steps(1))
    arrays = ensemble.checkpoint().arrays
    inner, outer = (arrays[f"first_moment/{layer}linear{n}.bias"] for n in (1, 2))
    (slope,) = torch.autograd.grad(exact.sum(), x)
    np.testing.assert_allclose(inner / outer, slope, rtol=2 * rounding, atol=2 * gap)


@in_each_precision
@pytest.mark.parametrize("optimiser", ["adamw", "adam"])
def test_a_lone_seed_is_carried_once_and_is_the_same_beside_one_that_diverges(precision, optimiser):
    changes = {"training__precision": precision, "training__optimiser": optimiser}
    condition = tiny_condition(p=37, model__layers=2, **RAGGED, **changes)
    together = ensemble_of(condition)
    alone = ensemble_of(condition, SEEDS[2:])
    assert len(alone.weights["position"]) == 1
    together.weights["position"][1] = np.inf
    for ensemble in (together, alone):
        assert len(list(ensemble.steps(30))) == 30
    expected = evaluation.measure(alone)
    actual = evaluation.measure(together)
    assert actual["train_loss"][1].isnan()
    for name, values in actual.items():
        np.testing.assert_array_equal(values[2], expected[name][0], err_msg=name)


@pytest.mark.parametrize(
    ("changes", "backend", "precision"),
    [
        ({}, "cpp", "fp32"),
        ({"training__precision": "bf16"}, "cpp", "bf16"),
        ({"training__precision": "fp64"}, "eager", "fp64"),
        ({"model__dropout": 0.1}, "plain", "fp32"),
    ],
)
def test_these_kernels_come_first_where_they_serve(changes, backend, precision):
    kernels = Chooser(tiny_condition(**RAGGED, **changes), CPU).choose().kernels
    assert (kernels.backend, kernels.precision) == (backend, precision)


def test_the_frozen_code_that_queued_jobs_run_can_build_them(tmp_path):
    code.write_snapshot(tmp_path)
    script = (
        "from model.backends import cpp; from observables.experiment.condition import Condition;"
        "cpp.build(Condition('add', 7, 0.5), None); print(cpp.__file__)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=code.snapshot_path(tmp_path), text=True
    )
    assert printed.startswith(str(tmp_path))


def kernels_in(project):
    attempts = condition_file.read_provenance(project.files()[0])
    return [attempt["kernels"] for attempt in attempts]


def test_a_condition_that_began_on_torchs_compiler_resumes_on_them(project):
    project.train(project.sweep(seeds=2))
    (path,) = project.files()
    contents = condition_file.read(path, condition_file.read_condition(path))
    contents.provenance[-1]["kernels"] = "compiled"
    condition_file.write(path, contents)
    assert "warning" not in project.train(project.sweep(seeds=3), "--compile")
    assert kernels_in(project) == ["compiled", "cpp"]


def test_the_papers_model_survives_a_kill_bit_for_bit_and_is_reported(project, gate, tmp_path):
    """With default settings, and on several cores if there are any."""
    whole = Project(tmp_path / "whole", {"LOKY_MAX_CPU_COUNT": "1"})
    paper = 'name = "paper"\nprimes = [23]\nfractions = [0.5]\nseeds = 3\ntraining.max_steps = 75'
    for user in (project, whole):
        (user.folder / "paper.toml").write_text(paper)
    whole.run("hpc.submit", "paper.toml", "--local")

    gate.close(after=30)
    process = project.start("hpc.submit", "paper.toml", "--local", "--checkpoint-seconds", 0)
    gate.wait()
    process.kill()
    process.wait()
    gate.open()
    assert 0 < project.saved_step() < 75
    project.run("hpc.resume", *SAVING_RARELY)
    assert_same_results(project.files(), whole.files())
    assert kernels_in(project) == ["cpp", "cpp"]
    project.run("fss.report")
    assert (project.root / "report" / "verdict.json").exists()


@in_each_precision
def test_a_small_transformer_groks(project, precision):
    changes = sizes(32, 4, 128) | {
        "primes": [23],
        "fractions": [0.5],
        "training__batch_size": 128,
        "training__betas": [0.9, 0.98],
        "training__max_steps": 2000,
        "training__precision": precision,
    }
    project.train(project.sweep(**changes), "--compile")
    accuracy = condition_file.read_trajectories(project.files()[0]).values["test_accuracy"]
    assert accuracy[:, :8].max() < 0.7
    assert accuracy.max() > 0.98
    assert kernels_in(project) == ["cpp"]

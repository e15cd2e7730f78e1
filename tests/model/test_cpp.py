"""The C++ kernels against stock PyTorch in float64, and as users meet them."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from cluster import wait_for
from helpers import DATA, SAVING_RARELY, Project, assert_same_results, tiny_condition
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from hpc.config import sweep
from hpc.jobs import code
from model import device, evaluation, network, task
from model.backends import cpp, self_check
from model.backends.choice import Chooser
from model.backends.cpp import gelu_spline
from model.backends.self_check import uneven_ensemble, uneven_network
from model.backends.torch_blocks import token_table
from model.reference import make_optimiser, reference_loss
from observables.files import condition_file

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(
    not ("avx512bw" in device._cpu_info() and shutil.which("g++")),
    reason="needs a C++ compiler and a CPU with AVX-512",
)
unaided = pytest.mark.skipif(
    not device.has_vector_bf16(CPU),
    reason="a task picks these kernels only on a CPU with AVX-512's bf16 instructions and no AMX",
)

NARROW = {"model__width": 32, "model__heads": 4, "model__feedforward": 64}
PAPER = {"model__width": 128, "model__heads": 4, "model__feedforward": 512}
SEEDS = [4, 0, 9]


@pytest.fixture(autouse=True, scope="module")
def on_any_cpu_with_avx512():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpp, "has_vector_bf16", lambda _: True)
        if "avx512_bf16" not in device._cpu_info():
            header = Path(__file__).with_name("emulated_bf16.h")
            patch.setenv("CXX", shlex.join(["g++", "-include", str(header)]))
        yield


def ensemble_of(condition, seeds=SEEDS):
    return uneven_ensemble(condition, seeds, cpp.build(condition, CPU), CPU)


def test_a_users_task_with_more_tokens_than_classes(project):
    shutil.copy(DATA / "own" / "model.py", project.folder)
    path = project.sweep(operations=["model.py:halves"], primes=[37], **NARROW)
    condition = sweep.load(str(path)).entries[0].condition
    self_check.verify(condition, cpp.build(condition, CPU), CPU)


def error(actual, true):
    return float((actual - true).norm() / true.norm())


@settings(max_examples=30)
@given(
    sizes=st.sampled_from([NARROW, PAPER]),
    p=st.sampled_from([3, 17, 31, 37, 113, 397]),
    batch_size=st.integers(20, 100),
    layers=st.integers(1, 3),
    activation=st.sampled_from(["gelu", "relu"]),
    final_norm=st.booleans(),
    loss=st.sampled_from(["cross_entropy", "mse"]),
)
@example(PAPER, 113, 512, 2, "gelu", True, "cross_entropy")
@example(NARROW, 1259, 2, 1, "gelu", False, "cross_entropy")
def test_every_gradient_matches_the_reference(
    sizes, p, batch_size, layers, activation, final_norm, loss
):
    # With only five training pairs, one ReLU that rounds across zero is an eighth of the gradient.
    assume(p > 3 or activation == "gelu")
    model = {"layers": layers, "activation": activation, "final_norm": final_norm}
    changes = sizes | {f"model__{name}": value for name, value in model.items()}
    condition = tiny_condition(p, training__batch_size=batch_size, training__loss=loss, **changes)
    ensemble, net = ensemble_of(condition), uneven_network(condition, SEEDS[1]).double()
    batch = ensemble.examples[task.batch_indices(condition, SEEDS[1], 0, 1)[0]]
    reference_loss(net(batch[:, :2]), batch[:, 2], condition).backward()
    expected = network.stack([{name: w.grad for name, w in net.named_parameters()}])

    next(ensemble.steps(1))
    arrays, beta1 = ensemble.checkpoint().arrays, condition.training.betas[0]
    # Rounding can carry a ReLU's input across zero, where its slope jumps.
    tolerance = 0.02 if activation == "gelu" else 0.12
    for name, true in expected.items():
        actual = torch.from_numpy(arrays[f"first_moment/{name}"][1]) / (1 - beta1)
        assert error(actual, true[0]) < tolerance, name
        if name.endswith("in_proj_weight"):  # The value's gradient could hide the other two.
            for part, true_part in zip(actual.chunk(3, -1), true[0].chunk(3, -1), strict=True):
                assert error(part, true_part) < tolerance, name
    assert error(ensemble.grad_norm[1], torch.nn.utils.get_total_norm(expected.values())) < 0.02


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
    ensemble, net = ensemble_of(condition), uneven_network(condition, SEEDS[2]).double()
    optimiser, training = make_optimiser(net, condition), condition.training
    beta1, before = training.betas[0], ensemble.checkpoint().arrays
    for _ in ensemble.steps(15):
        after = ensemble.checkpoint().arrays
        for name, w in net.named_parameters():
            new, old = (
                torch.tensor(a[f"first_moment/{name}"][2]).double() for a in (after, before)
            )
            grad = (new - beta1 * old) / (1 - beta1)
            w.grad = grad if name in ("position", "embedding.weight") else grad.t().contiguous()
        norm = torch.nn.utils.get_total_norm([w.grad for w in net.parameters()])
        assert norm == pytest.approx(training.clip_norm or ensemble.grad_norm[2].item(), rel=1e-4)
        for group in optimiser.param_groups:
            warmth = min(1, ensemble.step / max(1, training.warmup_steps))
            group["lr"] = training.learning_rate * warmth
        optimiser.step()
        before = after
    actual = {name: w[2:].double() for name, w in ensemble.weights.items()}
    torch.testing.assert_close(actual, network.stack([net.state_dict()]), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
@pytest.mark.parametrize(("sizes", "p"), [(NARROW, 7), (NARROW, 37), (PAPER, 17)])
def test_an_evaluation_matches_the_reference_pair_by_pair(sizes, p, loss):
    condition = tiny_condition(p, model__layers=2, training__loss=loss, **sizes)
    ensemble, net = ensemble_of(condition), uneven_network(condition, SEEDS[1]).double()
    rows = ensemble.examples.clone()
    with torch.no_grad():
        logits, represented = net(rows[:, :2]), net.represent(rows[:, :2])
    best = logits.topk(2)
    rows[::2, 2] = best.indices[::2, 0]  # Or hardly any pair would be correct.
    pairs = zip(logits.split(1), rows[:, 2].split(1), strict=True)
    expected = torch.stack([reference_loss(*pair, condition) for pair in pairs])

    table = token_table(ensemble.weights, torch.bfloat16)
    losses, correct, pooled = ensemble.kernels.evaluate(ensemble.weights, table, rows)
    torch.testing.assert_close(losses[1].double(), expected, rtol=0.02, atol=0)
    torch.testing.assert_close(pooled[1].double(), represented, rtol=0, atol=0.02)
    clear = best.values[:, 0] - best.values[:, 1] > 0.03
    assert clear.sum() > len(rows) / 2
    assert torch.equal(correct[1][clear], (best.indices[:, 0] == rows[:, 2])[clear])


@pytest.mark.parametrize("spread", [0, 1, 30, 3000])
def test_the_loss_is_exact_to_fp32_and_a_tie_is_not_correct(spread):
    """With no decoder weights the logits are its bias, which is never rounded."""
    ensemble = ensemble_of(tiny_condition(p=37, **NARROW))
    w, rows = ensemble.weights, ensemble.examples
    w["decoder.weight"].zero_()
    logits = w["decoder.bias"].mul_(spread).sub_(spread)[0].double()
    table = token_table(w, torch.bfloat16)
    losses, correct, _ = ensemble.kernels.evaluate(w, table, rows)
    expected = -logits.log_softmax(0)[rows[:, 2]]
    torch.testing.assert_close(losses[0].double(), expected, rtol=3e-7, atol=3e-7)
    assert torch.equal(correct[0], (rows[:, 2] == logits.argmax()) & (spread > 0))


def test_the_spline_keeps_its_stated_distance_from_gelu():
    x = torch.linspace(-8, 8, 20_000, dtype=torch.float64, requires_grad=True)
    piece = (x / gelu_spline.SPACING + 16).clamp(0, 31).long()
    actual = sum(row[piece] * x**n for n, row in enumerate(torch.tensor(gelu_spline.cubics())))
    difference = actual - torch.nn.functional.gelu(x)
    assert (difference / x).abs().max() < 3e-4
    assert torch.autograd.grad(difference.sum(), x)[0].abs().max() < 3e-4


def test_every_piece_of_the_compiled_gelu_has_the_right_value_and_slope():
    """Each seed's hidden units take 32 chosen inputs, and hand their values to the output."""
    sizes = NARROW | {"model__feedforward": 32, "model__layers": 1, "model__final_norm": False}
    ensemble = ensemble_of(tiny_condition(p=17, **sizes), range(20))
    w, layer = ensemble.weights, "layers.0."
    x = torch.cat([torch.linspace(-5, 5, 636), torch.tensor([-1e4, -30, 30, 1e4])]).view(20, 32)
    for weight in w.values():
        weight.zero_()
    w[layer + "linear1.bias"].copy_(x)
    w[layer + "linear2.weight"].copy_(torch.eye(32))
    exact = torch.nn.functional.gelu(x.requires_grad_())

    table = token_table(w, torch.bfloat16)
    _, _, pooled = ensemble.kernels.evaluate(w, table, ensemble.examples[:1])
    torch.testing.assert_close(pooled[:, 0], exact, rtol=2**-8, atol=1e-4)

    # Every pair is sure of class 0 and wrong, so all units get the same error.
    w["decoder.weight"][..., 0], w["decoder.bias"][:, 0] = 1, 1e9
    ensemble.examples[:, 2] = 1
    next(ensemble.steps(1))
    arrays = ensemble.checkpoint().arrays
    inner, outer = (arrays[f"first_moment/{layer}linear{n}.bias"] for n in (1, 2))
    (slope,) = torch.autograd.grad(exact.sum(), x)
    np.testing.assert_allclose(inner / outer, slope, rtol=2**-7, atol=3e-4)


def test_a_seed_does_not_depend_on_its_neighbours_even_one_that_diverges():
    condition = tiny_condition(p=17, model__layers=2, **NARROW)
    together, alone = ensemble_of(condition), ensemble_of(condition, SEEDS[2:])
    together.weights["position"][1] = np.inf
    for ensemble in (together, alone):
        assert len(list(ensemble.steps(30))) == 30
    actual, expected_log = evaluation.measure(together), evaluation.measure(alone)
    assert actual["train_loss"][1].isnan()
    for name, values in actual.items():
        np.testing.assert_array_equal(values[2], expected_log[name][0], err_msg=name)


@pytest.mark.parametrize(
    ("width", "heads", "feedforward", "served"),
    [
        (96, 2, 32, True),
        (32, 32, 32, True),
        (96, 4, 32, False),
        (48, 3, 32, False),
        (32, 4, 48, False),
    ],
)
def test_unusual_shapes_are_served_correctly_or_not_at_all(width, heads, feedforward, served):
    sizes = {"model__width": width, "model__heads": heads, "model__feedforward": feedforward}
    condition = tiny_condition(p=17, model__layers=2, training__precision="bf16", **sizes)
    assert cpp.serves(condition, CPU) == served
    if served:
        comparisons = self_check.errors(condition, cpp.build(condition, CPU), CPU)
        assert max(error for _, error, _ in comparisons) < 0.1


def test_these_kernels_come_first_where_they_serve():
    condition = tiny_condition(training__precision="bf16", **NARROW)
    assert Chooser(condition, CPU).choose().kernels.backend == "cpp"


@unaided
def test_without_a_compiler_it_still_trains_and_says_so(project):
    project.env |= {"CXX": "/no/such/compiler", "TORCHINDUCTOR_CACHE_DIR": str(project.folder)}
    project.train(project.sweep(training__precision="bf16", **NARROW), "--compile")
    (attempt,) = condition_file.read_provenance(project.files()[0])
    assert not attempt["cpp_kernels"]
    assert "/no/such/compiler" in attempt["warnings"][0]
    assert project.states() == ["done"]


def test_the_frozen_code_that_queued_jobs_run_can_build_them(tmp_path):
    code.write_snapshot(tmp_path)
    script = "from model.backends import cpp; cpp._compile(32, 4, 32); print(cpp.__file__)"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=code.snapshot_path(tmp_path), text=True
    )
    assert printed.startswith(str(tmp_path))


@unaided
def test_a_killed_run_resumes_to_the_same_bits_and_groks(project, tmp_path):
    changes = NARROW | {
        "primes": [23],
        "fractions": [0.5],
        "model__feedforward": 128,
        "training__batch_size": 128,
        "training__betas": [0.9, 0.98],
        "training__max_steps": 2000,
        "training__precision": "bf16",
    }
    whole = Project(tmp_path / "whole")
    whole.train(whole.sweep(**changes), "--compile")
    values = condition_file.read_trajectories(whole.files()[0]).values
    assert values["test_accuracy"][:, :8].max() < 0.7
    assert values["test_accuracy"].max() > 0.98

    sweep = project.sweep(**changes)
    process = project.start("hpc.submit", sweep, "--local", "--checkpoint-seconds", 0)
    wait_for(project.files, 200)
    process.kill()
    process.wait()
    project.train(sweep, "--compile", *SAVING_RARELY)
    assert_same_results(project.files(), whole.files())
    attempts = condition_file.read_provenance(project.files()[0])
    assert [(a["cpp_kernels"], a["warnings"]) for a in attempts] == [(True, [])] * 2

"""Choosing a backend, and the self-check that vets it."""

import dataclasses
import itertools
from contextlib import contextmanager

import pytest
import torch
from helpers import tiny_condition

from model import device
from model.backends import CPP, EAGER, choice, self_check, toolchain, torch_kernels, triton
from model.backends.choice import Chooser
from model.backends.self_check import DisagreementError
from model.reference import initial_network
from observables.experiment.condition import Condition
from observables.support.errors import UserError

CPU = torch.device("cpu")
TWO_LAYERS = tiny_condition(model__layers=2)


@pytest.fixture(autouse=True)
def forget_earlier_checks():
    choice._VERIFIED.clear()
    yield
    choice._VERIFIED.clear()


def choose_past_failures(condition, preferred="", **options):
    """As a worker's parent does, but in this process."""
    failures = {}

    @contextmanager
    def watch(trial):
        try:
            yield
        except DisagreementError as error:
            failures[trial] = str(error)
            raise

    while True:
        try:
            return Chooser(condition, CPU, failures=failures, watch=watch, **options).choose(
                preferred
            )
        except DisagreementError:
            continue


def break_kernels(monkeypatch, when):
    """Offer the eager kernels under two names, and make them wrong `when(name, precision)`."""

    def build(name, condition, device):
        good = dataclasses.replace(EAGER.build(condition, device), backend=name)

        def step(*arguments):
            return good.step(*arguments[:4], arguments[4] * 0.9)

        return dataclasses.replace(good, step=step) if when(name, good.precision) else good

    cpp, eager = (
        dataclasses.replace(backend, build=lambda *given, name=backend.name: build(name, *given))
        for backend in (CPP, EAGER)
    )
    monkeypatch.setattr(choice, "BACKENDS", (cpp, eager))
    monkeypatch.setattr(choice, "EAGER", eager)


@pytest.mark.parametrize(
    ("asked", "in_force"), [("fp32", "fp32"), ("tf32", "fp32"), ("bf16", "bf16")]
)
def test_a_sound_backend_is_kept_and_leaves_no_trace(asked, in_force, monkeypatch):
    monkeypatch.setattr(device, "has_bf16", lambda _: True)
    state = torch.get_rng_state()
    chosen = Chooser(tiny_condition(training__precision=asked), CPU, compile=False).choose()
    assert (chosen.kernels.precision, chosen.warnings) == (in_force, ())
    assert torch.equal(state, torch.get_rng_state())


def test_emulated_bf16_is_warned_of(monkeypatch):
    monkeypatch.setattr(device, "has_bf16", lambda _: False)
    chosen = Chooser(tiny_condition(training__precision="bf16"), CPU, compile=False).choose()
    assert "no bf16 instructions" in chosen.warnings[0]


def test_wrong_compiled_code_falls_back_with_a_warning(monkeypatch):
    break_kernels(monkeypatch, lambda name, precision: name == "cpp")
    chosen = choose_past_failures(tiny_condition())
    assert chosen.kernels.backend == "eager"
    assert chosen.warnings[0].startswith("running without the C++ kernels: the update of position")


def test_a_preferred_backend_goes_first_without_a_warning(monkeypatch):
    break_kernels(monkeypatch, lambda name, precision: False)
    assert choose_past_failures(tiny_condition()).kernels.backend == "cpp"
    chosen = choose_past_failures(tiny_condition(), preferred="eager")
    assert (chosen.kernels.backend, chosen.warnings) == ("eager", ())


def test_wrong_bf16_falls_back_to_fp32(monkeypatch):
    break_kernels(monkeypatch, lambda name, precision: precision == "bf16")
    chosen = choose_past_failures(tiny_condition(training__precision="bf16"), compile=False)
    assert chosen.kernels.precision == "fp32"
    assert chosen.warnings[-1] == "bf16 was asked for, but fp32 is in force"


def test_a_device_that_is_always_wrong_trains_nothing(monkeypatch):
    break_kernels(monkeypatch, lambda name, precision: True)
    with pytest.raises(UserError, match="cannot train correctly"):
        choose_past_failures(tiny_condition())


def test_tf32_forced_by_the_environment_is_found_and_recorded(monkeypatch):
    def tf32_matmul(a, b):
        return a.half().float() @ b.half().float()  # TF32 has the significand of float16.

    measure = device.precision_in_force
    monkeypatch.setattr(device, "precision_in_force", lambda *given: measure(*given, tf32_matmul))
    chosen = Chooser(tiny_condition(training__precision="fp32"), CPU, compile=False).choose()
    assert chosen.kernels.precision == "tf32"
    assert chosen.warnings == ("fp32 was asked for, but tf32 is in force",)


def test_on_a_card_even_the_eager_kernels_are_replayed_unless_graphs_have_failed(monkeypatch):
    kernels = dataclasses.replace(EAGER.build(tiny_condition(), CPU), precision="tf32")

    def verified(chooser, backend, replayed):
        return dataclasses.replace(kernels, replayed=replayed)

    monkeypatch.setattr(Chooser, "_verified", verified)
    monkeypatch.setattr(device, "set_precision", lambda *_: None)
    chooser = Chooser(tiny_condition(), torch.device("cuda"), compile=False)
    first = chooser.choose()
    assert (first.kernels.replayed, first.warnings) == (True, ())
    second = dataclasses.replace(chooser, failures={first.trial: "no capture"}).choose()
    assert not second.kernels.replayed
    assert second.warnings == ("running without CUDA graphs: no capture",)


def test_a_card_without_tf32_says_so(monkeypatch):
    in_fp32 = choice.Choice(EAGER.build(tiny_condition(), CPU), "", ())
    monkeypatch.setattr(Chooser, "take", lambda *_: in_fp32)
    monkeypatch.setattr(triton, "compute_capability", lambda _: 70)
    chosen = Chooser(tiny_condition(), torch.device("cuda"), compile=False).choose()
    assert chosen.warnings == ("tf32 was asked for, but fp32 is in force",)


@pytest.mark.parametrize(
    ("architecture", "changes", "first"),
    [
        (80, {}, "triton"),
        (90, {"training.precision": "bf16", "model.final_norm": False}, "triton"),
        (70, {}, "compiled"),
        (80, {"training.precision": "fp32"}, "compiled"),
        (80, {"model.width": 256}, "compiled"),
    ],
)
def test_the_order_on_a_card(architecture, changes, first, monkeypatch):
    monkeypatch.setattr(triton, "compute_capability", lambda _: architecture)
    chooser = Chooser(Condition("add", 113, 0.4).with_settings(changes), torch.device("cuda"))
    names = [backend.name for backend in chooser.candidates()]
    assert (names[0], names[-2:]) == (first, ["compiled", "eager"])


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
@pytest.mark.parametrize("factor", [0, 0.5])
def test_a_wrong_gradient_of_any_one_tensor_and_seed_is_caught(precision, factor, monkeypatch):
    condition = self_check.stand_in(TWO_LAYERS.with_settings({"training.precision": precision}))
    # A CPU has no tf32, but the limits are still that precision's.
    kernels = dataclasses.replace(EAGER.build(condition, CPU), precision=precision)
    self_check.verify(condition, kernels, CPU)
    gradients = torch_kernels.gradients
    names = list(initial_network(condition, 0).state_dict())
    faults = [(name, slice(None)) for name in names]
    faults += [("layers.1.self_attn.in_proj_weight", slice(8 * n, 8 * n + 8)) for n in range(3)]
    for number, (name, columns) in enumerate(faults):

        def faulty(*arguments, name=name, place=(number % 2, ..., columns)):
            grads = gradients(*arguments)
            grads[name][place] *= factor
            return grads

        monkeypatch.setattr(torch_kernels, "gradients", faulty)
        with pytest.raises(DisagreementError, match=f"the gradient of {name} differs"):
            self_check.verify(condition, kernels, CPU)


@pytest.mark.parametrize(
    ("field", "spoil", "observable"),
    [
        ("losses", lambda x: x / 2, "train_loss"),
        ("correct", torch.zeros_like, "train_accuracy"),
        ("pooled", lambda x: x * torch.nan, "covariance"),
    ],
)
def test_a_wrong_log_is_caught(field, spoil, observable):
    condition = self_check.stand_in(tiny_condition(training__precision="bf16"))
    good = EAGER.build(condition, CPU)

    def evaluate(*arguments):
        scores = good.evaluate(*arguments)
        return scores._replace(**{field: spoil(getattr(scores, field))})

    with pytest.raises(DisagreementError, match=f"the log's {observable}"):
        self_check.verify(condition, dataclasses.replace(good, evaluate=evaluate), CPU)


def test_a_step_that_keeps_its_first_batch_is_caught():
    condition = self_check.stand_in(tiny_condition())
    batches = []
    good = EAGER.build(condition, CPU)

    def step(weights, first, second, batch, rates):
        batches.append(batch)
        return good.step(weights, first, second, batches[0], rates)

    with pytest.raises(DisagreementError, match="the gradient of"):
        self_check.verify(condition, dataclasses.replace(good, step=step), CPU)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_gradients_that_lack_one_warps_rows_are_caught(precision, monkeypatch):
    """A warp has 8 of a batch's 512 pairs."""
    small = {"model.width": 32, "model.feedforward": 64, "training.precision": "fp32"}
    condition = self_check.stand_in(Condition("add", 53, 0.5).with_settings(small))
    kernels = dataclasses.replace(EAGER.build(condition, CPU), precision=precision)
    self_check.verify(condition, kernels, CPU)
    gradients = torch_kernels.gradients

    def faulty(*arguments):
        rest = gradients(*arguments[:-1], arguments[-1][:, 8:])
        return {name: x * 504 / 512 for name, x in rest.items()}

    monkeypatch.setattr(torch_kernels, "gradients", faulty)
    with pytest.raises(DisagreementError, match="the gradient of"):
        self_check.verify(condition, kernels, CPU)


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_a_sound_gradient_passes_although_the_decay_dwarfs_it(optimiser):
    changes = {"training.optimiser": optimiser, "training.clip_norm": 1e-3, "model.width": 32}
    condition = self_check.stand_in(Condition("add", 53, 0.5).with_settings(changes))
    compared = self_check.errors(condition, EAGER.build(condition, CPU), CPU)
    assert max(error / limit for _, error, limit in compared) < 0.5


@pytest.mark.parametrize("fault", ["one bit, once", "a place that the reference does not follow"])
def test_a_run_that_does_not_repeat_is_caught_and_another_compiler_is_advised(fault):
    condition = self_check.stand_in(tiny_condition())
    calls = itertools.count()
    good = dataclasses.replace(EAGER.build(condition, CPU), backend="triton", repeatable=True)
    self_check.verify(condition, good, CPU, seeds=4)

    def step(weights, *others):
        norms = good.step(weights, *others)
        position = weights["position"]
        if fault != "one bit, once":
            position[1] *= 2
        elif next(calls) == 5:
            position[2, 0, 0] = position[2, 0, 0].nextafter(torch.tensor(9.0))
        return norms

    with pytest.raises(DisagreementError, match=r"two runs .* differ .* TRITON_PTXAS_PATH"):
        self_check.verify(condition, dataclasses.replace(good, step=step), CPU, seeds=4)


@pytest.mark.parametrize(
    ("p", "changes", "seeds", "checked"),
    [
        (397, {}, 50, 25),
        (397, {}, 6, 3),
        (397, {}, 1, 2),
        (23, {}, 50, 3),  # Its whole log is a sixth of one of the check's chunks.
        (23, {"training.sampling": "full"}, 1_000, 79),
    ],
)
def test_on_a_card_the_check_takes_fewer_seeds_than_the_task(p, changes, seeds, checked):
    condition = Condition("add", p, 0.4).with_settings(changes)
    assert self_check.affordable_seeds(condition, seeds, torch.device("cuda")) == checked


def test_what_triton_needs_is_named_with_its_cure(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "/no/such/cc")
    assert "/no/such/cc was not found; run `module load gcc`" in toolchain.missing_for_triton()
    monkeypatch.setenv("CC", "sh")
    monkeypatch.setattr(toolchain.sysconfig, "get_path", lambda *_: str(tmp_path))
    assert "Python.h is missing" in toolchain.missing_for_triton()
    (tmp_path / "Python.h").touch()
    if not torch.cuda.is_available():
        assert "libcuda.so.1 was not found" in toolchain.missing_for_triton()
    monkeypatch.setattr(toolchain.ctypes, "CDLL", lambda _: None)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "Python.h" / "cache"))
    assert "cannot be written" in toolchain.missing_for_triton()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert toolchain.missing_for_triton() == ""
    noexec = toolchain.os.statvfs_result([0] * 8 + [toolchain.os.ST_NOEXEC, 0])
    monkeypatch.setattr(toolchain.os, "statvfs", lambda _: noexec)
    assert "forbids execution; set compile_cache" in toolchain.missing_for_triton()

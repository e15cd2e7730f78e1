import dataclasses

import pytest
import torch
from helpers import tiny_condition

from model import device, fast_path, kernels
from observables.errors import UserError

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def forget_earlier_checks():
    fast_path._choose.cache_clear()
    yield
    fast_path._choose.cache_clear()


def break_kernels(monkeypatch, when):
    """Make the step decay the weights far too fast wherever `when(compiled, dtype)`."""
    build = kernels.build

    def broken(condition, dtype, compiled, replayed):
        good = build(condition, dtype, False, False)

        def step(*arguments):
            return good.step(*arguments[:4], arguments[4] * 0.9)

        return dataclasses.replace(
            good, compiled=compiled, step=step if when(compiled, dtype) else good.step
        )

    monkeypatch.setattr(kernels, "build", broken)


@pytest.mark.parametrize(
    ("asked", "in_force"), [("fp32", "fp32"), ("tf32", "fp32"), ("bf16", "bf16")]
)
def test_a_sound_path_is_kept_and_leaves_no_trace(asked, in_force, monkeypatch):
    monkeypatch.setattr(device, "has_bf16", lambda _: True)
    state = torch.get_rng_state()
    path = fast_path.choose(tiny_condition(training__precision=asked), CPU, compiled=False)
    assert (path.precision, path.warnings) == (in_force, ())
    assert torch.equal(state, torch.get_rng_state())


def test_emulated_bf16_is_warned_of(monkeypatch):
    monkeypatch.setattr(device, "has_bf16", lambda _: False)
    path = fast_path.choose(tiny_condition(training__precision="bf16"), CPU, compiled=False)
    assert "no bf16 instructions" in path.warnings[0]


def test_wrong_compiled_code_falls_back_with_a_warning(monkeypatch):
    break_kernels(monkeypatch, lambda compiled, dtype: compiled)
    path = fast_path.choose(tiny_condition(), CPU)
    assert not path.kernels.compiled
    assert path.warnings[0].startswith("running uncompiled: the fast path differs")


def test_wrong_bf16_falls_back_to_fp32(monkeypatch):
    break_kernels(monkeypatch, lambda compiled, dtype: dtype == torch.bfloat16)
    path = fast_path.choose(tiny_condition(training__precision="bf16"), CPU, compiled=False)
    assert path.precision == "fp32"
    assert path.warnings[-1] == "bf16 was asked for, but fp32 is in force"


def test_a_device_that_is_always_wrong_trains_nothing(monkeypatch):
    break_kernels(monkeypatch, lambda compiled, dtype: True)
    with pytest.raises(UserError, match="cannot train correctly"):
        fast_path.choose(tiny_condition(), CPU, compiled=False)


def test_tf32_forced_by_the_environment_is_found_and_recorded(monkeypatch):
    def tf32_matmul(a, b):
        return a.half().float() @ b.half().float()  # TF32 has the significand of float16.

    measure = device.precision_in_force
    monkeypatch.setattr(device, "precision_in_force", lambda *given: measure(*given, tf32_matmul))
    path = fast_path.choose(tiny_condition(training__precision="fp32"), CPU, compiled=False)
    assert path.precision == "tf32"
    assert path.warnings == ("fp32 was asked for, but tf32 is in force",)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a working GPU")
def test_an_allotted_gpu_that_is_broken_never_falls_back_to_the_cpu(monkeypatch):
    assert device.open_device("auto") == CPU
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(UserError, match="CUDA does not work on"):
        device.open_device("auto")

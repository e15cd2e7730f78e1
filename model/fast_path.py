"""Picking the fastest way to train that agrees with the reference network on this machine."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from unittest import mock

import torch
from torch import Tensor

from model import device as devices
from model import evaluation, kernels, native, network, task
from model.ensemble import Ensemble, initial_checkpoint
from model.kernels import Kernels
from model.reference import initial_network, make_optimiser, reference_loss, reference_step
from observables.errors import UserError
from observables.settings import Condition, Precision

_CHECK_STEPS = 3
# Relative errors. Rounding stays several times below them; a wrong kernel gives errors near 1.
_TOLERANCE = {"fp32": 0.02, "tf32": 0.1, "bf16": 0.4}


@dataclass(frozen=True)
class FastPath:
    kernels: Kernels
    precision: Precision
    """The precision in force."""
    warnings: tuple[str, ...]


def choose(condition: Condition, device: torch.device, compiled: bool = True) -> FastPath:
    """Compile, check against the reference, and fall back with a warning where that fails."""
    path = _choose(_stand_in(condition), device, compiled)
    devices.set_precision(path.precision, device, condition)
    return path


def _stand_in(condition: Condition) -> Condition:
    """A fixed task that runs the same kernels as `condition`.

    The compiler tunes its code to the first shapes it sees. If those depended on the condition a
    process happened to start with, a resumed run could round differently from an unbroken one.
    """
    model = dataclasses.replace(condition.model, init_scale=1.0)
    training = dataclasses.replace(
        condition.training, learning_rate=1e-3, warmup_steps=0, max_steps=1, log_every=1
    )
    rules = dataclasses.replace(condition.observables, head=1)
    return Condition("add", 53, 0.5, model=model, training=training, observables=rules)


@cache
def _choose(condition: Condition, device: torch.device, compiled: bool) -> FastPath:
    asked, cuda = condition.training.precision, device.type == "cuda"
    ladder: list[tuple[bool, bool, Precision]] = [
        (compiled, cuda, asked),
        (compiled, False, asked),
        (False, False, asked),
        (False, False, "fp32"),
    ]
    warnings = []
    if asked == "bf16" and not devices.has_bf16(device):
        warnings.append("this device has no bf16 instructions; fp32 would be many times faster")
    if compiled and (torch._dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1"):
        warnings.append("running uncompiled: the environment turns torch.compile off")
        ladder = [(False, replayed, precision) for _, replayed, precision in ladder]
    elif compiled and asked == "bf16" and native.serves(condition.model, device):
        candidate = native.build(condition)
        devices.set_precision(asked, device, condition)
        if not (fault := _fault(condition, candidate, device, _TOLERANCE[asked])):
            return FastPath(candidate, asked, ())
        warnings.append(f"running without the C++ kernels: {fault}")
    for compiling, replayed, precision in dict.fromkeys(ladder):
        dtype = devices.set_precision(precision, device, condition)
        in_force = devices.precision_in_force(dtype, device)
        candidate = kernels.build(condition, dtype, compiling, replayed)
        fault = _fault(condition, candidate, device, _TOLERANCE[in_force])
        if fault and compiling and "InvalidCxxCompiler" not in fault:
            with _empty_compile_cache():
                fault = _fault(condition, candidate, device, _TOLERANCE[in_force])
        if not fault:
            if in_force != asked and (asked, in_force) != ("tf32", "fp32"):
                warnings.append(f"{asked} was asked for, but {in_force} is in force")
            return FastPath(candidate, in_force, tuple(warnings))
        instead = "without CUDA graphs" if replayed else "uncompiled" if compiling else "in fp32"
        warnings.append(f"running {instead}: {fault}")
    raise UserError(f"this device cannot train correctly: {fault}")


@contextmanager
def _empty_compile_cache() -> Iterator[None]:
    """A kill during compilation can leave a broken library in the usual cache."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=folder),
    ):
        from torch._inductor.utils import clear_caches

        clear_caches()
        yield


def _fault(
    condition: Condition, candidate: Kernels, device: torch.device, tolerance: float
) -> str | None:
    try:
        error = disagreement(condition, candidate, device)
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:  # A missing or broken compiler can raise nearly anything.
        return f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0]}"
    return None if error < tolerance else f"the fast path differs from the reference by {error:.2g}"


def disagreement(condition: Condition, candidate: Kernels, device: torch.device) -> float:
    """The worst relative error against the CPU reference, in a few steps of a scratch ensemble."""
    seeds = range(50 if device.type == "cuda" else 2)  # On a GPU, tune for a full ensemble.
    ensemble = Ensemble(condition, initial_checkpoint(condition, seeds), candidate, device)
    start = _flat(ensemble.weights)
    for _ in ensemble.steps(_CHECK_STEPS):
        pass
    measured = evaluation.measure(ensemble)
    assert measured is not None

    reference = initial_network(condition, seeds[-1])
    optimiser, examples = make_optimiser(reference, condition), ensemble.examples.cpu()
    for step, rows in enumerate(task.batch_indices(condition, seeds[-1], 0, _CHECK_STEPS), start=1):
        reference_step(reference, optimiser, examples[rows], step, condition.training)
    train, probe, _ = condition.split_sizes
    with torch.no_grad():
        logits = reference(examples[:train, :2])
        loss = reference_loss(logits, examples[:train, 2], condition.training)
        covariance = reference.represent(examples[train : train + probe, :2]).T.cov()
    pairs = [
        (_flat(ensemble.weights) - start, _flat(network.stack([reference.state_dict()])) - start),
        (torch.as_tensor(measured["train_loss"][-1]), loss),
        (torch.as_tensor(measured["covariance"][-1]), covariance),
    ]
    return float(torch.stack([(ours - true).norm() / true.norm() for ours, true in pairs]).max())


def _flat(weights: network.Weights) -> Tensor:
    """The last seed's weights as one vector."""
    return torch.cat([weights[name][-1].flatten() for name in sorted(weights)]).cpu()

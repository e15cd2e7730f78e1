"""The self-check, which every backend must pass in each process before it trains.

It compares a backend's steps and log with the reference network, tensor by tensor. A backend that
promises the same bits in every run must also show them, which is the only test for a race.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from model import device as devices
from model import evaluation
from model.backends import EAGER, triton
from model.backends.follower import Comparison, Follower
from model.ensemble import Ensemble, initial_checkpoint
from model.kernels import GPU_CHUNK_NUMBERS, Kernels
from model.reference import Network, initial_network
from observables.experiment.condition import Condition
from observables.experiment.settings import ObservableSettings, Precision, StartSettings

FEWEST_SEEDS = 2

_LIMITS = {"fp64": 1e-6, "fp32": 0.005, "tf32": 0.01, "bf16": 0.05}
"""Limits on the relative error. Losing 8 of a batch's 512 pairs gives an error of about 0.12."""
_RELU_FACTOR = 4
"""Rounding flips the slope of a few ReLU units, which changes a gradient more than it rounds it."""
_LOOSE_LIMITS = {"fp64": 0.05, "fp32": 0.05, "tf32": 0.15, "bf16": 0.3}
"""The limits for a user's network, and for one too small for rounding errors to average out."""
_LEAST_WIDTH = 32
_LEAST_BATCH = 64

_STEPS = 2  # The second shows a replayed step that ignores its new batch.
_REPEATED_STEPS_ON_A_GPU = 50
_PRIME_ON_A_GPU = 131
"""With it, the paper's model has several tiles of classes and of tokens, and a log has chunks."""
_FULL_BATCH_FRACTION = 0.05  # Of 131² pairs, which makes several tiles and a partial one.


class DisagreementError(RuntimeError):
    """A backend's numbers differ from the reference's, or from its own in a second run."""


def stand_in(condition: Condition) -> Condition:
    """Return a fixed condition that runs the same kernels, on which they are built and checked.

    torch's compiler tunes its code to the first shapes it sees. If those depended on the condition
    a process happened to start with, a resumed run could round differently from an unbroken one.
    """
    model = dataclasses.replace(condition.model, init_scale=1.0)
    training = dataclasses.replace(
        condition.training,
        learning_rate=1e-3,
        schedule="constant",
        warmup_steps=0,
        max_steps=1,
        log_every=1,
        stop_at=0,
    )
    given = condition.observables
    rules = ObservableSettings(head=1, spectrum=given.spectrum, tolerance=given.tolerance)
    if _needs_its_own_task(condition):
        data = dataclasses.replace(condition.data, split="shared", label_noise=0)
        return dataclasses.replace(
            condition,
            weight_decay=1.0,
            data=data,
            model=model,
            training=training,
            observables=rules,
            start=StartSettings(),
        )
    return Condition("add", 53, 0.5, model=model, training=training, observables=rules)


def _needs_its_own_task(condition: Condition) -> bool:
    """Tell whether addition cannot stand in for the task. Such kernels are never compiled.

    A user's class or loss may be written for one task alone.
    """
    has_own_code = bool(condition.model.own_class or condition.training.own_loss)
    return has_own_code or condition.is_plain or not condition.has_pairs


def affordable_seeds(condition: Condition, seeds: int, device: torch.device) -> int:
    """Return how many seeds the check may use, in less memory than a task with `seeds` needs.

    It takes half of the task's seeds, and fewer where its own batches or chunks are the larger.
    A CPU runs one seed after another, so more seeds would show nothing new there.
    """
    if device.type != "cuda":
        return FEWEST_SEEDS
    checked = _sized_for_a_gpu(stand_in(condition))
    share = min(1, condition.batch / checked.batch, _gpu_chunk(condition) / _gpu_chunk(checked))
    return max(FEWEST_SEEDS, int(seeds * share / 2))


def _gpu_chunk(condition: Condition) -> int:
    """Return the number of examples in the first chunk of a log on a GPU."""
    return evaluation.chunk_edges(condition, condition.logged_examples, GPU_CHUNK_NUMBERS)[1]


def verify(
    condition: Condition, kernels: Kernels, device: torch.device, seeds: int = FEWEST_SEEDS
) -> None:
    """Raise `DisagreementError` unless the kernels, built for `condition`, are right."""
    if condition.is_plain:  # It trains the reference itself.
        return
    advice = triton.COMPILER_ADVICE if kernels.backend == "triton" else ""
    for name, error, limit in errors(condition, kernels, device, seeds):
        if not error < limit:
            raise DisagreementError(f"{name} differs from the reference by {error:.2g}{advice}")
    if kernels.repeatable and (name := _first_unrepeated(condition, kernels, device, seeds)):
        raise DisagreementError(f"two runs of the same seeds differ in {name}{advice}")


def errors(
    condition: Condition, kernels: Kernels, device: torch.device, seeds: int = FEWEST_SEEDS
) -> Iterator[Comparison]:
    """Compare the steps and a log of an ensemble's first and last seed with the reference."""
    is_eager_tf32 = kernels.backend == "eager" and kernels.precision == "tf32"
    if is_eager_tf32 and device.type == "cuda" and condition.model.activation == "relu":
        return _errors_without_flips(condition, kernels, device, seeds)
    return _errors(condition, kernels, device, seeds)


def _errors_without_flips(
    condition: Condition, kernels: Kernels, device: torch.device, seeds: int
) -> Iterator[Comparison]:
    """Check a ReLU network's kernels without rounding, and the rounding on its twin with GELU.

    Where tf32 rounds a unit's input across 0, its slope flips. In a narrow or deep network that can
    change a gradient as much as a fault does. Eager kernels follow torch's switch for tf32.
    """
    devices.set_precision("fp32", device, condition)
    try:
        precision = devices.precision_in_force(torch.float32, device)
        unrounded = dataclasses.replace(kernels, precision=precision)
        comparisons = list(_errors(condition, unrounded, device, seeds))
    finally:
        devices.set_precision(condition.training.precision, device, condition)
    yield from comparisons
    smooth = condition.with_settings({"model.activation": "gelu"})
    twin = dataclasses.replace(EAGER.build(smooth, device), replayed=kernels.replayed)
    yield from _errors(smooth, twin, device, seeds)


def _errors(
    condition: Condition, kernels: Kernels, device: torch.device, seeds: int
) -> Iterator[Comparison]:
    condition = _sized(condition, kernels, device)
    ensemble = uneven_ensemble(condition, range(seeds), kernels, device)
    limit = _limit(condition, kernels.precision)
    followers = [
        Follower(ensemble, seed, uneven_network(condition, seed), limit) for seed in (0, seeds - 1)
    ]
    for _ in ensemble.steps(_STEPS):
        for follower in followers:
            yield from follower.compare_step()
    if not kernels.replayed:  # A log is never replayed, and its kernels have been checked before.
        for follower in followers:
            yield from follower.compare_log()


def uneven_network(condition: Condition, seed: int) -> Network:
    """Return the seed's untrained network, with noise added to its gains and biases.

    Otherwise every gain is 1 and many biases are 0, which would hide a mistake in using them. A
    user's class is left as it is.
    """
    network = initial_network(condition, seed)
    noise = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in network.parameters():
            if weight.ndim == 1 and not condition.model.own_class:
                weight.add_(0.3 * torch.randn(weight.shape, generator=noise))
    return network


def uneven_ensemble(
    condition: Condition, seeds: Sequence[int], kernels: Kernels, device: torch.device
) -> Ensemble:
    checkpoint = initial_checkpoint(condition, seeds, uneven_network)
    return Ensemble(condition, checkpoint, kernels, device)


def _limit(condition: Condition, precision: Precision) -> float:
    """Return the largest relative error that the check allows."""
    model = condition.model
    is_tiny = min(model.width, model.feedforward) < _LEAST_WIDTH or condition.batch < _LEAST_BATCH
    if model.own_class or condition.training.own_loss or is_tiny:
        return _LOOSE_LIMITS[precision]
    return _LIMITS[precision] * (_RELU_FACTOR if model.activation == "relu" else 1)


def _sized(condition: Condition, kernels: Kernels, device: torch.device) -> Condition:
    """Return the condition at the size to check: small in Triton's interpreter, large on a GPU."""
    if kernels.backend == "triton" and triton.is_interpreted():  # Full size would take minutes.
        size = min(condition.training.batch_size, 64)
        return dataclasses.replace(condition, p=7).with_settings({"training.batch_size": size})
    return _sized_for_a_gpu(condition) if device.type == "cuda" else condition


def _sized_for_a_gpu(condition: Condition) -> Condition:
    if _needs_its_own_task(condition):
        return condition
    is_full = condition.training.sampling == "full"
    fraction = _FULL_BATCH_FRACTION if is_full else condition.fraction
    return dataclasses.replace(condition, p=_PRIME_ON_A_GPU, fraction=fraction)


def _first_unrepeated(
    condition: Condition, kernels: Kernels, device: torch.device, seeds: int
) -> str:
    """Run the seeds twice, and name the first tensor whose bits differ. Empty if none does.

    The second run has the seeds in reverse order. So a fault at any place in the ensemble shows,
    although the reference follows only two.
    """
    condition = _sized(condition, kernels, device)
    checkpoint = initial_checkpoint(condition, range(seeds), uneven_network)
    steps = _REPEATED_STEPS_ON_A_GPU if device.type == "cuda" else _STEPS

    def train_and_score(order: list[int]) -> dict[str, Tensor]:
        ensemble = Ensemble(condition, checkpoint, kernels, device)
        ensemble.keep(order)
        for _ in ensemble.steps(steps):
            pass
        weights = ensemble.weights
        chunk = evaluation.chunk_edges(condition, condition.examples, kernels.chunk_numbers)[1]
        prepared = kernels.prepare(weights)
        scores = kernels.evaluate(
            weights, prepared, evaluation.first_rows(ensemble.examples, chunk)
        )
        return {name: tensor.cpu() for name, tensor in (weights | scores._asdict()).items()}

    first = train_and_score(list(range(seeds)))
    second = train_and_score(list(reversed(range(seeds))))
    for name, tensor in first.items():
        if not torch.equal(tensor, second[name].flip(0)):
            return name
    return ""

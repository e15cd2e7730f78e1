"""Trying a user's schedule, loss and optimiser. Each check raises `UserCodeError` if it fails."""

import dataclasses
from pathlib import Path

import numpy as np
import torch

from model import schedule
from model.backends import EAGER, self_check
from model.device import weight_type
from model.ensemble import Ensemble, initial_checkpoint
from model.own import optimiser_bytes
from model.own.optimisers import OwnOptimisers
from model.own.user_code import Code, UserCodeError
from model.weights import trained
from observables.experiment.condition import Condition
from observables.experiment.pointers import Pointer
from observables.trajectory import Checkpoint

_STEPS_OF_A_SCHEDULE = 1_000
_BATCH = 16
_STEPS = 3
_CPU = torch.device("cpu")
_KEEP_STATE = "Keep all its state in the optimiser, not in globals or a class"


def check_schedule(condition: Condition) -> None:
    """Call the schedule at steps from the first to the last, and then at each of them again."""
    last = condition.training.max_steps
    steps = np.unique(np.linspace(1, last, _STEPS_OF_A_SCHEDULE).round().astype(int))
    numbers = (steps - condition.first_step).tolist()
    first = [schedule.factor_at(condition, number) for number in numbers]
    again = [schedule.factor_at(condition, number) for number in numbers]
    if first != again:
        raise refusal(
            condition.training.schedule,
            "two calls for one step gave different factors; it may depend only on its arguments",
        )


def check_loss(condition: Condition) -> None:
    """Check that the loss gives a differentiable number for each example, from that one alone."""
    code = Code(Pointer.parse(condition.training.loss), condition.files)
    dtype = weight_type(condition.training.precision)
    random = torch.Generator().manual_seed(0)
    shape = (_BATCH, condition.classes)
    logits = torch.randn(shape, generator=random, dtype=dtype).requires_grad_()
    labels = torch.arange(_BATCH) % condition.classes
    with code.running(f"on logits of shape {shape}"):
        loss = code.fetch()
        losses = loss(logits.clone(), labels)
        if not isinstance(losses, torch.Tensor) or losses.shape != labels.shape:
            given = tuple(losses.shape) if hasattr(losses, "shape") else type(losses).__name__
            raise ValueError(
                f"it must return each example's loss, of shape ({_BATCH},), not {given}; in "
                'torch\'s losses, pass reduction="none"'
            )
        if not losses.requires_grad:
            raise ValueError("its result has no gradient with respect to the logits")
        (gradient,) = torch.autograd.grad(losses.sum(), logits)
        if not (losses.isfinite().all() and gradient.isfinite().all()):
            raise ValueError("it gives NaN or infinity, in its result or in its gradient")
        in_a_smaller_batch = loss(logits[:3].clone(), labels[:3])
        if not torch.allclose(in_a_smaller_batch, losses[:3], atol=1e-5):
            raise ValueError(
                "an example's loss may depend only on its own logits and label, since logs are "
                "taken in chunks"
            )


def check_optimiser(condition: Condition) -> None:
    """Check that the optimiser takes steps, and takes the same ones after a save and a resume."""
    unbroken = first_steps(condition, 2 * _STEPS)
    halfway = first_steps(condition).checkpoint()
    resumed = first_steps(condition, 2 * _STEPS, halfway)
    for name, weight in unbroken.weights.items():
        if not np.array_equal(weight.numpy(), resumed.weights[name].numpy(), equal_nan=True):
            raise refusal(
                condition.training.optimiser,
                f"a resumed run differed from an unbroken one, in {name}. {_KEEP_STATE}",
            )
    _check_shares_no_state(condition, unbroken)


def _check_shares_no_state(condition: Condition, ensemble: Ensemble) -> None:
    """Check that a step changes no global or class, whose effect may show only much later."""
    code = Code(Pointer.parse(condition.training.optimiser), condition.files)
    weights = ensemble.weights
    optimisers = OwnOptimisers(condition, ensemble.seeds, weights, saved=None)
    grads = {name: torch.full_like(weight, 1e-3) for name, weight in trained(weights).items()}
    optimisers.step(weights, grads, number=1)  # It may fill a cache.
    before = _shared_state(code)
    optimisers.step(weights, grads, number=2)
    for name, fingerprint in _shared_state(code).items():
        if before.get(name) != fingerprint:
            raise refusal(condition.training.optimiser, f"a step changes {name}. {_KEEP_STATE}")


def _shared_state(code: Code) -> dict[str, bytes]:
    """Return a fingerprint of each global of the user's modules, and of each class's attributes."""
    modules = code.modules()
    names = {module.__name__ for module in modules}
    state = {}
    for module in modules:
        for name, value in vars(module).items():
            if name.startswith("__"):
                continue
            is_users_class = isinstance(value, type) and value.__module__ in names
            seen = dict(vars(value)) if is_users_class else value
            label = f"{name} in {Path(module.__file__ or module.__name__).name}"
            state[label] = optimiser_bytes.fingerprint(seen)
    return state


def first_steps(
    condition: Condition, steps: int = _STEPS, checkpoint: Checkpoint | None = None
) -> Ensemble:
    """Train two seeds on small batches up to this many steps, from a checkpoint or the start."""
    ensemble = small_ensemble(condition, 2, checkpoint)
    for _ in ensemble.steps(condition.first_step + steps):
        pass
    return ensemble


def small_ensemble(
    condition: Condition, seeds: int, checkpoint: Checkpoint | None = None
) -> Ensemble:
    """Return a checkpoint's seeds, or else this many new ones, to train on small batches."""
    training = dataclasses.replace(
        condition.training, sampling="replacement", batch_size=_BATCH, schedule="constant"
    )
    small = dataclasses.replace(condition, training=training)
    kernels = EAGER.build(self_check.stand_in(small), _CPU)
    return Ensemble(small, checkpoint or initial_checkpoint(small, range(seeds)), kernels, _CPU)


def refusal(named: str, reason: str) -> UserCodeError:
    """Return the error that refuses the code which a setting names as FILE.py:NAME."""
    pointer = Pointer.parse(named)
    return UserCodeError(f"{pointer.file}:{pointer.name}: {reason}")

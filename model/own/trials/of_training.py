"""Trying a user's schedule, loss and optimiser. Each check raises `UserCodeError` if it fails."""

import dataclasses
from pathlib import Path

import numpy as np
import torch

from model import schedule, task
from model.backends import plain
from model.device import weight_type
from model.ensemble import initial_checkpoint
from model.own import optimiser_bytes
from model.own.user_code import Code, UserCodeError
from model.plain import PlainEnsemble
from model.reference import shaped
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
    outputs = torch.randn(_BATCH, condition.outputs, generator=random, dtype=dtype)
    logits = shaped(condition, outputs).requires_grad_()
    labels = example_labels(condition, _BATCH)
    with code.running(f"on logits of shape {tuple(logits.shape)}"):
        loss = code.fetch()
        losses = loss(logits.clone(), labels)
        if not isinstance(losses, torch.Tensor) or losses.shape not in (labels.shape, (_BATCH,)):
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


def example_labels(condition: Condition, count: int) -> torch.Tensor:
    rows = task.examples(condition)
    _, labels = task.divide(condition, torch.from_numpy(rows[np.arange(count) % len(rows)]))
    return labels


def check_optimiser(condition: Condition) -> None:
    """Check that the optimiser takes steps, and takes the same ones after a save and a resume."""
    ensemble = check_resumes(condition, condition.training.optimiser, _KEEP_STATE)
    # A change to a global or a class may show only much later. By now any cache is full.
    code = Code(Pointer.parse(condition.training.optimiser), condition.files)
    before = _shared_state(code)
    next(ensemble.steps(ensemble.step + 1))
    for name, fingerprint in _shared_state(code).items():
        if before.get(name) != fingerprint:
            raise refusal(condition.training.optimiser, f"a step changes {name}. {_KEEP_STATE}")


def check_has_rates(condition: Condition) -> None:
    """Check that a schedule or a warm-up has a learning rate to multiply."""
    (learner,) = small_ensemble(condition, 1).learners.values()
    if not any("lr" in group for group in learner.optimiser.param_groups):
        raise refusal(
            condition.training.optimiser,
            'its param_groups have no "lr", so the schedule and the warm-up would do nothing. If '
            "it holds another optimiser, set self.param_groups to that one's",
        )


def check_resumes(condition: Condition, named: str, cure: str) -> PlainEnsemble:
    """Refuse the named code unless a resumed run equals an unbroken one, and return that one."""
    unbroken = first_steps(condition, 2 * _STEPS)
    halfway = first_steps(condition).checkpoint()
    resumed = first_steps(condition, 2 * _STEPS, halfway)
    for name, weight in unbroken.judged_weights.items():
        if not np.array_equal(weight.numpy(), resumed.judged_weights[name].numpy(), equal_nan=True):
            raise refusal(named, f"a resumed run differed from an unbroken one, in {name}. {cure}")
    return unbroken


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
) -> PlainEnsemble:
    """Train two seeds on small batches up to this many steps, from a checkpoint or the start."""
    ensemble = small_ensemble(condition, 2, checkpoint)
    for _ in ensemble.steps(condition.first_step + steps):
        pass
    return ensemble


def small_ensemble(
    condition: Condition, seeds: int, checkpoint: Checkpoint | None = None
) -> PlainEnsemble:
    """Return a checkpoint's seeds, or else this many new ones, to train on small batches."""
    training = dataclasses.replace(
        condition.training, sampling="replacement", batch_size=_BATCH, schedule="constant"
    )
    small = dataclasses.replace(condition, training=training)
    checkpoint = checkpoint or initial_checkpoint(small, range(seeds))
    return PlainEnsemble(small, checkpoint, plain.build(small, _CPU), _CPU)


def refusal(named: str, reason: str) -> UserCodeError:
    """Return the error that refuses the code which a setting names as FILE.py:NAME."""
    pointer = Pointer.parse(named)
    return UserCodeError(f"{pointer.file}:{pointer.name}: {reason}")

"""The learning rate at each step: the warm-up and the schedule.

The reference and every backend take their rate from here. Steps are numbered from 1, through both
stages of a generalised start. Its first stage has only the warm-up, and the schedule begins after.
"""

import math

from model.own.user_code import Code
from observables.experiment.condition import Condition


def learning_rate_at(condition: Condition, number: int) -> float:
    return condition.training.learning_rate * factor_at(condition, number)


def factor_at(condition: Condition, number: int) -> float:
    """Return the factor by which the learning rate is multiplied in the step of this number."""
    warm_up = min(1, number / max(1, condition.training.warmup_steps))
    step = number + condition.first_step
    return warm_up * _scheduled(condition, step) if step > 0 else warm_up


def _scheduled(condition: Condition, step: int) -> float:
    """Return the schedule's factor. The built-in ones start at 1, as torch's schedulers do."""
    training = condition.training
    if pointer := training.own_schedule:
        code = Code(pointer, condition.files)
        with code.running(f"at step {step} of {training.max_steps}"):
            schedule = code.fetch()
            factor = float(schedule(step, training.max_steps))
            if not 0 <= factor < math.inf:
                raise ValueError(f"a schedule's factor must be finite and at least 0, not {factor}")
        return factor
    done = (step - 1) / training.max_steps
    if training.schedule == "cosine":
        return (1 + math.cos(math.pi * done)) / 2
    if training.schedule == "linear":
        return 1 - done
    return 1

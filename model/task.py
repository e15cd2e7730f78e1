"""A learning task's examples, their split, and the batches that each seed draws.

Random numbers are Philox's raw output. It is addressed by position, so any step's batch can be
drawn without the earlier ones. Unlike the methods of numpy's `Generator`, it is also fixed across
numpy releases.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from observables.experiment import held_files
from observables.experiment.condition import Condition

SPLIT, BATCHES, EPOCHS, LABELS, DROPOUT, OPTIMISER = range(6)
"""The streams of random numbers that each seed has."""

_OPERATIONS: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}


def stored_type(is_whole: bool) -> str:
    """Return the numpy type in which a user's rows are stored, if they are all whole or not."""
    return "<u2" if is_whole else "<f4"


def examples(condition: Condition) -> np.ndarray:
    """Return the shuffled rows of inputs, each with its label or labels last.

    A seed takes them in its `split_order`, which begins with its training set. If seeds have label
    noise and splits of their own, a copy with redrawn labels follows these rows.
    """
    rows = _true_examples(condition)
    if not condition.data.label_noise:
        return rows
    redrawn = rows.copy()
    redrawn[:, -1] = draw(condition.data.seed, LABELS, 0, len(rows)) % np.uint64(condition.classes)
    if condition.data.split == "per-seed":
        return np.concatenate([rows, redrawn])
    return np.where(_is_redrawn(condition)[:, None], redrawn, rows)


def _is_redrawn(condition: Condition) -> np.ndarray:
    """Mark the places in a seed's order at which the label is redrawn.

    They are evenly spaced over the training set, which is in random order. So every training
    fraction has the share `label_noise` of them, to within one example.
    """
    share = Fraction(str(condition.data.label_noise)).limit_denominator(10**9)
    places = np.arange(condition.examples + 1).clip(max=condition.examples - condition.held_out)
    return np.diff(places * share.numerator // share.denominator) > 0


def _true_examples(condition: Condition) -> np.ndarray:
    order = _permutation(condition.data.seed, SPLIT, 0, condition.examples)
    p = condition.p
    if task := condition.task:
        is_whole = task.tokens > 0 and not task.is_regression
        stored = np.frombuffer(held_files.held(task.examples), stored_type(is_whole))
        real = np.float64 if condition.training.precision == "fp64" else np.float32
        return stored.reshape(task.count, -1)[order].astype(np.int64 if is_whole else real)
    if condition.operation == "div":
        a, b = np.divmod(order, p - 1)
        inverses = np.array([pow(divisor, -1, p) for divisor in range(1, p)])
        return np.stack([a, b + 1, a * inverses[b] % p], axis=1)
    a, b = np.divmod(order, p)
    operation = _OPERATIONS[condition.operation]
    return np.stack([a, b, operation(a, b) % p], axis=1)


def inputs_and_labels(rows: Any) -> tuple[Any, Any]:
    """Split examples [..., column] into their inputs [..., input] and their labels [...].

    It takes an array of numpy, torch or JAX. A tensor's labels are made integers.
    """
    labels = rows[..., -1]
    return rows[..., :-1], labels.long() if hasattr(labels, "long") else labels


def divide(condition: Condition, rows: Any) -> tuple[Any, Any]:
    """Copy a tensor of examples into inputs and labels, whatever kind of labels they have.

    Several labels, and a regression's targets, are [example, label].
    """
    count = condition.inputs
    inputs = rows[:, :count].contiguous()
    if condition.is_regression:
        return inputs.long() if condition.tokens else inputs, rows[:, count:]
    labels = rows[:, count:] if condition.labels > 1 else rows[:, count]
    return inputs, labels.long()


def spread_of_targets(condition: Condition) -> float:
    """Return a regression's root mean square distance from its mean target, or 1 if that is 0."""
    targets = _true_examples(condition)[:, condition.inputs :]
    return float(np.sqrt(targets.var(axis=0, dtype=float).sum())) or 1.0


def split_order(condition: Condition, seed: int) -> np.ndarray:
    """Return the order of `examples` for this seed. It is unchanged if all seeds share a split."""
    count = condition.examples
    if condition.data.split == "shared":
        return np.arange(count)
    order = _permutation(condition.data.seed, SPLIT, (seed + 1) * count, count)
    if condition.data.label_noise:
        return order + count * _is_redrawn(condition)  # The redrawn copy follows the true rows.
    return order


def batch_indices(condition: Condition, seed: int, start: int, stop: int) -> np.ndarray:
    """Return one seed's batches for steps `start` to `stop` - 1, as training rows [step, batch].

    The steps must all lie in one stage. A second stage goes on in the first one's random numbers.
    """
    size = condition.training.batch_size
    train_size = condition.stage_at(start).split_sizes[0]
    if condition.training.sampling == "full":
        return np.tile(np.arange(train_size), (stop - start, 1))
    first = (start - condition.first_step) * size
    count = (stop - start) * size
    if condition.training.sampling == "replacement":
        drawn = (draw(seed, BATCHES, first, count) % np.uint64(train_size)).astype(np.int64)
    else:
        epochs = range(first // train_size, (first + count - 1) // train_size + 1)
        drawn = np.concatenate(
            [_permutation(seed, EPOCHS, epoch * train_size, train_size) for epoch in epochs]
        )
        drawn = drawn[first % train_size :][:count]
    return drawn.reshape(-1, size)


def _permutation(seed: int, stream: int, first: int, count: int) -> np.ndarray:
    return np.argsort(draw(seed, stream, first, count), kind="stable")


def draw(seed: int, stream: int, first: int, count: int) -> np.ndarray:
    """Return `count` random 64-bit numbers of one of a seed's streams, from position `first`."""
    block, skip = divmod(first, 4)  # Each value of the counter gives four numbers.
    generator = np.random.Philox(key=seed + (stream << 64), counter=block)
    return generator.random_raw(skip + count)[skip:]

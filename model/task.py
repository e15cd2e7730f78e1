"""A learning task's examples, their split, and the batches that each seed draws.

Random numbers are Philox's raw output. It is addressed by position, so any step's batch can be
drawn without the earlier ones. Unlike the methods of numpy's `Generator`, it is also fixed across
numpy releases.
"""

from typing import Any

import numpy as np

from observables import user_code
from observables.condition import Condition

SPLIT, BATCHES, EPOCHS = range(3)
STORED_TYPE = "<u2"
"""The numpy type in which a user's examples are held and stored."""


def examples(condition: Condition) -> np.ndarray:
    """Return all rows (a, b, label), shuffled. `Condition.splits` says where each set is."""
    order, p = _permutation(condition.data.seed, SPLIT, 0, condition.examples), condition.p
    if condition.task:
        stored = np.frombuffer(user_code.held(condition.task.examples), STORED_TYPE)
        return stored.reshape(-1, 3)[order].astype(np.int64)
    if condition.operation == "div":
        a, b = np.divmod(order, p - 1)
        inverses = np.array([pow(divisor, -1, p) for divisor in range(1, p)])
        return np.stack([a, b + 1, a * inverses[b] % p], axis=1)
    a, b = np.divmod(order, p)
    label = {"add": np.add, "sub": np.subtract, "mul": np.multiply}[condition.operation](a, b) % p
    return np.stack([a, b, label], axis=1)


def inputs_and_labels(rows: Any) -> tuple[Any, Any]:
    """Split examples [..., column] into their inputs [..., input] and their labels [...].

    It takes an array of numpy, torch or JAX. In the first two, the results are views of `rows`.
    """
    return rows[..., :-1], rows[..., -1]


def split_order(condition: Condition, seed: int) -> np.ndarray:
    """Return the order of `examples` for this seed. It is unchanged if all seeds share a split."""
    count = condition.examples
    if condition.data.split == "shared":
        return np.arange(count)
    return _permutation(condition.data.seed, SPLIT, (seed + 1) * count, count)


def batch_indices(condition: Condition, seed: int, start: int, stop: int) -> np.ndarray:
    """Return one seed's batches for steps `start` to `stop` - 1, as training rows [step, batch].

    The steps must all lie in one stage. A second stage goes on in the first one's random numbers.
    """
    size, pool = condition.training.batch_size, condition.stage_at(start).split_sizes[0]
    if condition.training.sampling == "full":
        return np.tile(np.arange(pool), (stop - start, 1))
    first, count = (start - condition.first_step) * size, (stop - start) * size
    if condition.training.sampling == "replacement":
        drawn = (draw(seed, BATCHES, first, count) % np.uint64(pool)).astype(np.int64)
    else:
        epochs = range(first // pool, (first + count - 1) // pool + 1)
        drawn = np.concatenate([_permutation(seed, EPOCHS, n * pool, pool) for n in epochs])
        drawn = drawn[first % pool :][:count]
    return drawn.reshape(-1, size)


def _permutation(seed: int, stream: int, first: int, count: int) -> np.ndarray:
    return np.argsort(draw(seed, stream, first, count), kind="stable")


def draw(seed: int, stream: int, first: int, count: int) -> np.ndarray:
    """Return `count` random 64-bit numbers of one of a seed's streams, from position `first`."""
    block, skip = divmod(first, 4)  # Each value of the counter gives four numbers.
    generator = np.random.Philox(key=seed + (stream << 64), counter=block)
    return generator.random_raw(skip + count)[skip:]

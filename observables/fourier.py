"""The Fourier probe: how much of the token embedding lies in a few frequencies of the group."""

import numpy as np

from observables.experiment.condition import Condition
from observables.experiment.settings import is_prime


def cyclic_order(condition: Condition) -> list[int]:
    """List the tokens in the order of the operation's cyclic group.

    The list is empty where the probe means nothing: for a user's learning task, for a network with
    no known embedding, and for multiplication modulo a composite number.
    """
    p = condition.p
    if condition.task or condition.model.architecture.fourier_weight is None:
        return []
    if condition.operation in ("add", "sub"):
        return list(range(p))
    if not is_prime(p):
        return []
    # The powers of a primitive root give the non-zero tokens, by their discrete logarithm.
    orbits = ([pow(generator, k, p) for k in range(p - 1)] for generator in range(2, p))
    return next(orbit for orbit in orbits if len(set(orbit)) == p - 1)


def top_frequency_share(power: np.ndarray, group_order: int, modes: int) -> np.ndarray:
    """Return the share of the non-constant power that lies in the `modes` strongest frequencies.

    `power[..., k]` is a real FFT's squared magnitude at k = 0 .. group_order // 2. If it is
    [seed, neuron, k], each neuron has strongest frequencies of its own.
    """
    folded = np.array(power[..., 1:], dtype=float)
    if group_order % 2 == 0:
        folded[..., -1] /= 2  # Every other frequency stands for both k and -k.
    axes = (1, 2) if folded.ndim == 3 else -1
    with np.errstate(invalid="ignore"):
        return np.sort(folded)[..., -modes:].sum(axis=axes) / folded.sum(axis=axes)

"""How many of a learning task's examples fall into each set, and how many a log passes over."""

import math
from decimal import Context, Decimal
from typing import NamedTuple

from observables.experiment.settings import DataSettings, ObservableSettings

_EXACT = Context(prec=40)  # Whatever precision a notebook has set.


class SplitSizes(NamedTuple):
    """The numbers of examples in the training, probe and evaluation sets."""

    train: int
    probe: int
    test: int


LEAST = SplitSizes(train=1, probe=2, test=1)
"""The smallest sets that can be used. A covariance takes two examples."""


def part(share: float, whole: int) -> int:
    """Return `share` of `whole`, rounded down.

    The arithmetic is decimal, because in binary 0.6 * 25 could fall just short of 15.
    """
    return int(_EXACT.multiply(Decimal(str(share)), whole))


def divide(examples: int, fraction: float, held_out: int, data: DataSettings) -> SplitSizes:
    """Count the sets' examples, of which `held_out` are trained on in no stage.

    A held-out probe takes its examples from the evaluation set, and a fixed one takes any.
    """
    train = part(fraction, examples)
    if data.probe == "fixed":
        return SplitSizes(train, min(data.probe_max, examples), held_out)
    probe = min(data.probe_max, part(data.probe_share, held_out))
    return SplitSizes(train, probe, held_out - probe)


def count_logged(
    examples: int, sizes: SplitSizes, data: DataSettings, observables: ObservableSettings
) -> int:
    """Return the most examples that a log passes over, for all of a condition's seeds together."""
    most = observables.accuracy_max
    if not most:
        return examples
    probe = sizes.probe if observables.spectrum else 0
    if data.split == "shared":
        return min(examples, min(most, sizes.train) + probe + min(most, sizes.test))
    if probe and data.probe == "held-out":  # Together, the seeds' probes lie everywhere.
        return examples
    # A seed finds fewer than `most` where it expects this many with a chance below 1e-12.
    expected = most + 10 * math.sqrt(most) + 50
    needed = math.ceil(expected * examples / min(sizes.train, sizes.test))
    return min(examples, max(probe, needed))

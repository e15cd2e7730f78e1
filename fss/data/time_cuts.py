"""The shorter runs that a seed's row also describes, by cutting its trajectory off early."""

from typing import NamedTuple


class TimeCut(NamedTuple):
    """A point in training at which observables are also recorded, in columns such as `htc_half`."""

    name: str
    share: float
    """The share of `max_steps` that has passed."""

    def column(self, observable: str) -> str:
        return f"{observable}_{self.name}"


QUARTER = TimeCut("quarter", 0.25)
HALF = TimeCut("half", 0.5)
CUTS = (QUARTER, HALF)

ACCURACY = "test_accuracy"
DOUBLINGS = (TimeCut("eighth", 0.125), *CUTS)
"""The times at which `ACCURACY` is recorded, to show how the gap between two starts closes."""

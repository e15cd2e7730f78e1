"""The shorter runs that a seed's row also describes: its trajectory, cut off early."""

from typing import NamedTuple


class TimeCut(NamedTuple):
    name: str
    share: float
    """Of `max_steps`."""

    def column(self, observable: str) -> str:
        return f"{observable}_{self.name}"


QUARTER, HALF = TimeCut("quarter", 0.25), TimeCut("half", 0.5)
CUTS = (QUARTER, HALF)

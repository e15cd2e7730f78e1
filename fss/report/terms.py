"""The report's words for things, each explained where it first appears."""

from fss.data.grids import Grid
from observables import grokking

_IN_FULL = {
    "HTC": (
        "the head–tail contrast (HTC: how much of a network's representation lies in its few "
        "strongest directions)"
    ),
    "f": "training fraction f",
    "p": "size p",
}

LEGEND = (
    "Brackets are 95% intervals. The audit is our test of a transition, with measured error rates. "
    "The paper's rules are those of Bi et al. (arXiv:2603.24746)."
)
OF_NETWORKS = (
    "A seed is one trained network, and a condition is all the seeds at one point of the grid. A "
    "seed generalises when it is first right on nearly all held-out examples."
)
PHASES = {
    grokking.NO_MEMORISATION: "never fit",
    grokking.MEMORISATION_ONLY: "only memorise",
    grokking.GROKKING: "grok long after fitting",
    grokking.INSTANT: "grok soon after fitting",
    grokking.DIVERGED: "diverge",
}
"""What the seeds do in each phase, as the phase map and its table say it."""


class Names:
    """The names of one grid's size, control and value, for use in consecutive sentences.

    For trained networks, a name such as HTC is explained on its first use, and short from then on.
    """

    def __init__(self, grid: Grid) -> None:
        self._labels = grid.labels
        self._of_networks = grid.training is not None
        self._explained: set[str] = set()

    def size(self) -> str:
        return self._name(self._labels.size)

    def control(self) -> str:
        return self._name(self._labels.control)

    def value(self) -> str:
        name = self._name(self._labels.value)
        if self._of_networks and self._labels.value in _IN_FULL:
            return name
        return f"the column “{name}”"

    def _name(self, label: str) -> str:
        is_new = self._of_networks and label not in self._explained
        self._explained.add(label)
        return _IN_FULL.get(label, label) if is_new else label

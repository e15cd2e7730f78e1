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
TABLE_1 = (
    "The rows from the Binder crossing on follow the paper's rules. A resample draws "
    "the seeds again, with replacement. "
    "With m for the judged value, U₄ = 1 − ⟨m⁴⟩ / 3⟨m²⟩² is the Binder cumulant, and "
    "f_c is where its curves for different sizes cross. The susceptibility χ is a multiple of the "
    "variance of m, and its peak grows as size to the power γ/ν. ΔAIC is how much better that "
    "power fits than a curve that levels off, as at a crossover (a smooth change)."
)
THRESHOLD = (
    "A midpoint is the control at which a mean is halfway up its rise. The width runs from a "
    "quarter of that rise to three quarters, and the relative width is that over the midpoint. "
    "For trained networks, slopes are those of the mean held-out accuracy. Each holds only over "
    "the sizes and steps that it names."
)
TWO_STARTS = (
    "One start is ordered and the other disordered; an ordered network already generalises, and is "
    "then given less data. The gap is the distance between their midpoints. It closes if both near "
    "one threshold, and no finite run can show that it never will."
)
ORDER = (
    "At a first-order transition the samples split into two groups. The table tests that at each "
    "size's likeliest control: by the modes of a kernel density estimate, by the widest gap in "
    "standard deviations, and by Hartigan's dip, with the chance that one group would show it."
)
EXPONENTS = (
    "At a continuous transition, its width shrinks as size to the power −1/ν, and m at f_c as size "
    "to the power −β/ν. These estimates assume one, and play no part in the verdict."
)
PHASES = {
    grokking.NO_MEMORISATION: "never fit",
    grokking.MEMORISATION_ONLY: "only memorise",
    grokking.GROKKING: "grok long after fitting",
    grokking.INSTANT: "grok soon after fitting",
    grokking.DIVERGED: "diverge",
}


class Names:
    """The names of one grid's size, control and value, for use in consecutive sentences.

    For trained networks, a name such as HTC is explained on its first use, and short from then on.
    """

    def __init__(self, grid: Grid) -> None:
        self._labels, self.of_networks = grid.labels, grid.training is not None
        self._explained: set[str] = set()

    def size(self) -> str:
        return self._name(self._labels.size)

    def control(self) -> str:
        return self._name(self._labels.control)

    def value(self) -> str:
        name = self._name(self._labels.value)
        return (
            name if self.of_networks and self._labels.value in _IN_FULL else f"the column “{name}”"
        )

    def _name(self, label: str) -> str:
        is_new = self.of_networks and label not in self._explained
        self._explained.add(label)
        return _IN_FULL.get(label, label) if is_new else label

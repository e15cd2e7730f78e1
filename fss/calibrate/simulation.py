"""A simulated study, which grows by whatever design the policy chooses next."""

import zlib

import numpy as np
import pandas as pd

from fss.advice import rounds
from fss.advice.scope import Design, SampleScope, Scope
from fss.advice.situation import Situation
from fss.calibrate.learners import Learner, LearnerScope
from fss.calibrate.system import Sampled, System
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.verdict.rules import Rules


class Simulation:
    """Draws one system's samples as they are asked for, and keeps those that it has drawn."""

    def __init__(
        self,
        system: Sampled | Learner,
        scope: Scope,
        random: np.random.Generator,
        rules: Rules,
        is_campaign: bool = True,
    ) -> None:
        self._system, self._random, self._rules = system, random, rules
        self._is_campaign, self._key = is_campaign, int(random.integers(2**32))
        self._drawn = Design()
        self._parts: list[tuple[np.ndarray, ...]] = []
        self.scope = scope
        self.question: rounds.Question = "transition" if isinstance(system, System) else "threshold"

    @classmethod
    def of(
        cls,
        system: Sampled | Learner,
        count: int,
        numbers: tuple[int, ...],
        rules: Rules,
        is_campaign: bool,
    ) -> "Simulation":
        """Begin with the system's own grid, at `count` samples a cell. `numbers` seed it."""
        random = np.random.default_rng([zlib.crc32(system.name.encode()), *numbers])
        if isinstance(system, Learner):
            return cls(system, LearnerScope(), random, rules, is_campaign)
        cells = ((float(size), float(x)) for size in system.sizes for x in system.controls_at(size))
        scope = SampleScope(Design(dict.fromkeys(cells, count)))
        return cls(system, scope, random, rules, is_campaign)

    def after(self, design: Design) -> Situation:
        """Sample what this design adds to the last one, and return what is then known."""
        system = self._system
        if isinstance(system, Learner):
            grid = system.grid(design, self._key, self._is_campaign)
            return Situation(grid, self.scope, self._rules)
        for (size, control), seeds in design.seeds.items():
            if len(new := np.arange(self._drawn.seeds.get((size, control), 0), seeds)):
                values = system.sampler(self._random, int(size), control, len(new))
                self._parts.append(np.broadcast_arrays(size, control, new, values))
        self._drawn = design
        rows = pd.DataFrame(np.hstack(self._parts).T, columns=["size", "control", "seed", "value"])
        grid = Grid("", rows, Columns(), is_campaign=self._is_campaign)
        if isinstance(system, System):  # A few samples of a magnet may all be 0 or 1.
            return Situation(grid, self.scope, self._rules, system.dimension, ignore_outcomes=True)
        return Situation(grid, self.scope, self._rules)

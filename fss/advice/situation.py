"""What is known about one grid, as the basis for choosing what to sample next."""

import dataclasses
from functools import cached_property

import numpy as np
import pandas as pd

from fss.advice.accuracy import Accuracy
from fss.advice.scope import Design, Scope, design_of, stride_of
from fss.data.grids import Grid
from fss.data.time_cuts import ACCURACY, HALF
from fss.data.training_record import TrainingRecord
from fss.stats.posterior import Posterior, Tally
from fss.verdict.analysis import Analysis, analyse, study_of
from fss.verdict.chains import Networks
from fss.verdict.conclusions import Threshold
from fss.verdict.rules import Rules
from fss.verdict.threshold import ThresholdFit
from fss.verdict.validity import Fitting

LOCATED = 6
"""With this much `Posterior.information`, a size's threshold has been found."""
_SMOOTH = 0.2
"""A rise is smooth if its `Accuracy.dispersions` is below this."""
FIRM_LEVEL = 0.5
"""A verdict on the threshold is firm if it also holds at this share of its level."""


class Situation:
    """One grid's design, posteriors and verdicts, with the scope within which it may grow.

    It is in charge of saying which sizes are worth more samples, and where their thresholds are
    likely to lie. The posteriors and the verdicts are computed on first use.
    """

    def __init__(
        self,
        grid: Grid,
        scope: Scope,
        rules: Rules,
        dimension: float | None = None,
        *,
        analysis: Analysis | None = None,
        ignore_outcomes: bool = False,
    ) -> None:
        """Describe a grid that may grow within `scope`, and is judged by `rules` and `dimension`.

        A caller that has the grid's `analysis` already passes it, to save computing it again.
        `ignore_outcomes` keeps values that happen all to be 0 or 1 from counting as yes or no.
        """
        self.grid, self.scope, self.rules, self.dimension = grid, scope, rules, dimension
        self.design: Design = design_of(grid)
        self._given_analysis, self._ignores_outcomes = analysis, ignore_outcomes

    @cached_property
    def analysis(self) -> Analysis:
        return self._given_analysis or analyse(self.grid, self.rules, self.dimension)

    @property
    def threshold(self) -> Threshold:
        """The threshold's verdict. Like `fit` and `stricter`, it needs a grid with outcomes."""
        return self._judgement[1]

    @property
    def fit(self) -> ThresholdFit:
        return self._judgement[0]

    @cached_property
    def stricter(self) -> Threshold:
        """The threshold's verdict at `FIRM_LEVEL` times the level."""
        return self._judge(dataclasses.replace(self.rules, alpha=FIRM_LEVEL * self.rules.alpha))[1]

    @cached_property
    def _judgement(self) -> tuple[ThresholdFit, Threshold]:
        if (given := self._given_analysis) and given.threshold and given.verdict.threshold:
            return given.threshold, given.verdict.threshold
        return self._judge(self.rules)

    def _judge(self, rules: Rules) -> tuple[ThresholdFit, Threshold]:
        """Fit and judge the threshold, without the cost of running the audit."""
        study, record = study_of(self.grid, rules, None), self.grid.training
        if record is None:
            return (fit := ThresholdFit.of(study)), fit.verdict
        networks = Networks(self.grid, record, study)
        assert networks.threshold and networks.threshold_verdict
        return networks.threshold, networks.threshold_verdict

    @cached_property
    def outcomes(self) -> pd.Series | None:
        """Each row's outcome as 1 or 0, or None if the grid has no yes-or-no outcomes.

        A seed that diverged counts as one that did not generalise.
        """
        if self._ignores_outcomes:
            return None
        if record := self.grid.training:
            return record.generalised().fillna(0) if record.has_outcomes else None
        return self.grid.rows["value"] if self.grid.is_yes_or_no else None

    @cached_property
    def direction(self) -> int:
        """The sign of the trend in the outcomes: 1 if yeses grow with the control, else −1."""
        record = self.grid.training
        if self.outcomes is None or (record and record.axes.control == "fraction"):
            return 1
        if record and self.outcomes.nunique() == 1:
            return self._direction_to_try(record, all_generalise=bool(self.outcomes.all()))
        return self._trend_in(self.outcomes - 0.5)

    def _trend_in(self, values: pd.Series) -> int:
        rows = self.grid.rows
        along = rows["control"] - rows.groupby("size")["control"].transform("mean")
        return -1 if (along * values).sum() < -1e-9 else 1

    def _direction_to_try(self, record: TrainingRecord, all_generalise: bool) -> int:
        """Guess the direction while all outcomes are the same.

        The easier side is where seeds generalise sooner, or come nearer to it. Once the search has
        reached the limit to which that guess leads, it turns to the other.
        """
        hint = record.column("generalise_step" if all_generalise else ACCURACY)
        sign = -1 if all_generalise else 1
        guess = 1 if hint is None else self._trend_in(sign * hint.astype(float).rank())
        size = self.design.sizes[0]
        behind, ahead = self.scope.limits(size)[:: sign * guess]
        tried = self.design.controls(size)
        return -guess if ahead in tried and behind not in tried else guess

    @cached_property
    def posteriors(self) -> dict[float, Posterior]:
        """The posterior of each size's threshold. There are none without outcomes."""
        if self.outcomes is None:
            return {}
        tallies = self._tallies(self.outcomes)
        return {size: self.posterior_of(size, tally) for size, tally in tallies.items()}

    @cached_property
    def accuracy(self) -> Accuracy | None:
        return Accuracy.of(self.grid)

    @cached_property
    def judged(self) -> dict[float, Posterior]:
        """For each active size, the posterior of the curve whose width decides the sharpness.

        That is the rise of the held-out accuracy where it is known, and otherwise the threshold.
        """
        rises = self.accuracy.tallies if self.accuracy else {}
        return {
            size: self.posterior_of(size, rises[size]) if size in rises else self.posteriors[size]
            for size in self.active
        }

    def is_smooth(self, size: float) -> bool:
        """Return whether all of a size's seeds follow nearly the same rise of accuracy."""
        return self.accuracy is not None and self.accuracy.dispersions.get(size, 1) < _SMOOTH

    def earlier_tally(self, size: float) -> Tally:
        """Return a size's outcomes as they were halfway through its training."""
        return self._earlier_tallies[size]

    def posterior_of(self, size: float, tally: Tally) -> Posterior:
        return Posterior.of(tally, self._search_range(size, tally), self.direction)

    @cached_property
    def _earlier_tallies(self) -> dict[float, Tally]:
        assert self.grid.training is not None
        return self._tallies(self.grid.training.generalised(HALF.share).fillna(0))

    def _tallies(self, outcomes: pd.Series) -> dict[float, Tally]:
        cells = outcomes.groupby(self.grid.cells).agg(["sum", "count"]).reset_index()
        return {
            float(size): Tally(*own[["control", "sum", "count"]].to_numpy(float).T)
            for size, own in cells.groupby("size")
        }

    def _search_range(self, size: float, tally: Tally) -> tuple[float, float]:
        """Return the least and the greatest control at which to look for this size's threshold.

        For trained networks, the search goes beyond the controls tried by one stride at a time,
        which for fractions is a factor of two. A leap to a limit would leave a handful of examples
        on one side of the split, or let training diverge. That tells little of the threshold, and
        gives outlying values of every observable.

        A range from 0 has no logarithm, so it ends one stride past the threshold. Otherwise a
        threshold near 0 would be lost in it.
        """
        low, high = self.scope.limits(size)
        least, greatest = tally.controls[[0, -1]]
        if (record := self.grid.training) and least >= 0 and greatest > 0:
            asked = (control for _, control in self.scope.asked.seeds)
            stride = 2 if record.axes.control == "fraction" else stride_of(asked)
            rises = self.direction == 1
            if tally.mostly_yes[0] == rises:
                low = max(low, least / stride)
            if tally.mostly_yes[-1] != rises:
                high = min(high, greatest * stride)
            elif low == 0 and len(short := np.flatnonzero(tally.mostly_yes != rises)):
                high = min(high, tally.controls[short[-1] + 1] * stride)
        return low, high

    @cached_property
    def unfit(self) -> set[float]:
        """The sizes at which the networks just short of the threshold do not even memorise."""
        if (record := self.grid.training) is None:
            return set()
        trained = (Fitting.of(self.grid, record).seeds & record.survived).groupby(self.grid.cells)
        shares, unfit_sizes = trained.mean(), set()
        for size, posterior in self.posteriors.items():
            failing = posterior.tally.controls[posterior.tally.mostly_no][:: self.direction]
            if len(failing) and shares[size, failing[-1]] <= 0.5:
                unfit_sizes.add(size)
        return unfit_sizes

    @cached_property
    def beyond(self) -> set[float]:
        """The sizes whose threshold lies past the control's limits."""
        out_of_reach = set()
        for size, posterior in self.posteriors.items():
            tally = posterior.tally
            hardest, easiest = self.scope.limits(size)[:: self.direction]
            too_easy = hardest in tally.controls[tally.mostly_yes]
            if too_easy or (easiest in tally.controls and tally.mostly_no.all()):
                out_of_reach.add(size)
        return out_of_reach

    @cached_property
    def active(self) -> list[float]:
        """The sizes that are worth more samples."""
        return [size for size in self.design.sizes if size not in self.unfit | self.beyond]

    @property
    def unlocated(self) -> list[float]:
        """The active sizes whose outcomes do not yet say where the threshold is."""
        return [size for size in self.active if self.posteriors[size].information < LOCATED]

    @property
    def may_grow(self) -> bool:
        """Whether the largest size so far has networks that fit, some of which generalise.

        Only a larger p is sure to be harder. So along any other size, such as the width, all the
        sizes that the user asked for are tried.
        """
        largest, record = self.design.sizes[-1], self.grid.training
        if record and record.axes.size != "p" and largest < self.scope.asked.sizes[-1]:
            return True
        return largest in self.active and bool(self.posteriors[largest].tally.yeses.any())

    def expected_midpoint(self, size: float) -> float | None:
        """Predict the threshold's midpoint at a new size, or return None if nothing predicts it.

        It follows the power law through the two nearest sizes whose outcomes bracket a positive
        midpoint. If there is only one such size, the prediction is that size's midpoint.
        """
        bracketed = (x for x in self.active if self.posteriors[x].tally.brackets_the_midpoint)
        known = [x for x in bracketed if self.posteriors[x].midpoint > 0]
        if not (nearest := sorted(known, key=lambda each: abs(np.log(each / size)))[:2]):
            return None
        midpoints = np.log([self.posteriors[each].midpoint for each in nearest])
        line = np.polyfit(np.log(nearest), midpoints, len(nearest) - 1)
        return float(np.exp(np.polyval(line, np.log(size))))

"""What training left behind for one grid, beyond the values that are judged."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fss.data import censoring
from fss.data.summaries import ORDER_PARAMETER, TIMES
from fss.data.time_cuts import ACCURACY, DOUBLINGS, HALF
from observables import grokking
from observables.experiment import protocols
from observables.experiment.axes import Axes
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.settings import GENERALISED, MAX_STEPS, RANDOM, default_of


@dataclass(frozen=True)
class TrainingRecord:
    """What is known of a grid whose samples are trained networks.

    The fields from `planned` on come from a sweep's `Tables`. They are empty for a grid that was
    read from a seed table alone.
    """

    sweep: str
    variant: str
    operation: str
    weight_decay: float | None
    """The weight decay that the seeds share, or None if it is an axis."""
    scan: str
    """What else tells the grid from its sweep's others, as in `model.width=16`."""
    seeds: pd.DataFrame
    """The grid's rows of the seed table."""
    observable: str
    """The column of `seeds` that is judged."""
    has_outcomes: bool
    """Whether it is known which seeds generalised. A seed table made by hand may not say."""
    settings: dict[str, Any] | None
    """The settings that differ from the paper's, or None if they are not known.

    Of a setting that differs between the sizes, these hold the greatest value.
    """
    complete: bool
    """Whether all of the grid's conditions are finished."""
    axes: Axes = Axes()
    by_size: dict[str, dict[float, Any]] = field(default_factory=dict)
    """The value at each size of every setting that differs between the sizes."""
    sized_by: str = "p"
    """The column whose values are those sizes. It is p, or else the size axis."""
    start: str = RANDOM
    failed_starts: int = 0
    """The number of seeds that `seeds` leaves out, because their first stage did not generalise."""
    undersized_probe: Condition | None = None
    """A condition whose probe was too small for its spectrum. `seeds` then has no HTC at all."""
    other_start: "TrainingRecord | None" = None
    """The record of the generalised start, if the grid has both. This one is then the random."""
    planned: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["p", "fraction", "state", "file_state"])
    )
    """The grid's rows of `Tables.conditions`, finished or not."""
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    single_seeds: pd.DataFrame = field(default_factory=pd.DataFrame)
    entries: tuple[Entry, ...] = ()
    attempts: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The whole sweep's `Tables.provenance`."""

    @property
    def steps_by_size(self) -> dict[float, int]:
        """The `max_steps` of each size, if the settings give different ones, or else empty."""
        return self.by_size.get(MAX_STEPS, {})

    @property
    def of_each_start(self) -> list["TrainingRecord"]:
        return [self, self.other_start] if self.other_start else [self]

    def settings_at(self, size: float) -> dict[str, Any]:
        """Return the `settings` of one size. A new one gets those of the largest."""
        settings = dict(self.settings or {})
        for path, values in self.by_size.items():
            settings[path] = values.get(size, values[max(values)])
        return settings

    @property
    def judges_order_parameter(self) -> bool:
        return self.observable == ORDER_PARAMETER

    @property
    def protocol(self) -> protocols.Protocol:
        return protocols.nearest(self.settings or {})

    @property
    def has_usual_axes(self) -> bool:
        return self.axes == Axes()

    @property
    def is_commutative(self) -> bool:
        return self.operation in ("add", "mul")

    @property
    def missing(self) -> list[str]:
        """A description of each condition that is not finished."""
        others = [axis for axis in self.axes if axis not in Axes() and axis in self.planned]
        descriptions = []
        for record in self.of_each_start:
            for _, row in record.planned.query("state != 'done'").iterrows():
                words = [f"p={row.p} f={row.fraction:g}"]
                words += [f"{axis}={row[axis]:g}" for axis in others]
                if record.start == GENERALISED:
                    words.append(f"start={GENERALISED}")
                words.append(f"({row.state})")
                descriptions.append(" ".join(words))
        return descriptions

    @property
    def outlived_files(self) -> pd.Series:
        """How many finished conditions are known only from kept results, by their files' state."""
        done = pd.concat(record.planned for record in self.of_each_start).query("state == 'done'")
        return done.query("file_state != 'sound'").value_counts("file_state")

    @property
    def cells_without_files(self) -> set[tuple[float, float]]:
        """The size and the control of each condition that has no sound, finished file."""
        lost = self.planned.query("file_state != 'sound'")
        sizes = lost[self.axes.size].astype(float)
        controls = lost[self.axes.control].astype(float)
        return set(zip(sizes, controls, strict=True))

    def column(self, name: str) -> pd.Series | None:
        """Return a column of `seeds`, or None if it is absent or no seed has a value in it."""
        values = self.seeds.get(name)
        return values if values is not None and values.notna().any() else None

    def values(self, name: str) -> pd.Series:
        """Return a column to be judged, as floats, with any infinite times capped."""
        return censoring.capped(self.uncapped(name), self.seeds[self.axes.size])

    def uncapped(self, name: str) -> pd.Series:
        """Return a column as floats.

        In a column of event times, a seed that never reached the event gets its budget, or
        infinity if that is not known. One that diverged gets NaN.
        """
        values = self.seeds[name].astype(float)
        if name in TIMES:
            ends = self.seeds.get(MAX_STEPS, np.inf) if self.budgets is None else self.budgets
            return values.fillna(ends).where(self.survived)
        # In a sweep's own tables, an infinity is an overflow and no time.
        return values.where(np.isfinite(values)) if self.entries else values

    @property
    def survived(self) -> pd.Series:
        """For each seed, whether it did not diverge."""
        return self.seeds["phase"] != grokking.DIVERGED

    @property
    def fitted(self) -> pd.Series:
        """For each seed, False if it is known never to have fitted its training set."""
        failed = self.seeds["phase"] == grokking.NO_MEMORISATION
        if "train_accuracy" in self.seeds:
            falls_short = self.seeds["train_accuracy"] <= self.setting("observables.train_accuracy")
            failed |= (self.seeds["phase"] == "") & falls_short
        return ~failed

    @cached_property
    def in_fitted_condition(self) -> pd.Series:
        """For each seed, whether most seeds of its condition fitted their training set."""
        fitted = self.fitted.astype(float).where(self.survived)
        shares = fitted.groupby([self.seeds[axis] for axis in self.axes]).transform("mean")
        return ~(shares <= 0.5)

    @cached_property
    def budgets(self) -> pd.Series | None:
        """For each seed, the steps that it had in which to generalise.

        It is None if they are unknown, or are an axis. Without settings, a size's budget is the
        longest training of its seeds that failed, since only success ends training early.
        """
        if MAX_STEPS in self.axes:
            return None
        sizes = self.seeds[self.sized_by].astype(float)
        if self.settings is not None:
            return sizes.map(self.steps_by_size).astype(float).fillna(self.setting(MAX_STEPS))
        steps = self.column("steps")
        if steps is None:
            return None
        steps = steps.astype(float)
        has_failed = pd.Series(False, steps.index)
        if self.has_outcomes:
            has_failed = self.generalised().eq(0)
        longest = steps.groupby(sizes).transform("max")
        return longest.where(has_failed.groupby(sizes).transform("any")).fillna(steps.max())

    @property
    def budget(self) -> float | None:
        """The greatest of the `budgets`, or None if they are not known."""
        if self.budgets is None:
            return None
        return float(self.budgets.max() if self.settings is None else self.setting(MAX_STEPS))

    def setting(self, path: str) -> Any:
        """Return a setting such as `training.max_steps`, or the paper's if it is not known."""
        return (self.settings or {}).get(path, default_of(path))

    @property
    def generalise_steps(self) -> pd.Series:
        """For each seed, the step at which it first passed the mark, or NaN if it never did.

        A table without that column gives its `grok_step`. So does a generalised start, which
        begins above the mark, and has a `grok_step` only if it also ends there.
        """
        if "grok_step" in self.seeds and (
            self.start == GENERALISED or self.column("generalise_step") is None
        ):
            return self.seeds["grok_step"].astype(float)
        return self.seeds["generalise_step"].astype(float)

    def generalised(self, share: float = 1) -> pd.Series:
        """Return 1 for each seed that generalised within this share of its budget, and otherwise 0.

        A seed that diverged gets NaN. A generalised start counts if it was still accurate by then.
        """
        steps = self.generalise_steps
        in_time = steps.notna()
        if share != 1 and self.start == GENERALISED:
            cut = next(cut for cut in DOUBLINGS if cut.share == share)
            accuracy = self.column(cut.column(ACCURACY))
            if accuracy is not None:
                in_time = accuracy > self.setting("observables.grok_accuracy")
        elif share != 1:
            in_time = steps <= share * (0 if self.budgets is None else self.budgets)
        return in_time.astype(float).where(self.survived)

    def timed_like(self, values: pd.Series) -> str | None:
        """Name the column most correlated with `values`, of those also recorded at half time."""
        names = [name for name in self.seeds if self.column(HALF.column(name)) is not None]
        varied = [name for name in names if self.seeds[name].std() > 0 and values.std() > 0]
        with np.errstate(invalid="ignore", divide="ignore"):
            likeness = {name: abs(self.seeds[name].corr(values)) for name in varied}
        return max(likeness, key=likeness.__getitem__, default=None)

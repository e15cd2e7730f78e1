"""What training left behind for one grid, beyond the values that are judged."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fss.data.axes import Axes
from fss.data.summaries import ORDER_PARAMETER, TIMES
from fss.data.time_cuts import HALF
from observables import grokking
from observables.condition import Condition
from observables.files.manifest import Entry


@dataclass(frozen=True)
class TrainingRecord:
    sweep: str
    variant: str
    operation: str
    weight_decay: float | None
    """None if it is an axis."""
    scan: str
    """What else tells the grid from its sweep's others, as in `model.width=16`."""
    seeds: pd.DataFrame
    """The grid's rows of the seed table."""
    observable: str
    """The column of `seeds` that is judged."""
    has_outcomes: bool
    """Whether it is known which seeds grokked. A seed table made by hand may not say."""
    settings: dict[str, Any] | None
    """Those that differ from the protocol's; None if they are not known."""
    complete: bool
    axes: Axes = Axes()
    planned: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["p", "fraction", "state", "file_state"])
    )
    """The sweep's conditions in this grid, finished or not. This and the rest need a sweep."""
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    single_seeds: pd.DataFrame = field(default_factory=pd.DataFrame)
    entries: tuple[Entry, ...] = ()
    attempts: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The whole sweep's provenance."""

    @property
    def judges_order_parameter(self) -> bool:
        return self.observable == ORDER_PARAMETER

    @property
    def has_usual_axes(self) -> bool:
        return self.axes == Axes()

    @property
    def is_commutative(self) -> bool:
        return self.operation in ("add", "mul")

    @property
    def missing(self) -> list[str]:
        others = [axis for axis in self.axes if axis not in Axes() and axis in self.planned]
        return [
            " ".join(
                [
                    f"p={row.p} f={row.fraction:g}",
                    *(f"{k}={row[k]:g}" for k in others),
                    f"({row.state})",
                ]
            )
            for _, row in self.planned.query("state != 'done'").iterrows()
        ]

    @property
    def outlived_files(self) -> pd.Series:
        """How many finished conditions are known only from kept results, by their files' state."""
        return self.planned.query("state == 'done' and file_state != 'sound'").value_counts(
            "file_state"
        )

    def column(self, name: str) -> pd.Series | None:
        """None if no seed has a value in it."""
        found = self.seeds.get(name)
        return found if found is not None and found.notna().any() else None

    def values(self, name: str) -> pd.Series:
        """A column to judge. A seed that has not got there in time counts with all its steps."""
        values = self.seeds[name].astype(float)
        if name in TIMES and (budget := self.budget) is not None:
            return values.fillna(budget).where(self.survived)
        return values

    @property
    def survived(self) -> pd.Series:
        """False for a seed that diverged."""
        return self.seeds["phase"] != grokking.DIVERGED

    @property
    def fitted(self) -> pd.Series:
        """False for a seed that is known never to have fitted its training set."""
        failed = self.seeds["phase"] == grokking.NO_MEMORISATION
        if "train_accuracy" in self.seeds:
            falls_short = self.seeds["train_accuracy"] <= self.setting("observables.train_accuracy")
            failed |= (self.seeds["phase"] == "") & falls_short
        return ~failed

    @property
    def budget(self) -> float | None:
        """The steps that a seed had in which to generalise."""
        if "training.max_steps" in self.axes:
            return None
        if self.settings is not None:
            return float(self.setting("training.max_steps"))
        return None if (steps := self.column("steps")) is None else float(steps.max())

    def setting(self, path: str) -> Any:
        """Where the settings are not known, it is the protocol's."""
        section, name = path.split(".")
        return (self.settings or {}).get(path, getattr(getattr(Condition, section), name))

    def grokked(self, share: float = 1) -> pd.Series:
        """1 or 0 for each seed, after this share of the steps. NaN for one that diverged."""
        steps = self.seeds["grok_step"].astype(float)
        in_time = steps.notna() if share == 1 else steps <= share * (self.budget or 0)
        return in_time.astype(float).where(self.survived)

    def timed_like(self, values: pd.Series) -> str | None:
        """Of the columns also measured at half the steps, the one most like these values."""
        names = [name for name in self.seeds if self.column(HALF.column(name)) is not None]
        varied = [name for name in names if self.seeds[name].std() > 0 and values.std() > 0]
        with np.errstate(invalid="ignore", divide="ignore"):
            likeness = {name: abs(self.seeds[name].corr(values)) for name in varied}
        return max(likeness, key=likeness.__getitem__, default=None)

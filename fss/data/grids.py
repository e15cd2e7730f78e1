"""The grid, which is the input of every analysis."""

from dataclasses import dataclass, field

import pandas as pd

from fss.data.bands import Curve
from fss.data.censoring import Censoring
from fss.data.columns import Columns
from fss.data.histories import Histories
from fss.data.passages import Passages
from fss.data.training_record import TrainingRecord
from fss.stats.samples import Samples

AXES = ["size", "control", "seed"]
"""The columns of `Grid.rows` that identify a sample."""


@dataclass(frozen=True)
class Grid:
    """Samples over sizes and controls, which get one verdict."""

    name: str
    rows: pd.DataFrame
    """A row for each sample, with the columns size, control, seed and value. A value may be NaN."""
    labels: Columns
    """What the user calls those four columns. A table of runs may have no size or control."""
    training: TrainingRecord | None = None
    """What else is known, if the samples are trained networks."""
    censoring: Censoring | None = None
    """What was done to make the values finite, if some were times with no known end."""
    histories: Histories | None = None
    """The values on which a threshold is measured, if there are any."""
    passages: Passages | None = None
    """When each run generalised, if that is known."""
    source: str = ""
    """The name of the sweep or the table that it is part of."""
    point: dict[str, float | str] = field(default_factory=dict)
    """Its value of each coordinate that may tell it from the other grids of its source."""
    curves: tuple[Curve, ...] = ()
    """The training curves of a table's cells. A sweep's are in `training`."""
    notes: tuple[str, ...] = ()
    """Sentences on what was assumed in reading a table."""

    @property
    def starts(self) -> tuple[str, str] | None:
        """The names of both starts, if there are two. `rows` then holds the disordered one's."""
        return self.histories.starts if self.histories else None

    @property
    def operation(self) -> str | None:
        return self.training.operation if self.training else None

    @property
    def title(self) -> str:
        return f"{self.name} {self.operation}" if self.operation else self.name

    @property
    def complete(self) -> bool:
        """Whether all its conditions are finished. A table of samples is always complete."""
        return self.training is None or self.training.complete

    @property
    def sizes(self) -> list[float]:
        """The sizes that were asked for, with or without samples."""
        sizes = set(self.rows["size"])
        if self.training:
            sizes.update(self.training.planned.get(self.training.axes.size, ()))
        return sorted(sizes)

    @property
    def controls(self) -> list[float]:
        controls = set(self.rows["control"])
        if self.training:
            controls.update(self.training.planned.get(self.training.axes.control, ()))
        return sorted(controls)

    @property
    def has_values(self) -> bool:
        return bool(self.rows["value"].notna().any())

    @property
    def cells(self) -> list[pd.Series]:
        """The keys with which `groupby` splits the rows into cells."""
        return [self.rows["size"], self.rows["control"]]

    @property
    def is_yes_or_no(self) -> bool:
        return self.has_values and bool(self.rows["value"].dropna().isin((0, 1)).all())

    def samples(self, values: pd.Series | None = None) -> Samples:
        """Group the grid's values, or other `values` for the same rows, into cells without NaN."""
        if values is None:
            values = self.rows["value"]
        columns = [self.rows["size"], self.rows["control"], self.rows["seed"], values]
        return Samples.from_columns(*(column.to_numpy(float) for column in columns))

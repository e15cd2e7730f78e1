"""A grid: samples over sizes × controls, which get one verdict."""

from dataclasses import dataclass

import pandas as pd

from fss.data.columns import Columns
from fss.data.training_record import TrainingRecord
from fss.stats.samples import Samples

AXES = ["size", "control", "seed"]


@dataclass(frozen=True)
class Grid:
    name: str
    rows: pd.DataFrame
    """With the columns size, control, seed and value. A value that is NaN is left out."""
    labels: Columns
    """What the user calls those four."""
    training: TrainingRecord | None = None
    """What else is known, if the samples are trained networks."""
    is_campaign: bool = False
    """Whether its cells were chosen from its own data, which were judged again and again."""

    @property
    def operation(self) -> str | None:
        return self.training.operation if self.training else None

    @property
    def title(self) -> str:
        return f"{self.name} {self.operation}" if self.operation else self.name

    @property
    def complete(self) -> bool:
        return self.training is None or self.training.complete

    @property
    def sizes(self) -> list[float]:
        """Those that were asked for, with or without samples."""
        planned = self.training.planned.get(self.training.axes.size, ()) if self.training else ()
        return sorted({*self.rows["size"], *planned})

    @property
    def controls(self) -> list[float]:
        planned = self.training.planned.get(self.training.axes.control, ()) if self.training else ()
        return sorted({*self.rows["control"], *planned})

    @property
    def has_values(self) -> bool:
        return bool(self.rows["value"].notna().any())

    @property
    def cells(self) -> list[pd.Series]:
        """To group the rows by."""
        return [self.rows["size"], self.rows["control"]]

    @property
    def is_yes_or_no(self) -> bool:
        return self.has_values and bool(self.rows["value"].dropna().isin((0, 1)).all())

    def samples(self, values: pd.Series | None = None) -> Samples:
        """Of the grid's own values, or of others for the same rows."""
        columns = [
            *(self.rows[name] for name in AXES),
            self.rows["value"] if values is None else values,
        ]
        return Samples.from_columns(*(column.to_numpy(float) for column in columns))

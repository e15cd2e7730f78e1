"""What training left behind for one grid, beyond the values that are judged."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fss.data.summaries import ORDER_PARAMETER


@dataclass(frozen=True)
class TrainingRecord:
    sweep: str
    variant: str
    operation: str
    weight_decay: float
    seeds: pd.DataFrame
    """The grid's rows of the seed table."""
    observable: str
    """The column of `seeds` that is judged."""
    has_outcomes: bool
    """Whether it is known which seeds grokked. A seed table made by hand may not say."""
    settings: dict[str, Any] | None
    """Those that differ from the protocol's; None if they are not known."""
    complete: bool
    planned: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["p", "fraction", "state", "file_state"])
    )
    """The sweep's conditions in this grid, finished or not. This and the rest need a sweep."""
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    single_seeds: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def judges_order_parameter(self) -> bool:
        return self.observable == ORDER_PARAMETER

    @property
    def missing(self) -> list[str]:
        return [
            f"p={row.p} f={row.fraction:g} ({row.state})"
            for row in self.planned.itertuples()
            if row.state != "done"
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

    def grokked(self) -> pd.Series:
        """1 or 0 for each seed, and NaN for one that has no value."""
        return (
            self.seeds["grok_step"].notna().astype(float).where(self.seeds[self.observable].notna())
        )

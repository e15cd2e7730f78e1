"""Each size's evidence on the order of a transition, by both rule sets' measures."""

from dataclasses import dataclass

import numpy as np

from fss.stats import modality
from fss.stats.curves import Curve
from fss.stats.modality import Dip
from fss.stats.resampled import Estimate
from fss.verdict.audit.order import modes_of
from fss.verdict.study import Study


@dataclass(frozen=True)
class OrderDetails:
    size: float
    binder_minimum: Estimate | None
    trimmed_minimum: float
    control: float
    """Of the most nearly bimodal cell, which the rest describes."""
    values: np.ndarray
    kde_modes: int
    gap: float
    dip: Dip
    separation: Estimate | None

    @classmethod
    def of(cls, study: Study, curve: Curve) -> "OrderDetails":
        modes, cells, rules = modes_of(study, curve), curve.series.cells, study.rules
        values = cells[modes.cell].values
        return cls(
            curve.size,
            curve.binder().min().interval,
            min(modality.trimmed_binder(cell.values, rules.trim) for cell in cells),
            curve.controls[modes.cell],
            values,
            modality.kde_modes(values),
            modality.widest_balanced_gap(values, rules.gap_balance),
            modes.dip,
            modes.separation.interval,
        )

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
    """One size's measures of whether its samples split into two groups.

    Attributes:
        size: The size.
        binder_minimum: The least Binder cumulant over the controls.
        trimmed_minimum: The same, after the share `trim` is cut from each tail of each cell.
        control: The control of the most nearly bimodal cell, which the remaining fields describe.
        values: That cell's samples.
        kde_modes: The number of modes in their kernel density estimate.
        gap: Their widest balanced gap, in standard deviations.
        dip: The result of Hartigan's dip test on them. Its p-value allows for the cell's choice.
        separation: The distance between the means of their two groups.
    """

    size: float
    binder_minimum: Estimate | None
    trimmed_minimum: float
    control: float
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

"""The training curves of a table's cells, as `fss.data.logs` gives those of a sweep's."""

import numpy as np
import pandas as pd

from fss.data import bands
from fss.data.bands import Curve
from fss.data.columns import Columns
from fss.data.coordinates import Point
from fss.data.traces import Traces
from observables.column_names import START
from observables.experiment.axes import Axes


def of_cells(
    runs: pd.DataFrame,
    traces: dict[str, Traces],
    goes_on: np.ndarray,
    point: Point,
    labels: Columns,
    clock: str,
    most_points: int,
) -> list[Curve]:
    """Return a curve for each cell of one grid's runs.

    A run that `goes_on` keeps its last value after its end, and any other is left out from there.
    """
    axes = Axes(labels.size, labels.control)
    curves = []
    for (size, control, start), cell in runs.reset_index().groupby(["size", "control", "start"]):
        of_cell = {
            name: logs.of_runs(cell.index[0], cell.index[-1]) for name, logs in traces.items()
        }
        logged = np.unique(np.concatenate([pd.unique(logs.time) for logs in of_cell.values()]))
        if not len(logged):
            continue
        times = logged[bands.points(len(logged), most_points)]
        columns = {"step": times}
        for name, logs in of_cell.items():
            is_known = (times <= logs.ends[:, None]) | goes_on[cell.index, None]
            columns |= bands.band(name, np.where(is_known, logs.at(times), np.nan))
        place = point | axes.by_name(size, control)
        if start:
            place[START] = start
        curves.append(Curve(place, pd.DataFrame(columns), axes=axes, clock=clock))
    return curves

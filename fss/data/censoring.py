"""The treatment of infinite times, which mean that a sample had not got there by the end.

Such a time is censored: it is known only to be longer than its run. A table does not say when its
runs ended, and that may differ between sizes.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Censoring:
    """How many of a grid's values were infinite times, and what was made of them."""

    count: int
    as_outcomes: bool = False
    """Whether each value became 1 if it was finite and else 0. If not, the times were `capped`."""


def count_infinite(times: pd.Series) -> Censoring | None:
    count = int(np.isinf(times).sum())
    return Censoring(count) if count else None


def capped(times: pd.Series, sizes: pd.Series) -> pd.Series:
    """Replace each infinite time by the longest finite one of its size, which is a lower bound.

    A cell's mean is then the restricted mean time (Irwin, 1949). A size that has no finite time
    takes the longest of all.
    """
    finite = times.where(np.isfinite(times))
    longest = finite.groupby(sizes).transform("max").fillna(finite.max()).fillna(0)
    return times.mask(np.isinf(times), longest)


def made_finite(rows: pd.DataFrame) -> tuple[pd.DataFrame, Censoring | None]:
    """Return a grid's rows with no infinite value, and what was done if there was any.

    If at least half of some cell's times are infinite, not even its median is known, and capped
    times would mostly show the cap. The samples are then judged by whether they got there at all.
    """
    times = rows["value"]
    found = count_infinite(times)
    if found is None:
        return rows, None
    is_late = times == np.inf
    late_shares = is_late.groupby([rows["size"], rows["control"]]).mean()
    if late_shares.max() >= 0.5:
        outcomes = (~is_late).astype(float)
        return rows.assign(value=outcomes), Censoring(found.count, as_outcomes=True)
    return rows.assign(value=capped(times, rows["size"])), found

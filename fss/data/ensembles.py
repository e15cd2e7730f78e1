"""Statistics over each condition's seeds, from the rows of a seed table."""

import numpy as np
import pandas as pd

from observables import grokking
from observables.column_names import CONDITION_KEYS, START
from observables.experiment.settings import can_be_scanned


def scanned_in(table: pd.DataFrame) -> list[str]:
    """Return the table's columns that are scanned settings, such as `model.width`."""
    return [name for name in table if can_be_scanned(name)]


def censored_quantile(steps: pd.Series, share: float = 0.5) -> float:
    """Return the step by which this share of the seeds has reached an event, or else infinity.

    A seed that never reached it has NaN, and counts as the latest. All such seeds were stopped at
    one step, so this is the estimate of Kaplan and Meier (1958).
    """
    return float(np.quantile(steps.astype(float).fillna(np.inf), share, method="inverted_cdf"))


def times(cells: pd.DataFrame, steps: pd.Series) -> pd.DataFrame:
    """Return the quartiles of `steps` in each cell, as the columns `early`, `median` and `late`."""
    grouped = steps.groupby([cells["size"], cells["control"]])
    quartiles = {"early": 0.25, "median": 0.5, "late": 0.75}
    columns = {name: grouped.agg(censored_quantile, share) for name, share in quartiles.items()}
    return pd.DataFrame(columns).reset_index()


def by_condition(seeds: pd.DataFrame) -> pd.DataFrame:
    """Compute the statistics of `conditions.csv`, with a row for each condition."""
    has_started = seeds["phase"] != grokking.FAILED_START
    grokked = seeds["grok_step"].notna().astype(float).where(has_started)
    flags = seeds.assign(grokked=grokked, diverged=seeds["phase"] == grokking.DIVERGED)
    flags = flags.astype({"grok_step": float})
    return (
        flags.groupby([*CONDITION_KEYS, START, *scanned_in(seeds)], as_index=False)
        .agg(
            diverged=("diverged", "sum"),
            htc_mean=("htc", "mean"),
            htc_std=("htc", "std"),
            grok_share=("grokked", "mean"),
            grok_step_mean=("grok_step", "mean"),
            phase=("phase", lambda labels: labels.mode().iloc[0]),
            grok_step_median=("grok_step", censored_quantile),
        )
        .replace({"grok_step_median": {np.inf: np.nan}})
    )


def outcomes(seeds: pd.DataFrame, generalise_steps: pd.Series) -> pd.DataFrame:
    """Summarise each prime and fraction of one grid: how many generalise, when, and their HTC.

    A seed's gain is its final HTC less its HTC on the plateau before it generalised.
    """
    gains = seeds.assign(gain=seeds["htc"] - seeds.get("htc_plateau", float("nan")))
    gains["generalise_step"] = generalise_steps
    return gains.groupby(["p", "fraction"], as_index=False).agg(
        seeds=("seed", "size"),
        generalised=("generalise_step", "count"),
        generalise_step=("generalise_step", censored_quantile),
        htc_mean=("htc", "mean"),
        htc_std=("htc", "std"),
        gain_mean=("gain", "mean"),
        gain_std=("gain", "std"),
    )


def means(seeds: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return a column's `mean` and its standard error, `sem`, at each prime and fraction."""
    return seeds.groupby(["p", "fraction"], as_index=False)[column].agg(["mean", "sem"])

"""Statistics over each condition's seeds, from rows of a seed table."""

import pandas as pd

from observables import grokking

CONDITION_KEYS = ["sweep", "variant", "operation", "p", "fraction", "weight_decay"]


def by_condition(seeds: pd.DataFrame) -> pd.DataFrame:
    """The columns of `conditions.csv`."""
    grokked = seeds["grok_step"].notna()
    flags = seeds.assign(grokked=grokked, diverged=seeds["phase"] == grokking.DIVERGED)
    return flags.groupby(CONDITION_KEYS, as_index=False).agg(
        diverged=("diverged", "sum"),
        htc_mean=("htc", "mean"),
        htc_std=("htc", "std"),
        grok_share=("grokked", "mean"),
        grok_step_mean=("grok_step", "mean"),
        phase=("phase", lambda labels: labels.mode().iloc[0]),
    )


def outcomes(seeds: pd.DataFrame) -> pd.DataFrame:
    """For each prime and fraction of one grid: who groks, when, and what HTC does."""
    gains = seeds.assign(gain=seeds["htc"] - seeds.get("htc_plateau", float("nan")))
    return gains.groupby(["p", "fraction"], as_index=False).agg(
        seeds=("seed", "size"),
        grokked=("grok_step", "count"),
        grok_step=("grok_step", "mean"),
        htc_mean=("htc", "mean"),
        htc_std=("htc", "std"),
        gain_mean=("gain", "mean"),
        gain_std=("gain", "std"),
    )


def means(seeds: pd.DataFrame, column: str) -> pd.DataFrame:
    """For each prime and fraction of one grid: a column's `mean` and its standard error, `sem`."""
    return seeds.groupby(["p", "fraction"], as_index=False)[column].agg(["mean", "sem"])

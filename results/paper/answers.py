"""Work out the tables and the figure of this study, from `logs.csv`.

Run it as `python results/paper/answers.py`. With `--root ROOT`, it first makes `logs.csv` again
from the conditions' files in that root.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import fss

HERE = Path(__file__).parent
POINT = ["sweep", "variant", "p", "fraction"]
OBSERVABLES = ["train_accuracy", "test_accuracy", "htc"]
SETTINGS = {"": "Defaults", "beta2": "β₂ = 0.98", "no-final-norm": "No final norm"}
FITS, GENERALISES, COLLAPSES = 0.995, 0.98, 0.9
TAIL_STEPS = DELAY_STEPS = 1_000


def export_logs(root: Path) -> None:
    """Write `logs.csv`, with the logs of the conditions that the folders here hold."""
    finished = pd.concat(map(pd.read_csv, sorted(HERE.glob("*/seeds.csv")))).fillna({"variant": ""})
    sweeps = finished["sweep"].unique()
    logs = pd.concat(fss.load_curves(x, root=root, observables=OBSERVABLES) for x in sweeps)
    logs = logs.merge(finished[[*POINT, "seed"]])
    columns = [*POINT, "seed", "step", *OBSERVABLES]
    logs[columns].to_csv(HERE / "logs.csv", index=False, float_format="%.6g")


def read_logs() -> pd.DataFrame:
    return pd.read_csv(HERE / "logs.csv").fillna({"variant": ""})


def seeds_of(logs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each seed, with the quantities that plan.md defines."""

    def summarise(run: pd.DataFrame) -> pd.Series:
        step, last = run["step"], run["step"].max()
        fit = step[run["train_accuracy"] > FITS].min()
        return pd.Series(
            {
                "fit": fit,
                "generalise": step[run["test_accuracy"] > GENERALISES].min(),
                "m": run["htc"][step > last - TAIL_STEPS].mean(),
                "collapses": (run["train_accuracy"][step > fit] < COLLAPSES).sum(),
                "logs_since_fit": (step > fit).sum(),
                "steps": last,
                "accuracy": run["test_accuracy"].iloc[-1],
            }
        )

    return logs.groupby([*POINT, "seed"]).apply(summarise).reset_index()


def steps(values: pd.Series) -> str:
    ends = sorted({values.min(), values.max()}) if values.notna().any() else []
    return " to ".join(f"{step:,.0f}" for step in ends) or "never"


def signed(value: float) -> str:
    return f"{value:.2f}".replace("-", "−")


def delays(window: pd.DataFrame) -> pd.DataFrame:
    """Answer question 1."""
    return pd.DataFrame(
        {
            "Settings": SETTINGS[variant],
            "p": p,
            "f": fraction,
            "Generalise": f"{seeds['generalise'].count()} of {len(seeds)}",
            "Delayed": (seeds["generalise"] - seeds["fit"] >= DELAY_STEPS).sum(),
            "Fit at step": steps(seeds["fit"]),
            "Generalise at step": steps(seeds["generalise"]),
            "Logs in collapse": f"{seeds['collapses'].sum():.0f} of "
            f"{seeds['logs_since_fit'].sum():.0f}",
        }
        for (variant, p, fraction), seeds in window.groupby(["variant", "p", "fraction"])
    )


def changes(window: pd.DataFrame) -> pd.DataFrame:
    """Answer question 2."""
    rows = []
    for (variant, p), seeds in window.groupby(["variant", "p"]):
        low, high = (end["m"] for _, end in seeds.groupby("fraction"))
        least, most = stats.ttest_ind(high, low, equal_var=False).confidence_interval()
        spread = np.sqrt((low.var() + high.var()) / 2)
        is_beyond, is_within = least > spread or most < -spread, max(-least, most) < spread
        rows.append(
            {
                "Settings": SETTINGS[variant],
                "p": p,
                "m at 0.36": signed(low.mean()),
                "m at 0.46": signed(high.mean()),
                "Change [95%]": f"{signed(high.mean() - low.mean())} "
                f"[{signed(least)}, {signed(most)}]",
                "s": signed(spread),
                "More than s?": "yes" if is_beyond else "no" if is_within else "undecided",
            }
        )
    return pd.DataFrame(rows)


def thresholds(seeds: pd.DataFrame) -> pd.DataFrame:
    """Answer question 3."""
    return pd.DataFrame(
        {
            "Settings": SETTINGS[seed.variant],
            "p": seed.p,
            "f": seed.fraction,
            "Fits at step": steps(pd.Series([seed.fit])),
            "Generalises at step": f"{seed.generalise:,.0f}"
            if pd.notna(seed.generalise)
            else f"not by {seed.steps:,.0f}",
            "Last held-out accuracy": f"{seed.accuracy:.1%}",
        }
        for seed in seeds.sort_values(["variant", "p", "fraction"]).itertuples()
    )


def drift(long: pd.DataFrame) -> pd.DataFrame:
    """Give each long seed's m as it would have been, had training ended earlier."""
    columns = {
        f"m at step {end:,}": seeds_of(long[long["step"] <= end]).set_index("seed")["m"].map(signed)
        for end in range(10_000, 40_001, 10_000)
    }
    whole = seeds_of(long).set_index("seed")[["collapses", "logs_since_fit"]].astype(int)
    columns["Logs in collapse"] = whole.apply(lambda seed: "{} of {}".format(*seed), axis=1)
    return pd.DataFrame(columns).rename_axis("Seed").reset_index()


def tables(logs: pd.DataFrame) -> list[str]:
    """Return the README's tables, as Markdown."""
    seeds = seeds_of(logs)
    window = seeds[seeds["sweep"].isin(["window", "variants"])]
    frames = [
        delays(window),
        changes(window),
        thresholds(seeds[seeds["sweep"].str.endswith("threshold")]),
        drift(logs[logs["sweep"] == "long"]),
    ]
    return [x.to_markdown(index=False, tablefmt="github", disable_numparse=True) for x in frames]


def draw(logs: pd.DataFrame) -> None:
    """Draw every seed at both ends of the window, with a column for each setting and size."""
    columns = logs[logs["sweep"].isin(["window", "variants"])].groupby(["variant", "p"])
    figure, axes = plt.subplots(2, len(columns), figsize=(11, 5), sharex=True, layout="constrained")
    for ((variant, p), own), (top, bottom) in zip(columns, axes.T, strict=True):
        for (fraction, seed), run in own.groupby(["fraction", "seed"]):
            style = {"color": "#0072b2" if fraction == 0.36 else "#d55e00", "linewidth": 1}
            label = f"f = {fraction}" if seed == 0 else None
            top.plot(run["step"], run["train_accuracy"], linestyle=":", **style)
            top.plot(run["step"], run["test_accuracy"], **style)
            bottom.plot(run["step"], run["htc"], label=label, **style)
        top.set(title=f"{SETTINGS[variant]}, p = {p}", ylim=(-0.03, 1.03))
        bottom.set(xlabel="step")
    axes[0, 0].set(ylabel="accuracy (dotted: training)")
    axes[1, 0].set(ylabel="HTC")
    axes[1, 0].legend()
    figure.savefig(HERE / "window.png", dpi=130)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, help="a root that has the conditions' files")
    if root := parser.parse_args().root:
        export_logs(root)
    print(*tables(all_logs := read_logs()), sep="\n\n")
    draw(all_logs)

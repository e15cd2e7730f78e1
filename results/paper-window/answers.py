"""Print this study's tables and draw its figure, from `logs.csv`.

With `--root ROOT`, the conditions that are finished in that root are first put into `logs.csv`.
"""

import argparse
from pathlib import Path

import analysis
import figure
import numpy as np
import pandas as pd

import fss
from observables import grokking
from observables.experiment.settings import LogRules

LOGS_FILE = Path(__file__).with_name("logs.csv")
FIGURE_FILE = Path(__file__).with_name("paper-window.png")
SWEEP = "paper-window"
CELL = ["p", "fraction"]
RUN = [*CELL, "seed"]
OBSERVABLES = ["train_accuracy", "test_accuracy", "htc"]
PAPERS_RULES = LogRules()


def export_logs(root: Path) -> None:
    finished = fss.load_tables(SWEEP, root=root).seeds[RUN]
    logs = fss.load_curves(SWEEP, root=root, observables=OBSERVABLES).merge(finished)
    logs = pd.concat([logs, pd.read_csv(LOGS_FILE)])
    logs = logs.drop_duplicates([*RUN, "step"]).sort_values([*RUN, "step"])
    logs[[*RUN, "step", *OBSERVABLES]].to_csv(LOGS_FILE, index=False, float_format="%.6g")


def mark(logs: pd.DataFrame) -> pd.DataFrame:
    """Add the columns `in_collapse`, and `after_stop` for the logs that the paper would lack."""
    runs = []
    for _, run in logs.groupby(RUN):
        trajectory = {name: run[name].to_numpy() for name in ["step", *OBSERVABLES]}
        kept_logs = grokking.logs_until_stop(trajectory, PAPERS_RULES) or len(run)
        in_collapse = grokking.in_collapse(trajectory, PAPERS_RULES)
        after_stop = np.arange(len(run)) >= kept_logs
        runs.append(run.assign(in_collapse=in_collapse, after_stop=after_stop))
    return pd.concat(runs)


def last_stretches(marked: pd.DataFrame, stretches: int) -> analysis.Seeds:
    length = stretches * analysis.STRETCH_LOGS
    last = marked.groupby(RUN).tail(length)
    shape = (*last[CELL].nunique(), -1, length)
    htc = last["htc"].to_numpy().reshape(shape)
    in_collapse = last["in_collapse"].to_numpy().reshape(shape)
    return analysis.summarise(htc, in_collapse)


def with_interval(measured: pd.DataFrame) -> pd.Series:
    texts = measured.apply("{0[value]:z.2f} [{0[low]:z.2f}, {0[high]:z.2f}]".format, axis=1)
    return texts.str.replace("-", "−")


def measurements(marked: pd.DataFrame) -> pd.DataFrame:
    late = last_stretches(marked, analysis.LATE_STRETCHES)
    at_stop = last_stretches(marked[~marked["after_stop"]], stretches=1)
    measured = analysis.measure(late)
    table = pd.DataFrame({"Late in training": with_interval(measured)})
    for rival in analysis.PREDICTIONS:
        is_contradicted = analysis.contradicted(measured, rival)
        table[rival] = is_contradicted.map({True: "contradicted", False: "allowed"})
    table["At the paper's stop"] = with_interval(analysis.measure(at_stop))
    for index, size in enumerate(analysis.SIZES):
        row = f"P of no dependence at {size}"
        late_p = analysis.shuffle_test(late.level[index].filled(np.nan))
        stop_p = analysis.shuffle_test(at_stop.m[index, ..., 0].filled(np.nan))
        table.loc[row, "Late in training"] = f"{late_p:.4f}"
        table.loc[row, "At the paper's stop"] = f"{stop_p:.4f}"
    return table.fillna("").rename_axis("Measurement").reset_index()


def cells(marked: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (p, fraction), cell in marked.groupby(CELL):
        fitted = cell[cell["train_accuracy"] > PAPERS_RULES.train_accuracy]
        generalised = cell[cell["test_accuracy"] > PAPERS_RULES.grok_accuracy]
        late_logs = cell.groupby("seed").tail(analysis.LATE_STRETCHES * analysis.STRETCH_LOGS)
        late = last_stretches(cell, analysis.LATE_STRETCHES)
        at_stop = last_stretches(cell[~cell["after_stop"]], stretches=1)
        m = at_stop.m.ravel()
        rows.append(
            {
                "p": p,
                "f": fraction,
                "Fit": fitted["seed"].nunique(),
                "Generalise": generalised["seed"].nunique(),
                "Late logs in collapse": f"{late_logs['in_collapse'].mean():.1%}",
                "Variance": f"{analysis.variances(late.m).item():.3f}",
                "Steady variance": f"{analysis.variances(late.steady_m).item():.3f}",
                "Would stop": cell[cell["after_stop"]]["seed"].nunique(),
                "The paper's m": f"{m.mean():.2f} ± {m.std(ddof=1):.2f}".replace("-", "−"),
            }
        )
    return pd.DataFrame(rows)


def tables(marked: pd.DataFrame) -> list[str]:
    """Return the README's tables, as Markdown."""
    frames = [measurements(marked), cells(marked)]
    return [x.to_markdown(index=False, tablefmt="github", disable_numparse=True) for x in frames]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, help="a root that has the conditions' files")
    if root := parser.parse_args().root:
        export_logs(root)
    marked_logs = mark(pd.read_csv(LOGS_FILE))
    print(*tables(marked_logs), sep="\n\n")
    figure.draw(marked_logs, last_stretches(marked_logs, analysis.LATE_STRETCHES), FIGURE_FILE)

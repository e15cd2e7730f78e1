"""Tables with True, False and infinite times."""

import numpy as np
import pandas as pd
import pytest
from helpers import CHECKOUT

import fss
from fss.data import grid_sources, table_grids
from fss.data.censoring import Censoring
from fss.data.columns import Columns, Reading
from fss.data.table_files import TableFiles
from fss.report import narrative
from fss.verdict.analysis import analyse
from observables.support.errors import UserError

TRUE_FALSE = CHECKOUT.parent / "shared" / "inputs" / "true_false.csv"
QUICK = fss.Rules(resamples=50)


@pytest.fixture(scope="module")
def runs():
    """Times that are finite mostly above a fraction of 0.4, and longer at larger sizes."""
    axes = [[11, 23, 47], np.linspace(0.3, 0.5, 7), range(12)]
    frame = pd.MultiIndex.from_product(axes, names=["p", "fraction", "seed"]).to_frame(index=False)
    noise = np.random.default_rng(0).normal(size=len(frame))
    done = (frame.fraction - 0.4) * frame.p + noise > 0
    return frame.assign(done=done, time=np.where(done, frame.p * (100 + frame.seed), np.inf))


def judged(frame, value):
    return fss.run_chain(frame, size="p", control="fraction", value=value, rules=QUICK)


@pytest.mark.parametrize("kind", [bool, "boolean", object, str])
def test_a_column_of_truth_values_is_read_as_ones_and_zeros(runs, kind):
    columns = Columns("p", "fraction", value="done")
    (grid,) = table_grids.from_frame(runs.astype({"done": kind}), columns, Reading())
    assert grid.rows["value"].tolist() == runs["done"].astype(float).tolist()


def test_mostly_infinite_times_are_judged_by_whether_they_are_finite(runs):
    by_time = judged(runs, "time")
    by_outcome = judged(runs, "done")
    assert by_time.threshold == by_outcome.threshold
    assert by_time.audit.flags.keys() - by_outcome.audit.flags.keys() == {"censored_times"}


def test_a_collapse_says_what_became_of_infinite_times(runs):
    axes = {"size": "p", "control": "fraction", "sizes": [11, 23, 47], "window": (-5, 5)}
    by_time = fss.fit_collapse(runs, value="time", **axes)
    by_outcome = fss.fit_collapse(runs, value="done", **axes)
    assert by_time.critical == by_outcome.critical
    assert "not by the end" in str(by_time)
    assert "not by the end" not in str(by_outcome)


def test_a_few_infinite_times_count_as_the_longest_of_their_size(runs):
    frame = runs.assign(time=(runs.p * (100.0 + runs.seed)).mask(runs.seed == 11, np.inf))
    (grid,) = table_grids.from_frame(frame, Columns("p", "fraction", value="time"), Reading())
    assert grid.censoring == Censoring(21)
    assert grid.rows["value"].tolist() == (runs.p * (100 + runs.seed.clip(upper=10))).tolist()
    said = narrative.account(analyse(grid, QUICK, None), None, None).lists["Beware"]
    assert any("longest finite time of its size" in sentence for sentence in said)


@pytest.mark.parametrize("value", ["htc", "grok_step"])
def test_in_a_seed_table_an_infinite_step_is_an_empty_one(runs, value):
    table = runs.assign(operation="add", htc=runs.fraction + runs.done, steps=6000)
    infinite = table.assign(grok_step=runs.time, fit_step=runs.time, generalise_step=runs.time)
    grids = [
        grid_sources.from_seed_table(table, "", Columns(value=value))[0]
        for table in (infinite.astype(str), infinite.replace(np.inf, np.nan))
    ]
    pd.testing.assert_frame_equal(*(grid.rows for grid in grids))
    pd.testing.assert_frame_equal(*(grid.training.seeds for grid in grids))
    with pytest.raises(UserError, match="htc is not a finite number"):
        grid_sources.from_seed_table(table.assign(htc=runs.time), "", Columns())


@pytest.mark.parametrize("value", ["grok_step", "time"])
def test_a_seed_with_no_known_end_is_censored_and_has_not_diverged(runs, value):
    table = runs.assign(operation="add", htc=runs.fraction + runs.done, grok_step=runs.time)
    verdict = judged(table, value)
    assert verdict.audit.flags.keys() & {"censored_times", "diverged_seeds"} == {"censored_times"}
    assert (verdict.curves["samples"] == 12).all()


@pytest.mark.skipif(not TRUE_FALSE.exists(), reason="needs ../shared/inputs")
def test_the_shared_tables_times_and_outcomes_agree():
    (outcomes,) = table_grids.from_files(
        TableFiles([TRUE_FALSE], Columns("p", "alpha", value="grokked"))
    )
    (times,) = table_grids.from_files(
        TableFiles([TRUE_FALSE], Columns("p", "alpha", value="t_grok"))
    )
    assert outcomes.rows["value"].sum() == 164
    pd.testing.assert_frame_equal(outcomes.rows, times.rows)
    assert (outcomes.censoring, times.censoring) == (None, Censoring(172, as_outcomes=True))

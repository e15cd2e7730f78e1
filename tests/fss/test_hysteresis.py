"""The gap between two starts, for synthetic curves."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fss
from observables.support.errors import UserError

QUICK = fss.Rules(resamples=100)
CONTROLS = tuple(np.linspace(0.1, 0.9, 33))


def gap(size, time):
    return 0.2 * (size / 10) ** 0.3 * (time / 100) ** -0.5


def loops(seeds=8, controls=CONTROLS):
    """Each start is halfway up half a gap away from 0.5, on its own side."""
    axes = {
        "size": [10, 20, 40],
        "control": controls,
        "start": ["ordered", "disordered"],
        "time": [100, 200, 400],
        "seed": range(seeds),
    }
    rows = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
    side = np.where(rows["start"] == "ordered", -1, 1)
    midpoint = 0.5 + side * gap(rows["size"], rows["time"]) / 2
    noise = np.random.default_rng(0).normal(0, 0.03, len(rows))
    return rows.assign(value=2 + 3 * special.expit((rows["control"] - midpoint) / 0.02) + noise)


def measured(rows):
    return fss.run_chain(rows, start="start", time="time", rules=QUICK).hysteresis


def test_the_gap_and_its_powers_of_time_and_size_are_found():
    found = measured(loops())
    for size in found.by_size:
        for bracket in size.by_time:
            assert bracket.gap.low < gap(size.size, bracket.time) < bracket.gap.high
            assert bracket.lower.value < 0.5 < bracket.upper.value
        assert size.gap_change.high < 0
    assert found.time_exponent.value == pytest.approx(-0.5, abs=0.05)
    assert found.size_exponent.value == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(("control", "value"), [(-1, 1), (1, -1), (-1, -1)])
def test_neither_the_direction_of_the_control_nor_that_of_the_value_matters(control, value):
    rows = loops()
    found = measured(rows.assign(control=control * rows["control"], value=value * rows["value"]))
    assert found.by_size[-1].gap.value == pytest.approx(gap(40, 400), abs=0.005)


@pytest.mark.system
def test_anyones_table_as_it_is_really_saved_gets_the_verdict_and_the_loop(project):
    rows = loops(seeds=4)
    saved = rows.assign(start=rows["start"].map({"ordered": " Cold", "disordered": "HOT"}))
    saved = saved.rename(columns={"start": "Init", "time": "Sweeps"}).sample(frac=1, random_state=0)
    (project.folder / "mine.csv").write_text("My runs\n\n" + saved.to_csv(sep=";", index=False))
    flags = "--start-column", "init", "--time-column", "sweeps", "--rule", "resamples=100"
    said = project.run("fss.report", "--table", "mine.csv", *flags)
    assert "The two starts still differ at size = 10, 20 and 40" in " ".join(said.split())
    (grid,) = json.loads((project.root / "report/verdict.json").read_text())["grids"]
    direct = fss.run_chain(rows, start="start", time="time", rules=QUICK).hysteresis
    assert grid["hysteresis"]["by_size"][-1]["upper"] == pytest.approx(
        vars(direct.by_size[-1].upper)
    )
    assert (project.root / "report/mine-hysteresis.png").exists()


@pytest.mark.parametrize(
    ("change", "names", "message"),
    [
        ({"start": "warm"}, {}, "the start 'warm' is unknown"),
        ({"start": "hot"}, {}, "holds only one start"),
        ({"time": 0}, {}, "a time above 0"),
        ({"time": "late"}, {}, "time is not a finite number"),
        ({}, {"start": "begin"}, "no column 'begin'"),
        ({}, {"time": "size"}, "must all differ"),
    ],
)
def test_a_mistake_in_a_table_is_named(change, names, message):
    rows = loops(2, controls=[0.5]).assign(**change)
    with pytest.raises(UserError, match=message):
        fss.run_chain(rows, **{"start": "start", "time": "time"} | names)

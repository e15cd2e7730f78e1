"""The brackets and the verdict on two starts, for synthetic curves and for magnets' dynamics."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fss
from fss.advice import next_step, training_length
from fss.advice.situation import Situation
from fss.calibrate import dynamics, two_starts
from fss.data import grid_sources
from fss.data.columns import Columns
from fss.data.time_cuts import ACCURACY, DOUBLINGS
from fss.stats import rises
from fss.stats.resampled import Resampled
from fss.verdict.chains import hysteresis_of
from fss.verdict.conclusions import Hysteresis
from observables.support.errors import UserError

QUICK = fss.Rules(resamples=100)
SIZES, TIMES = (10, 20, 40, 80), (100, 200, 400, 800)
CONTROLS = np.linspace(0.2, 0.8, 21)


def lasting(size, time):
    return 0.02 * size**0.5 + 0.5 / time


def closing(size, time):
    return 0.3 * (size / time) ** 0.5


def loops(gap, seeds=8, times=TIMES, sizes=SIZES, controls=CONTROLS):
    """Noisy logistic rises, whose midpoints lie `gap(size, time)` apart about 0.5."""
    axes = {"size": sizes, "time": times, "start": ("ordered", "disordered"), "control": controls}
    rows = pd.MultiIndex.from_product([*axes.values(), range(seeds)], names=[*axes, "seed"])
    rows = rows.to_frame(index=False)
    shift = np.where(rows["start"] == "ordered", -0.5, 0.5) * gap(rows["size"], rows["time"])
    noise = np.random.default_rng(0).normal(0, 0.03, len(rows))
    return rows.assign(value=special.expit((rows["control"] - 0.5 - shift) / 0.025) + noise)


def judged(rows, **columns) -> Hysteresis:
    columns = Columns(**columns)
    starts = grid_sources.StartColumns("start", "time")
    grid = grid_sources.from_samples(rows, "", columns, starts=starts)
    return hysteresis_of(grid.starts, QUICK).verdict


def test_a_passage_is_the_mean_of_the_crossings_of_its_levels():
    x, y = np.array([0.0, 1, 3, 4, 7]), np.array([0.05, 0.35, 0.4, 0.9, 1])
    expected = np.interp(np.linspace(0.3, 0.7, 40_001), y, x).mean()
    assert rises.passage(x, Resampled(y[None])).value == pytest.approx(expected, abs=1e-4)
    assert rises.passage(-x, Resampled(y[None])).value == pytest.approx(-expected, abs=1e-4)


def test_the_bracket_holds_the_true_midpoints_at_each_doubling():
    for each in judged(loops(closing, times=range(0, 801, 50))).by_size:
        assert [x.time for x in each.by_time] == [50, 100, 200, 400, 800]
        for x in each.by_time:
            half = closing(each.size, x.time) / 2
            assert (x.lower.value, x.upper.value) == pytest.approx(
                (0.5 - half, 0.5 + half), abs=0.006
            )


@pytest.mark.parametrize(
    ("gap", "verdict", "lasts", "grows"),
    [
        (lasting, "supported", True, True),
        (closing, "inconclusive", False, True),
        (lambda size, time: 0.1 + 0 * size, "inconclusive", True, False),
        (lambda size, time: 1 / size**0.7, "inconclusive", True, False),
        (lambda size, time: 0.3 * np.exp(-time / size / 1.5), "rejected", False, False),
    ],
)
def test_only_a_gap_that_lasts_and_grows_is_hysteresis(gap, verdict, lasts, grows):
    result = judged(loops(gap))
    assert (result.verdict, result.lasts, result.grows) == (verdict, lasts, grows)


@pytest.mark.parametrize(("control", "value"), list(itertools.product((1, -1), repeat=2)))
def test_neither_the_direction_of_the_control_nor_that_of_the_value_matters(control, value):
    rows = loops(lasting)
    result = judged(
        rows.assign(control=control * (rows["control"] - 0.5), value=value * rows["value"])
    )
    assert result.verdict == "supported"
    assert result.by_size[-1].gap.value == pytest.approx(lasting(80, 800), abs=0.006)


def test_too_little_data_decides_nothing():
    assert judged(loops(lasting, times=[800])).verdict == "inconclusive"
    assert judged(loops(lasting, seeds=2)).verdict == "inconclusive"
    assert judged(loops(lasting, sizes=[80])).remedies == ("larger sizes",)
    assert judged(loops(lasting, controls=[0.7, 0.75, 0.8])).by_size == ()
    narrow = judged(loops(lasting, controls=np.linspace(0.44, 0.8, 13)))
    assert (narrow.by_size[-1].lower, narrow.by_size[-1].gap) == (None, None)


@pytest.mark.slow
def test_anyones_table_as_it_is_really_saved_gets_the_verdict_and_the_loop(project):
    rows = loops(lasting, seeds=4)
    saved = rows.assign(start=rows["start"].map({"ordered": " Cold", "disordered": "HOT"}))
    saved = saved.rename(columns={"start": "Init", "time": "Sweeps"}).sample(frac=1, random_state=0)
    (project.folder / "mine.csv").write_text("My runs\n\n" + saved.to_csv(sep=";", index=False))
    flags = "--start-column", "init", "--time-column", "sweeps", "--rule", "resamples=100"
    said = project.run("fss.report", "--table", "mine.csv", *flags)
    assert said.startswith("mine: There is hysteresis")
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
        ({"time": 0}, {}, "conflicting duplicates"),
        ({"time": "late"}, {}, "time is not a finite number"),
        ({}, {"start": "begin"}, "no column 'begin'"),
        ({}, {"start": None}, "name the column of starts too"),
        ({}, {"time": "size"}, "columns of their own"),
    ],
)
def test_a_mistake_in_a_table_is_named(change, names, message):
    rows = loops(lasting, 2, controls=[0.5]).assign(**change)
    with pytest.raises(UserError, match=message):
        fss.run_chain(rows, **{"start": "start", "time": "time"} | names)


def seed_table(gap):
    """The seeds of networks with a smooth accuracy, none of which groks late."""
    rows = loops(gap, 6, sizes=(53, 67, 79), controls=np.linspace(0.2, 0.8, 13))
    names = {800: ACCURACY} | {800 * cut.share: cut.column(ACCURACY) for cut in DOUBLINGS}
    rows["value"] = rows["value"].clip(0, 1)
    wide = rows.pivot(index=["size", "control", "start", "seed"], columns="time", values="value")
    seeds = (
        wide.rename(columns=names)
        .reset_index()
        .rename(columns={"size": "p", "control": "fraction"})
    )
    is_ordered, settings = seeds["start"] == "ordered", {"training.max_steps": 800}
    first_stage = {"start.fraction": 0.9, "start.steps": 10}
    return seeds.assign(
        operation="sub",
        htc=np.random.default_rng(0).normal(size=len(seeds)),
        grok_step=np.where(seeds[ACCURACY] > 0.9, 100, np.nan),
        steps=800,
        start=np.where(is_ordered, "generalised", "random"),
        settings=np.where(is_ordered, json.dumps(settings | first_stage), json.dumps(settings)),
    )


@pytest.mark.parametrize(
    ("gap", "time", "to_lengthen"),
    [(closing, "moving", [53, 67, 79]), (lambda size, time: 0 * size, "converged", [])],
)
def test_a_campaign_trains_on_until_the_starts_meet(gap, time, to_lengthen):
    seeds = seed_table(gap)
    alone = fss.run_chain(seeds.query("start == 'random'"), rules=QUICK)
    assert (alone.threshold.time, alone.hysteresis) == ("inconclusive", None)
    (grid,) = grid_sources.from_seed_table(seeds, "", Columns())
    situation = Situation(grid, next_step.scope_of(grid), QUICK)
    assert situation.threshold.time == time
    assert training_length.too_short(situation) == to_lengthen


def test_the_lattice_dynamics_reach_the_exact_distribution_from_both_starts():
    states = np.array(list(itertools.product((-1, 1), repeat=16))).reshape(-1, 4, 4)
    alike = sum((states == np.roll(states, 1, axis)).sum(axis=(1, 2)) for axis in (1, 2))
    exact = np.average(np.abs(states.mean(axis=(1, 2))), weights=np.exp(alike / 1.4))
    runs = dynamics.square_potts(2, 0, np.random.default_rng(0), 4, np.array([1.4]), 3_000, [80])
    assert runs[0, :, 0].mean(axis=-1) == pytest.approx([exact] * 2, abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("Four-spin magnet", "supported"),
        ("Twenty-state lattice magnet", "supported"),
        ("Curie–Weiss, large and brief", "rejected"),
        ("Ising lattice", "rejected"),
        ("Curie–Weiss, field 0.02", "rejected"),
    ],
)
def test_quick_calibration(name, verdict):
    magnets = [magnet for magnet in two_starts.SYSTEMS if magnet.name == name]
    (rates,) = two_starts.measure(magnets, 5, [20], 0, QUICK)
    assert getattr(rates, verdict) >= 0.6
    assert verdict == "supported" or rates.supported == 0

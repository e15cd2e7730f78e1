"""The threshold's surface and its slopes, on synthetic samples of known curves."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fss
from fss.calibrate import calibrations, runner
from fss.calibrate.systems import learners, percolation
from fss.stats import fits
from fss.stats.resampled import Resampled
from fss.verdict.threshold.slopes import Bound

QUICK = fss.Rules(resamples=100)
SIZES = (20, 40, 80, 160, 320)
CONTROLS = np.linspace(0.05, 0.8, 16)


def outcomes(chance, controls, sizes=SIZES, seeds=50, shared=False, stream=0):
    """With `shared`, a seed has one luck at all controls."""
    random = np.random.default_rng(stream)
    frames = []
    for size in sizes:
        x = controls(size) if callable(controls) else controls
        luck = random.random((1 if shared else len(x), seeds))
        control, seed = np.meshgrid(x, range(seeds), indexing="ij")
        columns = {"control": control, "seed": seed, "value": 1 * (luck < chance(size, control))}
        frames.append(pd.DataFrame({k: v.ravel() for k, v in columns.items()}).assign(size=size))
    return pd.concat(frames)


def logistic(midpoint, width):
    return lambda n, x: special.expit(math.log(9) * (x - midpoint(n)) / width(n))


def threshold_of(*arguments, **options):
    return fss.run_chain(outcomes(*arguments, **options), rules=QUICK).threshold


@pytest.mark.parametrize(
    ("chance", "midpoint", "width"),
    [
        (logistic(lambda n: 0.4, lambda n: 0.1), 0.4, 0.1),
        (logistic(lambda n: 0.4, lambda n: -0.1), 0.4, 0.1),
        (lambda n, x: -np.expm1(-((x / 0.4) ** 3)), 0.3540, 0.1819),
    ],
    ids=["rising", "falling", "skewed"],
)
def test_midpoint_and_width_are_the_curves_own(chance, midpoint, width):
    (found,) = threshold_of(chance, np.linspace(0.1, 0.8, 15), sizes=[1], seeds=4000).by_size
    assert found.midpoint.value == pytest.approx(midpoint, abs=0.004)
    assert found.width.value == pytest.approx(width, rel=0.04)


@pytest.mark.parametrize("shared", [False, True])
def test_intervals_hold_the_truth_even_if_a_seed_is_lucky_at_every_control(shared):
    chance = logistic(lambda n: 0.4, lambda n: 0.1)
    found = threshold_of(chance, np.linspace(0.1, 0.7, 25), sizes=range(1, 41), shared=shared)
    assert np.mean([x.midpoint.low < 0.4 < x.midpoint.high for x in found.by_size]) >= 0.85
    assert np.mean([x.width.low < 0.1 < x.width.high for x in found.by_size]) >= 0.85


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def test_each_half_of_the_sizes_has_its_own_slope():
    chance = logistic(lambda n: 0.4, lambda n: 0.2 * (min(n, 80) / 20) ** -0.5)
    found = threshold_of(chance, CONTROLS, seeds=400)
    lower, upper = found.ranges
    assert (lower.sizes, upper.sizes) == ((20, 80), (80, 320))
    assert holds(lower.width_exponent, -0.5)
    assert lower.width_exponent.high < 0
    assert holds(upper.width_exponent, 0)
    assert holds(found.width_exponent, -0.25)


def test_a_midpoint_outside_the_grid_is_a_bound_and_a_jump_has_no_width():
    chance = logistic({1: 0.01, 2: 0.42, 3: 0.95}.get, lambda n: 0.002)
    below, jump, above = threshold_of(chance, CONTROLS, sizes=(1, 2, 3)).by_size
    assert (below.midpoint, below.bound) == (None, Bound("below", 0.05))
    assert (above.midpoint, above.bound) == (None, Bound("above", 0.8))
    assert holds(jump.midpoint, 0.42)
    assert jump.width.low == 0


def test_seeds_that_fail_far_beyond_the_threshold_do_not_widen_it():
    rise = logistic(lambda n: 0.3, lambda n: 0.05)
    found = threshold_of(lambda n, x: rise(n, x) - 0.2 * (x > 0.6), CONTROLS, sizes=[1], seeds=500)
    assert found.by_size[0].width.value == pytest.approx(0.05, rel=0.15)


def test_a_bend_gives_the_plain_slope_and_a_line_the_weighted_one():
    sizes = np.array([1, 2, 4, 8, 16.0])
    errors = np.array([0.01, 0.01, 0.01, 0.1, 0.1])
    noise = np.random.default_rng(0).normal(size=(2_000, 5)) * errors
    for values, weights in (
        (np.log([1, 2, 4, 1, 0.01]), None),
        (np.log(sizes) + errors * [0, 0, 0, 1, 0], 1 / errors),
    ):
        found = fits.weighted_trend(sizes, Resampled(np.vstack([values, values + noise])))
        assert found.value == pytest.approx(
            np.polyfit(np.log(sizes), values, 1, w=weights)[0], abs=0.01
        )


def histories(scale=1):
    """The width depends on the steps alone, and larger sizes run for longer."""
    random = np.random.default_rng(0)
    index = pd.MultiIndex.from_product(
        [[10, 20, 40], np.geomspace(0.1, 0.9, 19), range(60), np.arange(1, 33) * 100],
        names=["size", "control", "seed", "step"],
    )
    rows = index.to_frame(index=False).query("step <= 80 * size")
    luck = random.logistic(size=(41, 19, 60))[
        rows["size"], rows["control"].rank(method="dense").astype(int) - 1, rows["seed"]
    ]
    width = 0.4 * (rows["step"] / 800) ** -0.5
    midpoint = 0.3 * (rows["step"] / 800) ** -0.2
    has_passed = np.log(9) * np.log(rows["control"] / midpoint) / width > luck
    return rows.assign(value=scale * np.where(has_passed, 0.999, 0.1))


@pytest.mark.parametrize("scale", [1, 100])
def test_histories_are_compared_at_equal_steps_so_time_does_not_pass_for_size(scale):
    found = fss.run_chain(histories(scale), time="step", rules=QUICK).threshold
    assert (found.step, found.width_of) == (800, "accuracy")
    assert [size.step for size in found.by_size] == [800, 1600, 3200]
    assert holds(found.width_exponent, 0)
    assert holds(found.width_time_exponent, -0.5)
    assert holds(found.time_shift, 2**0.2 - 1)
    assert found.by_size[-1].accuracy_width.high < found.by_size[0].accuracy_width.low


def test_a_run_that_stopped_once_it_had_passed_still_counts():
    rows = histories().sort_values("step")
    run = [rows[name] for name in ("size", "control", "seed")]
    rows["value"] = rows["value"].groupby(run).cummax()
    stopped = rows[(rows["value"] > 0.98).groupby(run).cumsum() <= 1]
    whole = fss.run_chain(rows, time="step", rules=QUICK).threshold
    cut = fss.run_chain(stopped, time="step", rules=QUICK).threshold
    assert cut.width_exponent.value == pytest.approx(whole.width_exponent.value)


@pytest.mark.evidence
@pytest.mark.parametrize("system", learners.SYSTEMS, ids=lambda system: system.name)
def test_quick_calibration(system):
    """So few replicates can only show a gross miss; `fss.calibrate` measures the rates."""
    (rates,) = runner.rates(calibrations.THRESHOLDS, [system], [], 10, 0, QUICK).itertuples()
    assert min(rates.holds_width, rates.holds_midpoint) >= 0.7
    if rates.true_power < -0.45:
        assert rates.narrows >= 0.7
    if rates.true_power > -0.05:
        assert rates.narrows <= 0.2


@pytest.mark.parametrize(
    ("sampler", "size", "chance"),
    [
        (percolation.is_connected, 3, lambda p: p**3 + 3 * p * p * (1 - p)),
        (percolation.has_triangle, 3, lambda p: p**3),
        (percolation.spans, 2, lambda p: 1 - (1 - p * p) ** 2),
        (percolation.giant_component, 2, lambda degree: (1 + degree / 2) / 2),
    ],
)
def test_the_samplers_match_small_cases_worked_by_hand(sampler, size, chance):
    drawn = sampler(np.random.default_rng(0), size, 0.6, 50_000)
    assert drawn.mean() == pytest.approx(chance(0.6), abs=0.007)


@pytest.mark.system
def test_anyones_table_of_zeros_and_ones_leads_with_its_threshold(project):
    frame = outcomes(logistic(lambda n: 0.4, lambda n: n**-0.5), CONTROLS)
    frame.to_csv(project.folder / "mine.csv")
    output = project.run("fss.report", "--table", "mine.csv", "--rule", "resamples=50")
    assert output.startswith("mine: Half the outcomes are yes at")
    assert "The threshold narrows from size = 20 to 320" in " ".join(output.split())
    (grid,) = json.loads((project.root / "report" / "verdict.json").read_text())["grids"]
    assert [size["size"] for size in grid["threshold"]["by_size"]] == list(SIZES)
    assert grid["threshold"]["by_size"][0]["midpoint"].keys() == {"value", "low", "high"}
    assert fss.run_chain(frame.assign(value=2 * frame.value), rules=QUICK).threshold is None

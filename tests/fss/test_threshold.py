"""The threshold of yes-or-no outcomes, on synthetic samples of known curves."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from helpers import DATA
from scipy import special, stats

import fss
from fss.calibrate import error_rates, networks, thresholds
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.report import threshold_words
from fss.report.terms import Names
from fss.stats.resampled import Estimate, Resampled
from fss.stats.size_trends import BySize
from fss.verdict.conclusions import SizeThreshold, Threshold
from fss.verdict.sharpness import Sharpness
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit

QUICK = fss.Rules(resamples=100)
GRADUAL = (
    "A vote with a common mood",
    "Survival of a family",
    "A gambler with two coins",
    "A vote that follows 20 leaders",
)
SIZES = (20, 40, 80, 160, 320)


def outcomes(chance, controls, sizes=SIZES, seeds=50, shared=False, stream=0):
    """With `shared`, a seed has one luck at all controls."""
    random, frames = np.random.default_rng(stream), []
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


@pytest.mark.parametrize(
    ("midpoint", "sharpening", "sharp", "location", "law"),
    [
        (lambda n: 0.4, 0.5, "supported", "fixed", None),
        (lambda n: 0.3 + 2 * n**-0.7, 0.5, "supported", "fixed", None),
        (lambda n: n**-0.4, 0.5, "supported", "moving", "power"),
        (lambda n: 3 * np.log(n) / n, 0.3, "supported", "moving", "ln n / n"),
        (lambda n: n**0.5, 0.3, "supported", "moving", "power"),
        (lambda n: 1 / n, 0, "rejected", "moving", "power"),
    ],
)
def test_sharpness_and_the_law_of_the_midpoints(midpoint, sharpening, sharp, location, law):
    def width(n):
        return 0.2 * midpoint(n) * (n / 20) ** -sharpening

    found = threshold_of(
        logistic(midpoint, width),
        lambda n: midpoint(n) + width(n) * np.linspace(-2, 2, 9),
        seeds=1000,
    )
    assert (found.sharp, found.location, found.law, found.time) == (sharp, location, law, None)
    assert found.width_exponent.value == pytest.approx(-sharpening, abs=0.04)
    if location == "fixed":
        assert found.limit.value == pytest.approx(midpoint(1e12), abs=0.01)


def test_a_grid_that_steps_over_or_misses_the_threshold_decides_nothing():
    chance = logistic(lambda n: 0.45 if n < 300 else 0.9, lambda n: 0.002)
    found = threshold_of(chance, np.linspace(0.1, 0.7, 7))
    *stepped_over, missed = found.by_size
    assert all(
        x.width.low == 0 and x.midpoint.low < 0.42 < 0.48 < x.midpoint.high for x in stepped_over
    )
    assert (missed.midpoint, missed.width, found.sharp) == (None, None, "inconclusive")
    assert {"finer grid", "wider grid"} <= set(found.remedies)


@pytest.mark.parametrize("failures", [lambda x: 0.1, lambda x: 0.3 * (x > 0.65)])
def test_seeds_that_fail_far_beyond_the_threshold_do_not_widen_it(failures):
    rise = logistic(lambda n: 0.3, lambda n: 0.03)
    (found,) = threshold_of(
        lambda n, x: rise(n, x) * (1 - failures(x)), np.linspace(0.2, 0.8, 31), sizes=[1], seeds=400
    ).by_size
    assert found.midpoint.value == pytest.approx(0.3, abs=0.004)
    assert found.width.value == pytest.approx(0.03, rel=0.2)


def test_a_long_tail_is_not_taken_for_seeds_that_fail():
    """Most samples lie in the rise, as in a campaign. The curve is Gumbel's, halfway at 1.073."""
    counts = {0.1: 4, 0.5: 13, 0.6: 21, 0.75: 30, 0.9: 113, 1.07: 202, 1.35: 113, 1.45: 41}
    counts |= {1.7: 9, 1.9: 16, 2.3: 9, 3.4: 4}
    frame = outcomes(
        lambda n, x: np.exp(-np.exp((1 - x) / 0.2)), list(counts), sizes=range(1, 31), seeds=202
    )
    frame = frame[frame["seed"] < frame["control"].map(counts)]
    for each in fss.run_chain(frame, rules=QUICK).threshold.by_size:
        assert each.midpoint.value == pytest.approx(1.073, abs=0.05)


@pytest.mark.parametrize(
    "system", thresholds.SYSTEMS + thresholds.ACCURACY_SYSTEMS, ids=lambda system: system.name
)
@pytest.mark.slow
def test_quick_calibration(system):
    verdicts = [error_rates.threshold_of(system, 50, 0, QUICK, n) for n in range(5)]
    rates = error_rates.threshold_rates(system, 50, verdicts)
    if system.name not in GRADUAL:  # At 50 samples, these have the widths of a sharp threshold.
        assert rates.supported >= 0.6 if system.is_sharp else rates.supported <= 0.4
    assert rates.right_location >= 0.6
    assert rates.wrong_location == 0


@pytest.mark.parametrize(
    ("sampler", "size", "chance"),
    [
        (networks.is_connected, 3, lambda p: p**3 + 3 * p * p * (1 - p)),
        (networks.has_triangle, 3, lambda p: p**3),
        (networks.spans, 2, lambda p: 1 - (1 - p * p) ** 2),
        (networks.giant_component, 2, lambda degree: (1 + degree / 2) / 2),
    ],
)
def test_the_samplers_match_small_cases_worked_by_hand(sampler, size, chance):
    drawn = sampler(np.random.default_rng(0), size, 0.6, 50_000)
    assert drawn.mean() == pytest.approx(chance(0.6), abs=0.007)


@pytest.mark.slow
def test_anyones_table_of_zeros_and_ones_leads_with_its_threshold(project):
    frame = outcomes(logistic(lambda n: 0.4, lambda n: n**-0.5), np.linspace(0.05, 0.8, 16))
    frame.to_csv(project.folder / "mine.csv")
    output = project.run("fss.report", "--table", "mine.csv", "--rule", "resamples=50")
    assert output.startswith("mine: The threshold is sharp, and it settles at 0.")
    (grid,) = json.loads((project.root / "report" / "verdict.json").read_text())["grids"]
    assert [each["size"] for each in grid["threshold"]["by_size"]] == list(SIZES)
    assert grid["threshold"]["by_size"][0]["midpoint"].keys() == {"value", "low", "high"}
    assert fss.run_chain(frame.assign(value=2 * frame.value), rules=QUICK).threshold is None


def test_a_width_that_stops_shrinking_is_not_called_sharp_and_the_report_says_why():
    widths = dict(zip(SIZES, (0.2, 0.1, 0.05, 0.055, 0.06), strict=True))
    frame = outcomes(logistic(lambda n: 0.4, widths.get), np.linspace(0.05, 0.8, 31))
    threshold = fss.run_chain(frame, rules=QUICK).threshold
    assert threshold.width_exponent.high < 0
    assert (threshold.sharp, threshold.levels_off) == ("rejected", "supported")
    said = threshold_words.why(threshold, Names(Grid("", frame, Columns())))
    assert said[0].startswith("From size = 20 to 320")
    assert "but then it levels off" in said[0]


@pytest.mark.parametrize(
    ("sharp", "highest_exponent", "findings"),
    [
        ("inconclusive", -0.4, "falls as size grows, perhaps towards a limit, and it may or may"),
        ("supported", -0.4, "is sharp, and it falls as size grows, perhaps towards a limit:"),
        ("supported", 0.1, "is sharp, and it is unclear whether it settles as size grows:"),
    ],
)
def test_a_clear_drift_is_told_even_if_its_end_is_unknown(sharp, highest_exponent, findings):
    sizes = [SizeThreshold(n, Estimate(x, x, x), None) for n, x in ((10, 0.6), (40, 0.3))]
    exponent = Estimate(-0.5, -1.1, highest_exponent)
    threshold = Threshold(tuple(sizes), sharp, midpoint_exponent=exponent)
    names = Names(Grid("", outcomes(lambda n, x: x, [0.5]), Columns()))
    assert threshold_words.answer(threshold, names)[0].startswith(f"The threshold {findings}")


def measured(random, sizes, values, errors, freedoms):
    """Gaussian measurements of `values`, with Gaussian resamples."""
    noise = errors * np.vstack([np.zeros(len(sizes)), random.normal(size=(200, len(sizes)))])
    rows = values + errors * random.normal(size=len(sizes)) + noise
    return BySize(np.array(sizes, float), Resampled(rows), np.array(freedoms))


def test_a_thin_size_does_not_lower_the_power():
    sizes, errors = np.array([17, 23, 29, 37, 47, 59]), np.array([0.1] * 5 + [0.6])
    random, with_it, without = np.random.default_rng(0), 0, 0
    for _ in range(150):
        six = measured(random, sizes, -0.42 * np.log(sizes), errors, [80] * 5 + [3])
        five = BySize(six.sizes[:5], six.values[:5], six.freedoms[:5])
        with_it += Sharpness.of(six, QUICK, False).verdict == "supported"
        without += Sharpness.of(five, QUICK, False).verdict == "supported"
    assert with_it >= without - 4 > 75


@pytest.mark.parametrize("count", [3, 5, 7])
def test_a_test_keeps_its_level_when_the_sizes_scatter_far_beyond_their_errors(count):
    random, sizes, false = np.random.default_rng(count), np.geomspace(10, 100, count), 0
    for _ in range(600):
        by_size = measured(random, sizes, random.normal(0, 1, count), 0.002, [50] * count)
        (_, slope), misfit = by_size.fit(1, np.log(sizes))
        false += slope.allowing_for(misfit).is_below(0, 0.01)
    assert false <= stats.binom.isf(0.001, 600, 0.01)


def test_a_weighted_fit_agrees_with_numpys():
    sizes, errors = np.array([1, 2, 4, 8, 9]), np.array([1, 2, 1, 3, 1])
    by_size = measured(np.random.default_rng(0), sizes, 3 * sizes, errors, [9] * 5)
    (_, slope), misfit = by_size.fit(1, sizes)
    line, squares, *_ = np.polyfit(sizes, by_size.values.value, 1, w=1 / by_size.errors, full=True)
    assert (slope.statistic.value, misfit.chi_squared) == pytest.approx((line[0], squares[0]))
    assert 9 < slope.freedom < 45


def test_an_even_split_has_a_midpoint():
    rows = [
        (1, x, seed, int(seed < yeses)) for x, yeses in enumerate((0, 2, 4)) for seed in range(4)
    ]
    frame = pd.DataFrame(rows, columns=["size", "control", "seed", "value"])
    (only,) = fss.run_chain(frame, rules=QUICK).threshold.by_size
    assert only.midpoint.value == pytest.approx(1, abs=0.15)


def test_no_law_is_named_if_none_fits_and_the_report_says_how_badly():
    def midpoint(n):
        return n**-0.7 * (1.05 if n in (40, 160) else 1)

    chance = logistic(midpoint, lambda n: 0.02 * midpoint(n))
    frame = outcomes(chance, lambda n: midpoint(n) * np.linspace(0.96, 1.04, 7))
    threshold = fss.run_chain(frame, rules=QUICK).threshold
    assert (threshold.location, threshold.law, threshold.law_fit.fits) == ("moving", None, False)
    said = threshold_words.why(threshold, Names(Grid("", frame, Columns())))
    assert "None of the laws tried fits the midpoints" in said[1]


@pytest.mark.parametrize("system", thresholds.ACCURACY_SYSTEMS[:2], ids=lambda system: system.name)
def test_a_smooth_accuracy_is_not_sharp_although_its_cut_sharpens(system):
    threshold = error_rates.threshold_of(system, 20, 0, QUICK, 0)
    assert (threshold.width_of, threshold.sharp != "supported") == ("accuracy", True)
    widths = [x.accuracy_width.value / x.accuracy_midpoint.value for x in threshold.by_size]
    assert widths == pytest.approx([0.12] * 6, rel=0.15)


def test_convergence_in_time_is_judged_for_each_size():
    """The seeds are real: the quadratic network at width 256, trained for 8,000 steps."""
    seeds = pd.read_csv(DATA / "quadratic-times.csv")
    threshold = fss.run_chain(seeds, rules=QUICK).threshold
    assert [each.time for each in threshold.by_size] == ["converged", "converged", "moving"]
    assert threshold.time == "moving"


@pytest.mark.slow
def test_a_sharp_threshold_is_often_found_on_the_cells_of_a_real_campaign():
    """The cells and midpoints are those of a campaign of 1,877 seeds on the small transformer."""
    cells = pd.read_csv(DATA / "campaign-cells.csv")
    cells = cells.assign(seed=cells["seeds"].map(range)).explode("seed").astype({"seed": int})
    midpoints = cells["p"].map({17: 0.454, 23: 0.343, 29: 0.281, 37: 0.237, 47: 0.207, 59: 0.183})
    rows = pd.DataFrame({"size": cells["p"], "control": cells["fraction"], "seed": cells["seed"]})
    rules, found = fss.Rules(alpha=0.01, resamples=100), 0  # The level of a campaign.
    widths = 0.135 * midpoints * (cells["p"] / 17) ** -0.42
    chances = special.expit(math.log(9) * (cells["fraction"] - midpoints) / widths)
    for stream in range(40):
        values = 1.0 * (np.random.default_rng(stream).random(len(rows)) < chances)
        samples = Grid("", rows.assign(value=values), Columns()).samples()
        verdict = ThresholdFit.of(Study.of(samples, rules, independent=True)).verdict
        found += verdict.sharp == "supported"
    assert found >= 14  # A rate of a half falls short of this once in 50 times.


@pytest.mark.parametrize("name", GRADUAL)
def test_precise_widths_that_near_a_floor_gradually_are_not_called_sharp(name):
    (system,) = (system for system in thresholds.SYSTEMS if system.name == name)
    assert error_rates.threshold_of(system, 1_000, 0, QUICK, 0).sharp != "supported"

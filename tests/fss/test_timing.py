"""The time to generalise, on synthetic runs whose true times are known."""

import effort
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fss
from fss.data import table_grids
from fss.data.columns import Columns, Reading
from fss.report import pages
from fss.report.contents import Contents
from fss.stats import survival
from fss.stats.survival import Limits, Waits
from fss.verdict import timing
from fss.verdict.analysis import analyse
from observables import grokking

SHAPES = {"log-normal": stats.lognorm(0.5), "exponential": stats.expon()}


def waits(times, end=np.inf, resolution=0.0):
    times = np.asarray(times, float)
    ends = np.broadcast_to(end, times.shape)
    return Waits(np.where(times <= ends, times, np.nan), ends, np.full(len(times), resolution))


def holds(limits, truth):
    return (limits.low or -np.inf) <= truth <= (limits.high or np.inf)


@pytest.mark.parametrize("runs", [5, 20])
@pytest.mark.parametrize("censoring", ["at one end", "at random", "for ever"])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_intervals_hold_the_truth_when_a_third_is_censored(shape, censoring, runs):
    random = np.random.default_rng(0)
    replicates = effort.examples(40, 200)
    # Where a third never generalises, the median is the others' third quartile.
    unit = shape.ppf(0.75 if censoring == "for ever" else 0.5)

    def draw(median):
        times = median * shape.rvs(runs, random_state=random) / unit
        end = median * shape.ppf(2 / 3) / unit
        if censoring == "at random":
            later = 1.36 if shape is SHAPES["log-normal"] else 2
            end = later * median * shape.rvs(runs, random_state=random) / unit
        if censoring == "for ever":
            times[random.random(runs) < 1 / 3] = np.inf
            end = 5 * median
        return waits(times, end)

    held = []
    censored = []
    for _ in range(replicates):
        line = [(np.log(decay), draw(1000 / decay)) for decay in (0.25, 0.5, 1, 2, 4)]
        slow, fast = line[1][1], line[2][1]
        lines = survival.measured([line])
        power = survival.slope_of(lines) if lines else Limits()
        ratio = survival.ratio_of([(fast, slow)])
        held.append([holds(survival.median_of(fast), 1000), holds(ratio, 2), holds(power, -1)])
        censored += [1 - cell.events / runs for _, cell in line]
    assert np.mean(censored) == pytest.approx(1 / 3, abs=0.07)
    # That is 95% less three standard errors.
    assert np.mean(held, axis=0).min() >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / replicates)


def test_the_median_is_that_of_kaplan_and_meier():
    """Freireich's leukaemia trial (1963), whose medians are 23 and 8 weeks, with χ² = 16.79."""
    known = [6, 6, 6, 7, 10, 13, 16, 22, 23]
    ended = [6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    treated = waits(known + [np.inf] * len(ended), np.array(known + ended, float))
    control = waits([1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23])
    assert survival.ratio_of([(control, treated)]).value == pytest.approx(23 / 8)
    assert survival.log_rank([(control, treated)]) == pytest.approx(stats.chi2.sf(16.79, 1), 0.01)


def test_the_log_rank_test_over_several_cells_keeps_its_level():
    random = np.random.default_rng(0)

    def pair(scale):
        return [waits(random.exponential(scale, 8), end=1.1) for _ in range(2)]

    p_values = [survival.log_rank([pair(0.3), pair(1), pair(5)]) for _ in range(100)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_a_median_beyond_the_end_gives_a_bound():
    early = waits([90, 95, 100, 105, 110])
    late = waits([np.inf] * 5, end=1000)
    assert survival.median_of(late) == Limits(low=1000)
    bound = survival.ratio_of([(early, late)])
    assert (bound.value, bound.high) == (None, None)
    assert 8 < bound.low < 10
    assert survival.ratio_of([(late, early)]).high == pytest.approx(1 / bound.low)


def test_coarse_logs_keep_a_ratios_interval_open_however_many_runs_agree():
    first = waits([750] * 100, resolution=250)
    second = waits([1000] * 100, resolution=250)
    assert holds(survival.ratio_of([(first, second)]), 760 / 740)


def test_lone_runs_give_a_power_by_their_scatter_and_a_ratio_with_no_interval():
    x = np.log([1, 2, 4, 8, 16])
    times = [1000, 560, 240, 130, 58]
    power = survival.slope_of(
        [[(number, waits([time])) for number, time in zip(x, times, strict=True)]]
    )
    line = stats.linregress(x, np.log(times))
    assert power.value == pytest.approx(line.slope)
    assert power.high - power.value == pytest.approx(stats.t.isf(0.025, 3) * line.stderr)
    assert survival.ratio_of([(waits([100]), waits([300]))]) == Limits(pytest.approx(3))


def test_a_collapse_counts_once_until_the_mark_is_passed_again():
    accuracy = np.array([0.1, 0.5, 0.99, 0.95, 0.99, 0.3, 0.9, 0.2, 1.0, 0.5])
    assert grokking.count_collapses(accuracy, 0.98) == 2


@pytest.fixture(scope="module")
def times():
    """A time for each run, with no size and no control. It goes as 1 / decay, and ends at 3,000."""
    random = np.random.default_rng(1)
    levels = [["adam", "lion"], [0.25, 0.5, 1.0, 2.0], range(15)]
    frame = pd.MultiIndex.from_product(levels, names=["method", "decay", "seed"]).to_frame(False)
    time = 1000 / frame.decay * random.lognormal(0, 0.2, len(frame))
    time = time.where(frame.method == "adam", time / 2).round()
    return frame.assign(t_grok=time.where(time <= 3000), steps=3000)


def test_variants_and_numeric_axes_of_a_table_with_empty_times(times):
    reading = Reading(by=("method", "decay"))
    grids = table_grids.from_frame(times, Columns(value="t_grok"), reading, name="mine")
    contrasts = timing.contrast(grids)
    ratio = contrasts.ratios[0]
    assert (ratio.of, ratio.to, ratio.conditions, ratio.shared) == ("lion", "adam", 3, 4)
    assert holds(ratio.ratio, 0.5)
    assert ratio.p_value < 1e-6
    (power,) = contrasts.powers
    assert (power.axis, power.conditions) == ("decay", 7)
    assert holds(power.power, -1)
    assert power.power.high - power.power.low < 0.4
    assert timing.measure(grids[0]).cells[0].median.value is None

    analyses = [analyse(grid, fss.Rules(resamples=50), None) for grid in grids]
    said = pages.summarise(Contents(analyses, lambda _: None, pd.DataFrame(), ""), 1000)
    assert "median time, where reached, goes as decay to the power -" in said
    assert "phase transition" not in said


def test_variants_with_a_weight_decay_each_are_compared(times):
    rows = times.query("(method == 'adam' and decay == 0.5) or (method == 'lion' and decay == 1)")
    grids = table_grids.from_frame(rows, Columns(value="t_grok"), Reading(by=("method", "decay")))
    (ratio,) = timing.contrast(grids).ratios
    assert holds(ratio.ratio, 0.25)

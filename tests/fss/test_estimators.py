"""Each estimator against an independent calculation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, signal, stats

from fss.calibrate.systems import lattice_potts, spins
from fss.stats import autocorrelation, fits, modality, pooling
from fss.stats.bootstrap import Bootstrap
from fss.stats.curves import measure_curve
from fss.stats.interpolation import Line, find_zeros
from fss.stats.resampled import Resampled, stack, where
from fss.stats.samples import Samples
from fss.verdict import exponents
from fss.verdict.audit import order
from fss.verdict.paper import crossings
from fss.verdict.rules import Rules
from fss.verdict.study import prepare_study

SIZES = np.array([53.0, 67, 89, 113, 149, 211, 251])
seeds = st.integers(0, 10_000)


def samples_of(values, sizes=None, controls=None):
    """From an array [size, control, seed]."""
    axes = [sizes, controls, None]
    axes = [
        np.arange(1.0, n + 1) if x is None else x for x, n in zip(axes, values.shape, strict=True)
    ]
    return Samples.from_columns(
        *(x.ravel() for x in np.meshgrid(*axes, indexing="ij")), values.ravel()
    )


@given(seeds, st.sampled_from([0, 3, 1e4]))
def test_moments_in_the_data_and_in_a_resample(seed, shift):
    samples = samples_of(np.random.default_rng(seed).gamma(2, size=(1, 3, 30)) + shift)
    bootstrap = Bootstrap(samples, 5)
    (series,) = samples.series
    curve = measure_curve(series, bootstrap)
    for row in (0, 4):
        m = np.array([bootstrap.draw(cell, row) for cell in series.cells])
        binder = 1 - (m**4).mean(1) / (3 * (m**2).mean(1) ** 2)
        np.testing.assert_allclose(curve.binder().rows[row], binder)
        np.testing.assert_allclose(curve.variance.rows[row], m.var(1, ddof=1))
        sarle = (stats.skew(m, axis=1) ** 2 + 1) / stats.kurtosis(m, axis=1, fisher=False)
        np.testing.assert_allclose(curve.bimodality().rows[row], sarle)
        np.testing.assert_allclose(curve.steepest_slope().rows[row], abs(np.diff(m.mean(1))).max())
    assert np.array_equal(bootstrap.draw(series.cells[0], 0), series.cells[0].values)


def test_a_seed_is_drawn_for_all_cells_at_once():
    offsets = np.random.default_rng(0).normal(size=200)
    study = prepare_study(samples_of(offsets + np.arange(3.0)[None, :, None]), Rules())
    mean = study.curves[0].mean
    assert mean.error[0] == pytest.approx(stats.sem(offsets), rel=0.1)
    assert (mean[1] - mean[0]).error < 1e-12


@pytest.mark.parametrize("count", [4_000, 40_000])
def test_a_markov_chain_gets_the_error_of_its_effective_length(count):
    noise = np.random.default_rng(1).normal(size=(1, 6, count))
    chain = signal.lfilter([1], [1, -0.9], noise)
    study = prepare_study(samples_of(chain), Rules())
    assert autocorrelation.integrated_time(chain[0, 0]) == pytest.approx(19, rel=0.35)
    assert study.curves[0].mean.error.mean() == pytest.approx(10 / count**0.5, rel=0.2)
    assert prepare_study(samples_of(noise), Rules()).bootstrap.correlation_time == 1


def test_zeros_by_linear_interpolation():
    y = np.array([[-1, 3, 1, -1], [1, 0, -1, -1], [1, 0, 1, 1], [0, 0, 0, 0]], float)
    found = find_zeros(np.array([0.0, 1, 2, 4]), Resampled(y))
    assert list(zip(found.rows, found.places, strict=True)) == [(0, 0.25), (0, 3.0), (1, 1.0)]


def test_the_dominant_branch_drops_a_far_crossing():
    x = np.arange(12.0)
    binder = np.array([0.01 * k * (x - place) for k, place in enumerate((0, 3, 3.3, 3.2))])
    binder[3, -1] = -0.3  # This curve now crosses all the others a second time.

    def seeds_with(u4):
        a = optimize.brentq(lambda a: 1 - 4 * (1 + a**4) / (3 * (1 + a**2) ** 2) - u4, 0, 1)
        return [1, a, 0, 0]

    values = np.array([[seeds_with(u4) for u4 in row] for row in binder])
    found = crossings.find(prepare_study(samples_of(values, controls=x), Rules()).curves, 2)
    expected = [3, 3.3, 3.2, 3.6, 3.3, 3.0]
    np.testing.assert_allclose(found.branch.value, expected, atol=1e-6)
    assert found.everywhere.number.value == 9
    assert found.dominant.mean.value == pytest.approx(np.mean(expected))
    assert found.dominant.spread.value == pytest.approx(np.std(expected, ddof=1))
    assert found.drift.value == pytest.approx(
        stats.linregress(found.inverse_sizes, expected).slope, rel=1e-4
    )
    assert found.everywhere.mean.value > 5


@given(seeds, st.sampled_from([0, 1]))
def test_binder_curves_that_differ_only_by_rounding_never_cross(seed, spread):
    random = np.random.default_rng(seed)
    shapes = 1 + spread * random.random(size=(1, 8, 6))
    units = random.uniform(0.1, 10, size=(3, 8, 1))  # The cumulant does not depend on the unit.
    study = prepare_study(samples_of(units * shapes), Rules(resamples=50))
    assert not crossings.find(study.curves, 2).everywhere.number.rows.any()


@given(seeds, st.floats(0.2, 1.5))
def test_susceptibility_fits_reach_the_optimum_that_curve_fit_finds(seed, exponent):
    y = (SIZES / 100) ** exponent * np.random.default_rng(seed).normal(1, 0.05, len(SIZES))
    power = fits.power_law(SIZES, Resampled(y[None]))
    (a, g), _ = optimize.curve_fit(lambda p, a, g: a * (p / 100) ** g, SIZES, y, (1, 1))
    assert power.parameter.value == pytest.approx(g, abs=1e-4)
    np.testing.assert_allclose(power.predict(SIZES), a * (SIZES / 100) ** g, rtol=1e-4)
    best = optimize.least_squares(
        lambda v: v[0] * -np.expm1(-v[1] * SIZES) / v[1] - y,
        (0.01, 0.01),
        bounds=(1e-9, 1),
        x_scale="jac",
    )
    squares = fits.saturating(SIZES, Resampled(y[None])).squares
    assert squares.value <= 2 * best.cost * (1 + 1e-4)
    assert squares.value == pytest.approx(2 * best.cost, rel=0.01)
    assert fits.aic(squares, 7, 2).value == pytest.approx(7 * np.log(squares.value / 7) + 4)


def test_null_tests_against_aic_by_hand():
    errors = np.linspace(0.01, 0.03, 7)
    x = np.log(SIZES)
    y = 1.5 * np.log(SIZES**2 / (SIZES**2 + 60**2))
    found = fits.null_tests(SIZES, Resampled(y[None]), errors)
    power = (((np.polyval(np.polyfit(x, y, 1, w=1 / errors), x) - y) / errors) ** 2).sum() + 4
    constant = (((np.average(y, weights=errors**-2) - y) / errors) ** 2).sum() + 2
    assert found.constant.value == pytest.approx(constant - power)
    assert found.sigmoid.value == pytest.approx(6 - power, abs=1e-3)
    np.testing.assert_allclose(
        [found.first_exponent.value, found.last_exponent.value],
        3 / (1 + (SIZES[[0, -1]] / 60) ** 2),
        rtol=1e-3,
    )


def pooled_of(spread, x):
    """Four samples at each control, with this standard deviation."""
    values = (spread[:, None] * np.sqrt(3) / 2 * [1, -1, 1, -1])[None]
    return prepare_study(samples_of(values, controls=x), Rules(resamples=50)).pooled[0]


@pytest.mark.parametrize(
    "x", [np.array([-0.5, 0, 0.5, 0.7, 1.0, 1.3, 1.6, 2, 2.5]), np.linspace(-1, 3, 400)], ids=len
)
def test_a_gaussian_peak_is_recovered_on_an_uneven_or_a_fine_grid(x):
    peak = pooled_of(np.exp(-((x - 1.2) ** 2)), x).peak()
    assert peak.log_variance.value == pytest.approx(-0.05, abs=0.05)  # Pooling lowers it a little.


@given(seeds, st.floats(0.05, 3))
def test_a_local_fit_is_a_weighted_polynomial_fit(seed, bandwidth):
    random = np.random.default_rng(seed)
    x = np.sort(random.uniform(0, 1, 40))
    y = random.normal(size=40)
    value, slope = y @ pooling.local_fit(pooled_of(np.ones(40), x).curve, x[7:8], bandwidth, 2)
    weights = np.exp(-(((x - x[7]) / bandwidth) ** 2) / 4)
    np.testing.assert_allclose(
        [*slope, *value], np.polyfit(x - x[7], y, 2, w=weights)[1:], rtol=1e-6
    )


def test_a_finer_grid_gives_smaller_errors():
    def errors(controls):
        x = np.linspace(-3, 3, controls)
        noise = np.random.default_rng(0).normal(size=(controls, 50))
        values = np.tanh(x)[:, None] + np.exp(-x * x / 2)[:, None] * noise
        (pooled,) = prepare_study(samples_of(values[None], controls=x), Rules()).pooled
        return np.array([pooled.peak().log_variance.error, pooled.cross_fitted_slope(0.5).error])

    assert (errors(208) < 0.7 * errors(52)).all()
    assert (errors(52) < 0.7 * errors(13)).all()


def test_cross_fitting_keeps_noise_from_passing_for_a_slope():
    noise = np.random.default_rng(0).normal(size=(40, 10, 50))
    found = prepare_study(samples_of(noise), Rules(resamples=50)).pooled
    assert np.mean([pooled.curve.steepest_slope().value for pooled in found]) > 0.3
    assert abs(np.mean([pooled.cross_fitted_slope(0.3).value for pooled in found])) < 0.1


def test_the_dip_test_prefers_a_large_bimodal_cell_to_small_ones_and_allows_for_the_choice():
    random = np.random.default_rng(0)
    counts = [8, 200, 8]
    control = np.repeat([0.0, 1, 2], counts)
    seed = np.concatenate([*map(np.arange, counts)])
    found = 0
    for _ in range(20):
        value = random.normal(np.where(control == 1, 2 * (-1) ** seed, 0))
        samples = Samples.from_columns(np.ones(len(seed)), control, seed, value)
        study = prepare_study(samples, Rules(resamples=50), independent=True)
        modes = order.find_modes(study, study.largest)
        alone = modality.dip(study.largest.series.cells[modes.cell].values)
        assert modes.dip.p_value == pytest.approx(min(1, 3 * alone.p_value))
        found += modes.cell == 1
    assert found >= 18


def test_the_susceptibility_has_one_multiplier_whatever_a_cells_seeds():
    values = np.random.default_rng(0).normal(size=(2, 3, 90))
    values[:, [0, 2], 30:] = np.nan
    study = prepare_study(samples_of(values), Rules(resamples=50))
    for curve, of_size in zip(study.curves, values, strict=True):
        expected = 30 * np.nanvar(of_size, axis=1, ddof=1)
        np.testing.assert_allclose(study.susceptibility(curve).value, expected)


@pytest.mark.parametrize("coupling", [0.7, 1.0, 1.3])
def test_the_lattice_magnet_follows_the_sum_over_all_states(coupling):
    states = np.indices([3] * 9).reshape(3, 3, -1)
    equal = sum((states == np.roll(states, 1, axis)).sum(axis=(0, 1)) for axis in (0, 1))
    commonest = np.max([(states == state).mean(axis=(0, 1)) for state in range(3)], axis=0)
    for sampler, exact in (
        (lattice_potts.magnetisation, (3 * commonest - 1) / 2),
        (lattice_potts.equal_neighbours, equal / 18),
    ):
        drawn = sampler(np.random.default_rng(0), 3, coupling, 50_000, states=3)
        expected = np.average(exact, weights=np.exp(coupling * equal))
        assert drawn.mean() == pytest.approx(expected, abs=0.015)


def test_bimodality_tests():
    random = np.random.default_rng(0)
    one = random.normal(size=50)
    two = random.normal(np.repeat([0, 10], [20, 30]))
    lopsided = random.normal(np.repeat([0, 30], [45, 5]))
    assert [modality.is_bimodal(x, 0.25) for x in (one, two, lopsided)] == [False, True, False]
    assert modality.kde_modes(two) == 2
    gap = two[20:].min() - two[:20].max()
    assert modality.widest_balanced_gap(two, 0.25) == pytest.approx(gap / two.std(ddof=1))
    assert two[:20].max() < modality.best_split(two) < two[20:].min()
    assert modality.dip(two)[1] < 0.001 < 0.05 < modality.dip(one)[1]
    assert modality.dip(random.binomial(40, 0.5, 2000).astype(float))[1] > 0.05
    assert modality.trimmed_binder(np.r_[-9, np.ones(48), 100], 0.02) == pytest.approx(2 / 3)


@given(seeds, st.integers(1, 5))
def test_a_resampled_statistic_computes_like_each_of_its_rows(seed, length):
    """Also when there are as many rows as items, where a wrong broadcast raises no error."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(4, length))
    plain = random.normal(size=length)
    x = Resampled(rows)
    found = where(x > x.mean(), x - x.at(x.argmax()), plain * x.max()) + stack([x[-1]] * length)
    for row, ours in zip(rows, [found.value, *found.draws], strict=True):
        expected = np.where(row > row.mean(), row - row.max(), plain * row.max()) + row[-1]
        np.testing.assert_allclose(ours, expected)


def test_a_share_is_of_the_resamples_and_a_truth_value_must_be_asked_for():
    holds = Resampled(np.array([False, True, True, True, False]))
    assert (holds.value, holds.share, holds.recurrence) == (False, 0.75, 0.25)
    with pytest.raises(TypeError, match="value"):
        bool(holds)


def test_lines_on_different_controls_are_compared_where_both_are_defined():
    a = Line(np.array([0.0, 2, 4]), Resampled(np.array([[0.0, 2, 0]])))
    b = Line(np.array([1.0, 5]), Resampled(np.array([[1.0, 5]])))
    controls, difference = a.less(b)
    assert (controls.tolist(), difference.value.tolist()) == ([1, 2, 4], [0, 0, -4])


def test_an_estimate_is_a_percentile_interval_or_nothing():
    found = Resampled(np.r_[500, np.arange(1001.0)]).interval
    assert (found.value, found.low, found.high) == pytest.approx((500, 25, 975))
    assert Resampled(np.r_[np.nan, np.arange(9.0)]).interval is None


def test_the_correction_to_scaling_is_found_or_declared_undetermined():
    sizes = 2.0 ** np.arange(3, 11)
    noise = np.random.default_rng(0).normal(0, 1e-3, (50, 8))
    peaks = Resampled(sizes**0.5 * np.exp(4 / sizes + noise))
    assert exponents.correction_to_scaling(sizes, peaks).estimate.value == pytest.approx(1, rel=0.1)
    for few in (
        exponents.correction_to_scaling(SIZES, peaks[:7]),
        exponents.correction_to_scaling(sizes, Resampled(np.exp(noise))),
    ):
        assert few.estimate is None
        assert "cannot determine" in few.remark


@pytest.mark.parametrize("model", ["curie_weiss", "potts", "ising_chain"])
def test_the_calibration_samplers_match_brute_force(model):
    n = 7
    control = 1.3
    states = np.indices([3 if model == "potts" else 2] * n).reshape(n, -1).T
    if model == "potts":
        counts = np.array([(states == colour).sum(1) for colour in range(3)])
        m = (3 * counts.max(0) / n - 1) / 2
        weight = control * (counts**2).sum(0) / (2 * n)
    else:
        signs = 2 * states - 1
        m = np.abs(signs.mean(1))
        bonds = n * m**2 / 2 if model == "curie_weiss" else (signs[:, 1:] * signs[:, :-1]).sum(1)
        weight = bonds / control
    drawn = getattr(spins, model)(np.random.default_rng(0), n, control, 100_000)
    assert drawn.mean() == pytest.approx(np.average(m, weights=np.exp(weight)), abs=0.003)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from observables import fourier, grokking, spectrum
from observables.experiment.condition import Condition
from observables.experiment.settings import LogRules

RULES = LogRules()


def trajectory(memorises, generalises, logs=200):
    steps = 25 * np.arange(1, logs + 1)
    return {
        "step": steps,
        "train_accuracy": np.where(steps >= memorises, 1.0, 0.5),
        "test_accuracy": np.where(steps >= generalises, 1.0, 0.3),
    }


@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_the_spectrum_ignores_rotation_and_scale(seed, scale):
    variances = np.random.default_rng(seed).uniform(0.1, 1, 8)
    rotation = stats.ortho_group.rvs(8, random_state=seed)
    masses = spectrum.normalised_spectrum(
        scale * rotation @ np.diag(variances) @ rotation.T[None], 1e-10
    )
    np.testing.assert_allclose(masses[0], np.sort(variances)[::-1] / variances.sum(), rtol=1e-6)


def test_a_nan_covariance_spoils_only_its_own_spectrum():
    masses = spectrum.normalised_spectrum(
        np.array([np.full((4, 4), np.nan), np.zeros((4, 4))]), 1e-10
    )
    assert np.isnan(masses[0]).all()
    assert masses[1].tolist() == [0.25] * 4


def test_observables_of_a_flat_spectrum():
    flat = np.full(20, 0.05)
    assert spectrum.head_tail_contrast(flat) == pytest.approx(np.log(5 / 15))
    expected = {"effective_rank": 20, "participation_ratio": 20, "top_mass": 0.05}
    assert spectrum.spectral_summaries(flat) == pytest.approx(
        expected | {"spectral_entropy": np.log(20)}
    )


@pytest.mark.parametrize("p", [3, 7, 53, 397])
def test_multiplication_becomes_addition_in_the_cyclic_order(p):
    order = fourier.cyclic_order(Condition("mul", p, 0.4))
    assert sorted(order) == list(range(1, p))
    assert all(order[k] * order[1] % p == order[(k + 1) % (p - 1)] for k in range(p - 1))


def test_neurons_with_frequencies_of_their_own_have_all_their_power_in_them():
    waves = np.cos(2 * np.pi * np.outer(np.arange(1, 12), np.arange(23)) / 23)
    power = np.abs(np.fft.rfft(waves))[None] ** 2
    assert fourier.top_frequency_share(power, 23, 5) == pytest.approx([1])
    assert fourier.top_frequency_share(power.sum(axis=1), 23, 5) == pytest.approx([5 / 11])


def test_grokking_needs_a_whole_window_of_steady_accuracy():
    assert grokking.grok_step(trajectory(500, 2000), RULES) == 2000 + 39 * 25
    assert grokking.grok_step(trajectory(25, 25, logs=39), RULES) is None
    assert grokking.grok_step(trajectory(9999, 2000), RULES) is None
    unsteady = trajectory(25, 25)
    unsteady["test_accuracy"][::20] = 0.8  # The mean is 0.99, but the deviation 0.04.
    assert grokking.grok_step(unsteady, RULES) is None


@pytest.mark.parametrize(
    ("memorises", "generalises", "label"),
    [
        (9999, 9999, "no_memorisation"),
        (500, 9999, "memorisation_only"),
        (500, 4900, "memorisation_only"),
        (500, 1500, "grokking"),
        (25, 575, "grokking"),
        (25, 100, "instant_generalisation"),
        (500, 1475, "instant_generalisation"),
    ],
)
def test_phase_labels(memorises, generalises, label):
    assert grokking.phase(trajectory(memorises, generalises), RULES) == label


def test_early_stop_needs_time_and_a_steady_htc():
    steady = np.r_[np.arange(30.0), np.ones(20)]
    assert grokking.should_stop(steady, 5000, RULES)
    assert not grokking.should_stop(steady, 4975, RULES)
    assert not grokking.should_stop(steady[:-1], 5000, RULES)


def test_the_tail_is_the_last_forty_logs_or_all():
    assert grokking.final_value(np.arange(100.0), RULES) == 79.5
    assert grokking.final_value(np.arange(5.0), RULES) == 2

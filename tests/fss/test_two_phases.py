"""The audit's Binder crossing, on samples whose curves are known."""

import numpy as np
import pytest
from scipy import special

from fss.calibrate.systems.system import System
from fss.calibrate.systems.transitions import SYSTEMS
from fss.stats.samples import Samples
from fss.verdict.audit import transition, two_phases
from fss.verdict.rules import Rules
from fss.verdict.study import prepare_study

CONTROLS = np.linspace(0, 1, 11)


def study_of(share_of_ones, seeds=2000):
    """Samples of 0 and 1, for which ⟨m²⟩ / ⟨m⟩² is one over the share of ones."""
    size, control, seed = (x.ravel() for x in np.meshgrid([1, 2, 3], CONTROLS, range(seeds)))
    value = np.random.default_rng(0).random(len(size)) < share_of_ones(size, control)
    return prepare_study(
        Samples.from_columns(size, control, seed, 1.0 * value), Rules(resamples=200)
    )


def steepening(size, control):
    return special.expit(3 * size * (control - 0.43))


def test_curves_that_fan_out_cross_where_they_meet():
    study = study_of(steepening)
    found = two_phases.find(study)
    assert (found.origin, found.holds.share) == (0, 1)
    assert found.flanks.disordered.max() < 0.43 < found.flanks.ordered.min()
    f_c = two_phases.critical_point(study, found)
    assert f_c.low < 0.43 < f_c.high < f_c.low + 0.25


@pytest.mark.parametrize(
    "share_of_ones",
    [
        lambda size, control: 0.2 + 0.6 * control,
        lambda size, control: steepening(4 - size, control),
        lambda size, control: special.expit(size * (control - 0.1) + 6 * (control - 0.6) + size),
    ],
    ids=["only noise", "the wrong way round", "ordered on both sides"],
)
def test_other_curves_do_not_count(share_of_ones):
    study = study_of(share_of_ones)
    found = two_phases.about(study, 0)
    assert not found.holds.value
    assert two_phases.critical_point(study, found) is None


def jump(random, side, control, count):
    """Two Gaussian phases whose odds go as e^(volume · (control − 1))."""
    is_ordered = random.random(count) < 8 / (8 + np.exp(-0.6 * side**2 * (control - 1)))
    return random.normal(np.where(is_ordered, 0.8, 0.2 + 1 / side), 0.8 / side)


JUMP = System("", jump, (8, 12, 16, 24, 32), np.linspace(0.9, 1.06, 21), 2)


def sampled(system, count):
    samples = system.sample(np.random.default_rng(0), count)
    return prepare_study(samples, Rules(resamples=100), system.dimension)


@pytest.mark.parametrize("count", [50, 1000])
def test_a_jump_is_found_although_the_ratio_falls_on_both_flanks(count):
    study = sampled(JUMP, count)
    audit, workings = transition.judge(study)
    found = workings.phases
    beside = np.isin(JUMP.controls, found.flanks.disordered)
    ratios = [two_phases.log_ratio(c, found.origin).value[beside].mean() for c in study.curves]
    assert ratios[-1] < ratios[0]
    assert found.coexist.value
    assert audit.transition == "supported"
    assert audit.f_c.low < 1 < audit.f_c.high < audit.f_c.low + 0.08


@pytest.mark.parametrize("name", ["Helix–coil chain", "Ising chain"])
def test_two_groups_that_merge_or_drift_are_no_coexisting_phases(name):
    (system,) = (system for system in SYSTEMS if system.name == name)
    study = sampled(system, 200)
    assert study.curves[0].bimodality().max().value > 0.9
    assert not two_phases.find(study).holds.value

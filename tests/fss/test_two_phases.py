"""The audit's Binder crossing, on samples whose curves are known."""

import numpy as np
import pytest
from scipy import special

from fss.stats.samples import Samples
from fss.verdict.audit import two_phases
from fss.verdict.rules import Rules
from fss.verdict.study import Study

CONTROLS = np.linspace(0, 1, 11)


def study_of(share_of_ones, seeds=2000):
    """Samples of 0 and 1, for which ⟨m²⟩ / ⟨m⟩² is one over the share of ones."""
    size, control, seed = (x.ravel() for x in np.meshgrid([1, 2, 3], CONTROLS, range(seeds)))
    value = np.random.default_rng(0).random(len(size)) < share_of_ones(size, control)
    return Study.of(Samples.from_columns(size, control, seed, 1.0 * value), Rules(resamples=200))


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

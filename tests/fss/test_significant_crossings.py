"""The audit's crossings, on samples whose Binder curves are known."""

import numpy as np
import pytest

from fss.stats.samples import Samples
from fss.verdict.audit import significant_crossings
from fss.verdict.audit.significant_crossings import Region
from fss.verdict.rules import Rules
from fss.verdict.study import Study

CONTROLS = np.linspace(0, 1, 11)
WHOLE_GRID = Region(0, 1)


def study_of(share_of_ones, seeds=2000):
    """Samples of 0 and 1, for which U₄ = 1 − 1 / (3 × the share of ones)."""
    size, control, seed = (x.ravel() for x in np.meshgrid([1, 2, 3], CONTROLS, range(seeds)))
    value = np.random.default_rng(0).random(len(size)) < share_of_ones(size, control)
    return Study.of(Samples.from_columns(size, control, seed, 1.0 * value), Rules(resamples=200))


def steepening(size, control):
    return 0.5 + 0.25 * size * (control - 0.43)


def test_curves_that_fan_out_cross_where_they_meet():
    study = study_of(steepening)
    found = significant_crossings.find(study, WHOLE_GRID)
    assert (found.origin, found.reach_largest.share) == (0, 1)
    assert [place.value for place in found.places] == pytest.approx([0.43] * 3, abs=0.08)
    f_c = significant_crossings.critical_point(found, study.largest)
    assert f_c.low < 0.43 < f_c.high


@pytest.mark.parametrize(
    ("share_of_ones", "region"),
    [
        (lambda size, control: 0.2 + 0.6 * control, WHOLE_GRID),
        (lambda size, control: steepening(4 - size, control), WHOLE_GRID),
        (steepening, Region(0.9, 1)),
    ],
    ids=["only noise", "the wrong way round", "outside the region"],
)
def test_other_crossings_do_not_count(share_of_ones, region):
    study = study_of(share_of_ones)
    found = significant_crossings.find(study, region)
    assert found.places == []
    assert significant_crossings.critical_point(found, study.largest) is None

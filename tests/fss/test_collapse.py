import json

import numpy as np
import pandas as pd
import pytest
from helpers import CHECKOUT, frame_of

from fss.calibrate.systems import SYSTEMS
from fss.verdict import exponents
from fss.verdict.paper import links
from fss.verdict.rules import Rules
from fss.verdict.study import Study

PERCOLATION = CHECKOUT.parent / "shared" / "data" / "percolation2d" / "tidy.csv"


def collapse(project, *arguments):
    return json.loads(project.run("fss.collapse", *arguments, "--json"))


@pytest.mark.skipif(not PERCOLATION.exists(), reason="needs ../shared/data/percolation2d")
def test_percolation_exponents(project):
    found = collapse(project, PERCOLATION, "--sizes", 128, 256, 512, "--window", -1.5, 1)
    assert found["critical"] == pytest.approx(0.592746, abs=0.0003)
    assert found["inv_nu"] == pytest.approx(0.75, abs=0.02)
    assert found["beta_over_nu"] == pytest.approx(0.10417, abs=0.005)
    assert (project.root / "report" / "collapse.pdf").exists()


def test_means_on_a_grid_per_size_with_a_parameter_held(project):
    random, rows = np.random.default_rng(0), []
    for size in (10, 20, 40, 80):
        x = np.sort(random.uniform(-2, 2, 25))
        mean = size**-0.3 * random.normal(2 - np.tanh(x), 0.005)
        rows += [
            (size, 270 + a / size**1.2, b, 0.005 * size**-0.3) for a, b in zip(x, mean, strict=True)
        ]
    pd.DataFrame(rows, columns=["size", "control", "mean", "err"]).to_csv(project.folder / "a.csv")
    free = collapse(project, "a.csv")
    assert (free["inv_nu"], free["beta_over_nu"]) == pytest.approx((1.2, 0.3), abs=0.02)
    assert 0 < free["errors"]["inv_nu"] < 0.02
    held = collapse(project, "a.csv", "--critical", 270)
    assert (held["critical"], held["errors"]["critical"]) == (270, 0)
    assert held["inv_nu"] == pytest.approx(1.2, abs=0.02)
    assert "no size 30" in project.run("fss.collapse", "a.csv", "--sizes", 30, fails=True)


def test_mean_field_exponents_from_samples(project):
    samples = SYSTEMS[0].sample(np.random.default_rng(0), 1000)
    frame_of(samples).to_csv(project.folder / "a.csv")
    found = collapse(project, "a.csv", "--window", -3, 3)
    assert (found["critical"], found["inv_nu"], found["beta_over_nu"]) == pytest.approx(
        (1, 0.5, 0.25), abs=0.06
    )

    study = Study.of(samples, Rules(resamples=50), 1)
    rows = exponents.explore(study, links.gather(study)).quantities
    values = {name: estimate.value for name, estimate, _ in rows if estimate}
    assert values["Quotient: 1/ν"] == pytest.approx(0.5, abs=0.15)
    assert values["Phenomenological RG: 1/ν"] == pytest.approx(0.5, abs=0.1)
    assert values["Hyperscaling: 2β/ν + γ/ν"] == pytest.approx(1, abs=0.15)

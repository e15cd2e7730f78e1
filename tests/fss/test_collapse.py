import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from helpers import CHECKOUT, frame_of

import fss
from fss.calibrate.systems import scaling as collapses
from fss.calibrate.systems.transitions import SYSTEMS
from fss.collapse.fit.points import Points, with_usable_errors
from fss.verdict import exponents
from fss.verdict.paper import links
from fss.verdict.rules import Rules
from fss.verdict.study import prepare_study

SHARED = CHECKOUT.parent / "shared" / "data"
PERCOLATION = SHARED / "percolation2d" / "tidy.csv"
ADDED_LOG = SHARED.parent / "inputs" / "added_log.csv"
ISING = np.log(1 + 2**0.5) / 2
SIMULATED = {system.name: system for system in collapses.SYSTEMS}


def collapse(project, *arguments):
    return json.loads(project.run("fss.collapse", *arguments, "--json"))


@pytest.mark.skipif(not PERCOLATION.exists(), reason="needs ../shared/data/percolation2d")
def test_percolation_exponents(project):
    found = collapse(project, PERCOLATION, "--sizes", 128, 256, 512, "--window", -1.5, 1)
    assert found["reliable"]
    assert found["sizes"] == [128, 256, 512]
    assert found["window"] == [-1.5, 1]
    assert found["critical"] == pytest.approx(0.592746, abs=0.0003)
    assert found["inv_nu"] == pytest.approx(0.75, abs=0.02)
    assert found["beta_over_nu"] == pytest.approx(0.10417, abs=0.005)
    assert (project.root / "report" / "collapse.pdf").exists()


def holds(found, *truths):
    estimates = (found.critical, found.inv_nu, found.beta_over_nu)
    return [x.low <= truth <= x.high for x, truth in zip(estimates, truths, strict=False)]


def simulated(name, count=200):
    return table_of(SIMULATED[name], count)


def table_of(system, count=200):
    points = system.points(np.random.default_rng(0), count)
    columns = {"size": points.size, "control": points.control, "mean": points.mean}
    return pd.DataFrame(columns).assign(err=points.error)


@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/data")
@pytest.mark.parametrize(
    ("name", "truths", "most_errors"),
    [
        # Twice the errors of Harada's own program.
        ("ising2d/ising-square-B.dat", (ISING, 1, 0), (13e-6, 0.0042)),
        ("ising2d/ising-square-M.dat", (ISING, 1, 0.125), (1e-4, 0.02)),
        ("ising2d/ising-square-X.dat", (ISING, 1, -1.75), (1e-3, 0.1)),
        ("bond-percolation/percolation.txt", (0.5, 0.75), (2e-3, 0.1)),
    ],
)
def test_public_data_with_no_guess_and_no_tuning(name, truths, most_errors):
    table = pd.DataFrame(np.loadtxt(SHARED / name), columns=["size", "control", "mean", "err"])
    found = fss.fit_collapse(table)
    assert found.reliable
    assert all(holds(found, *truths))
    errors = found.as_dict()["errors"]
    assert np.all(np.array([errors["critical"], errors["inv_nu"]]) < most_errors)


def test_a_correction_is_fitted_and_the_index_may_hold_the_axes():
    table = simulated("A step, ω = 1").rename(columns={"size": "L"})
    found = fss.fit_collapse(table.set_index(["L", "control"]), size="L")
    assert found.reliable
    assert all(holds(found, 2, 1.1, 0.3))
    assert "A correction to scaling is fitted" in str(found)
    points = found.points
    assert points["x"][points["kept"]].between(*found.window).all()
    assert "left out" in found.figure().axes[0].get_title("right")


@pytest.mark.system
def test_small_sizes_that_do_not_scale_are_dropped():
    table = simulated("A peak, ω = 1.5")
    table.loc[table["size"] == 8, "mean"] *= 1 + 0.2 * np.sin(40 * table["control"])
    found = fss.fit_collapse(table)
    assert found.reliable
    assert found.sizes[0] > 8
    assert all(holds(found, 2, 1.1, 0.3))


@pytest.mark.parametrize("name", ["Curie–Weiss, field 0.05", "A step that stops sharpening"])
@pytest.mark.system
def test_a_crossover_is_not_reliable_and_says_so_first(name):
    found = fss.fit_collapse(simulated(name))
    assert not found.reliable
    assert str(found).startswith("NOT RELIABLE")


@pytest.mark.skipif(not ADDED_LOG.exists(), reason="needs ../shared/inputs")
def test_an_added_logarithm_is_named_as_the_doubt():
    found = fss.fit_collapse(pd.read_csv(ADDED_LOG))
    assert not found.reliable
    assert "added background" in str(found).splitlines()[0]


@pytest.mark.system
@pytest.mark.parametrize("name", [name for name in SIMULATED if name.startswith("Added")])
def test_with_a_background_a_fit_is_right_or_names_the_background(name):
    found = fss.fit_collapse(simulated(name))
    if any("added background" in doubt for doubt in found.as_dict()["doubts"]):
        assert not found.reliable
        assert "added background" in str(found).splitlines()[0]
    else:  # Reliable or not, its intervals must then be wide enough to allow for the background.
        assert all(holds(found, *SIMULATED[name].truth))


@pytest.mark.system
def test_the_same_curves_without_a_background_give_a_reliable_fit():
    (system,) = (system for system in collapses.HELD_OUT if system.name == "Added: nothing")
    found = fss.fit_collapse(table_of(system))
    assert found.reliable
    assert all(holds(found, *system.truth))


def test_errors_from_few_samples_are_pooled_and_exact_ones_are_not():
    samples = np.random.default_rng(0).normal(size=(4000, 8))
    sizes = np.repeat([8.0, 16, 32, 64], 1000)
    controls = np.tile(np.arange(1000.0), 4)
    noisy = Points(sizes, controls, samples.mean(axis=1), samples.std(axis=1, ddof=1) / 8**0.5)
    pooled, (note,) = with_usable_errors(noisy)
    assert np.mean((noisy.mean / noisy.error) ** 2) == pytest.approx(7 / 5, abs=0.1)
    assert np.mean((pooled.mean / pooled.error) ** 2) == pytest.approx(1, abs=0.06)
    assert "pooled" in note
    exact = noisy.with_errors(np.exp(controls / 300))
    assert with_usable_errors(exact)[1] == []


@pytest.mark.parametrize("understated", [1, pytest.param(1.25, marks=pytest.mark.system)])
def test_noise_alone_drops_no_size(understated):
    table = simulated("Few seeds: a step", count=4)
    found = fss.fit_collapse(table.assign(err=table["err"] / understated))
    assert found.reliable
    assert all(holds(found, 2, 0.8, 0.3))
    assert found.points["kept"].mean() > 0.9
    assert ("errors were raised" in str(found)) == (understated > 1)


@pytest.mark.system
def test_many_cells_of_eight_seeds_keep_all_their_sizes():
    sizes = tuple(np.geomspace(16, 256, 10).astype(int))
    controls = np.linspace(1.8, 2.2, 500)
    system = dataclasses.replace(SIMULATED["Few seeds: a step"], sizes=sizes, controls=controls)
    found = fss.fit_collapse(frame_of(system.sample(np.random.default_rng(0), 8)))
    assert (found.reliable, len(found.sizes)) == (True, 10)
    assert all(holds(found, 2, 0.8, 0.3))


def test_sizes_that_do_not_overlap_are_not_reliable():
    table = simulated("A step, ω = 1")
    place = np.searchsorted(np.unique(table["size"]), table["size"])
    apart = table[table.groupby("size").cumcount() // 6 == place]
    assert not fss.fit_collapse(apart, critical=2, inv_nu=1.1).reliable


@pytest.mark.system
def test_what_is_assumed_of_missing_errors_is_said():
    table = simulated("A majority of votes")
    assert (table["err"] == 0).any()
    for given, note in ((table, "errors of zero"), (table.drop(columns="err"), "no errors")):
        found = fss.fit_collapse(given)
        assert note in str(found)
        assert all(holds(found, 0.5, 0.5))
    assert "lies outside the data" in str(fss.fit_collapse(table, critical=0.9))


@pytest.mark.system
def test_a_headerless_file_for_each_size_gives_the_tables_result(project):
    table = simulated("A peak, ω = 1.5").query("size > 12")
    for size, rows in table.groupby("size"):
        np.savetxt(project.folder / f"chi_L{size:g}.dat", rows[["control", "mean", "err"]])
    files = sorted(project.folder.glob("*.dat"))
    flags = ("--pattern", "chi_L{size}.dat", "--columns", "control", "mean", "err")
    found = collapse(project, *files, *flags)
    assert found["inv_nu"] == pytest.approx(fss.fit_collapse(table).inv_nu.value, rel=1e-6)


@pytest.mark.system
def test_means_on_a_grid_per_size_with_a_parameter_held(project):
    random = np.random.default_rng(0)
    rows = []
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

    study = prepare_study(samples, Rules(resamples=50), 1)
    rows = exponents.explore(study, links.gather(study)).quantities
    values = {name: estimate.value for name, estimate, _ in rows if estimate}
    assert values["Quotient: 1/ν"] == pytest.approx(0.5, abs=0.15)
    assert values["Phenomenological RG: 1/ν"] == pytest.approx(0.5, abs=0.1)
    assert values["Hyperscaling: 2β/ν + γ/ν"] == pytest.approx(1, abs=0.15)

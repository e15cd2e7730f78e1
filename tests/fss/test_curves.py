"""Plotting, loading and exporting the logs of synthetic conditions."""

import shutil

import numpy as np
import pytest
from helpers import Project, synthetic_contents, write_synthetic_sweep
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fss
from fss.data import bands, logs
from fss.data.selection import Selection
from fss.report.figures import curves
from hpc.sweeps import sweep
from observables import UserError
from observables.store import condition_file, layout
from observables.trajectory import SeedState

GRID = {"primes": [7, 11], "fractions": [0.5, 0.6], "seeds": 5, "training__log_every": 10}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """At p = 7 and f = 0.5 of `tiny`, seed 1 stopped early and seed 2 is still training."""
    project = Project(tmp_path_factory.mktemp("curves"))
    for name, rate in (("fast", 0.1), ("tiny", 0.005)):
        loaded = sweep.load(str(project.sweep(name=name, training__learning_rate=rate, **GRID)))
        write_synthetic_sweep(project.root, loaded)
    contents = synthetic_contents(entry := loaded.entries[0])
    run = project.run_of_first = contents.trajectories
    for seed, count, state in ((1, 4, SeedState.STOPPED_EARLY), (2, 6, SeedState.UNFINISHED)):
        run.logs[seed] = count
        run.state[seed] = state
        for values in run.values.values():
            values[seed, count:] = np.nan
    condition_file.write(layout.condition(project.root, entry.condition), contents)
    return project


def drawn(root, sweeps, names=bands.USUAL, **wanted):
    chosen = Selection(wanted).among(root, sweeps)
    return curves.draw(logs.curves(root, chosen, names, None), names)


def test_the_tidy_table_has_every_log_once(made):
    table = fss.load_curves("tiny", root=made.root)
    assert len(table) == 4 * 5 * 10 - 6 - 4
    assert not table.duplicated(["p", "fraction", "seed", "step"]).any()
    for (p, fraction, seed), rows in table.groupby(["p", "fraction", "seed"]):
        expected = fss.load_trajectories("tiny", p, fraction, root=made.root).of_seed(seed)
        for name in expected.keys() - {"spectrum"}:
            np.testing.assert_array_equal(rows[name], expected[name])


def test_it_narrows_and_refuses_what_would_not_fit(made):
    asked = {"primes": 11, "fractions": [0.6], "seeds": 2, "observables": ["HTC", "top_mass"]}
    table = fss.load_curves(["tiny", "fast"], root=made.root, **asked)
    assert list(table)[-4:] == ["seed", "step", "htc", "top_mass"]
    assert table.value_counts("sweep").to_dict() == {"tiny": 20, "fast": 20}
    assert table["top_mass"].between(1 / 8, 1).all()
    for options, message in (
        ({"max_gb": 1e-5}, "190 logs would take .* narrow them with primes="),
        ({"primes": 13}, "p = 13; there are: 7, 11"),
        ({"observables": "loss"}, "choose from train_loss"),
    ):
        with pytest.raises(UserError, match=message):
            fss.load_curves("tiny", root=made.root, **options)


def test_the_line_is_the_median_in_which_a_seed_that_stopped_keeps_its_value(made):
    accuracy, loss = drawn(made.root, ["tiny"], p=[7], fraction=[0.5]).axes
    values = made.run_of_first.values["test_accuracy"].copy()
    values[1, 4:] = values[1, 3]
    np.testing.assert_allclose(accuracy.lines[1].get_ydata(), np.nanmedian(values, axis=0))
    assert (accuracy.get_xscale(), loss.get_ylabel(), len(loss.collections)) == ("log", "loss", 2)


def test_the_legend_names_what_differs(made):
    figure = drawn(made.root, ["tiny", "fast"], ["htc"], p=[11], fraction=[0.6])
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "tiny, learning_rate = 0.005",
        "fast, learning_rate = 0.1",
    ]
    assert "p = 11, f = 0.6" in figure.get_suptitle()


def test_kept_results_stand_in_for_lost_files(made, tmp_path):
    fss.load_tables("fast", root=made.root)
    shutil.copytree(made.root / "fast", tmp_path / "fast")
    for with_files, without in zip(
        *(drawn(x, ["fast"]).axes[1].lines for x in (made.root, tmp_path)), strict=True
    ):
        np.testing.assert_allclose(with_files.get_ydata(), without.get_ydata(), rtol=1e-3)


def test_the_command_writes_the_figure(made):
    assert "2 conditions" in made.run("fss.plot", "tiny", "--primes", 7, "--out", "a/b.svg")
    assert (made.folder / "a" / "b.svg").read_text().startswith("<?xml")
    assert "must end in" in made.run("fss.plot", "tiny", "--out", "tiny.toml", fails=True)


def test_tensorboard_reads_the_same_curves_even_after_a_second_export(made):
    for _ in range(2):
        assert "5 runs" in made.run(
            "fss.export", "tiny", "--primes", 7, "--fractions", 0.5, "--tensorboard", "tb"
        )
    (folder,) = made.folder.glob("tb/tiny/*p=7,f=0.5/seed=2")
    events = EventAccumulator(str(folder)).Reload()
    expected = made.run_of_first.of_seed(2)
    assert set(events.Tags()["scalars"]) == expected.keys() - {"step", "spectrum"}
    for tag in events.Tags()["scalars"]:
        assert [x.step for x in events.Scalars(tag)] == expected["step"].tolist()
        assert [x.value for x in events.Scalars(tag)] == pytest.approx(expected[tag], rel=1e-6)

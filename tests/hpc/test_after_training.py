"""Snapshots, arrays and a seed's data, against a plain loop and across an interruption."""

import shutil
import signal

import numpy as np
import pytest
import torch
from gate import Gate
from helpers import DATA, LOCALLY, SAVING_RARELY, STOPPING, Project, assert_same_results, snapshot
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fss
import model
from fss.data import bands, logs
from fss.data.selection import Selection
from model.reference import initial_network
from observables import UserError
from observables.store import layout, manifest
from observables.trajectory import Measurements, Trajectories

FUNCTIONS = """
import torch

def frequencies(network, data):
    return torch.fft.rfft(network(data.test[:, :2]), dim=1).abs()[:2]

def later(network, data):
    return frequencies(network, data)

def confidence(network, data):
    return network(data.train[:, :2]).softmax(dim=1).amax(dim=1).mean()

def huge(network, data):
    return torch.zeros(100_001)

def shrinking(network, data):
    weight = next(network.parameters())
    return weight[weight > 0]

calls = []

def growing(network, data):
    calls.append(0)
    return torch.zeros(2 if len(calls) <= 2 else 3)
"""
SWEEP = {
    "seeds": 2,
    "snapshots": [0, 3, 8, 12],
    "weight_decays": [0.5],
    "data__split": "per-seed",
    "data__label_noise": 0.2,
    "training__precision": "fp64",
    "training__sampling": "full",
    "training__betas": [0.9, 0.98],
    "training__eps": 1e-8,
    "training__max_steps": 12,
    "training__log_every": 4,
    "observables__custom": ["mine.py:frequencies"],
}
POINT = ("tiny", 7, 0.6)


def new_project(folder):
    project = Project(folder)
    (folder / "mine.py").write_text(FUNCTIONS)
    return project


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """It is stopped after its first log, measured, resumed, and measured again."""
    project = new_project(tmp_path_factory.mktemp("resumed"))
    gate = Gate(project)
    gate.close(after=6)
    submit = project.start(
        "hpc.submit", project.sweep(**SWEEP), *LOCALLY, "--checkpoint-seconds", 0
    )
    gate.wait()
    submit.send_signal(signal.SIGINT)
    submit.communicate()
    gate.open()
    measure = ("hpc.measure", "tiny", "mine.py:confidence", "mine.py:later", "--snapshots")
    project.run(*measure)
    project.halfway = fss.load_curves("tiny", observables="confidence", root=project.root)
    project.run("hpc.resume", "tiny", *LOCALLY, *SAVING_RARELY)
    project.run(*measure)
    yield project
    project.close()


@pytest.fixture
def copied(resumed, tmp_path):
    project = new_project(tmp_path)
    shutil.copytree(resumed.root, project.root)
    yield project
    project.close()


def plain_loop(root, seed):
    """Train one seed on what `load_data` gives, and return everything by name and step."""
    (entry,) = manifest.read(root, "tiny").entries
    train, test = model.load_data(*POINT, seed, root=root)
    network = initial_network(entry.condition, seed)
    optimiser = torch.optim.AdamW(network.parameters(), 5e-3, (0.9, 0.98), 1e-8, 0.5)
    found = {"frequencies": {}, "confidence": {}, "test_loss": {}}
    for step in range(13):
        logits = network(train[:, :2])
        held_out = network(test[:, :2]).detach()
        found["confidence"][step] = logits.softmax(dim=1).amax(dim=1).mean().item()
        found["frequencies"][step] = np.abs(np.fft.rfft(held_out.numpy()[:2]))
        found["test_loss"][step] = torch.nn.functional.cross_entropy(held_out, test[:, 2]).item()
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, train[:, 2]).backward()
        optimiser.step()
    return found


@pytest.mark.parametrize("seed", [0, 1])
def test_everything_matches_a_plain_loop(resumed, seed):
    expected = plain_loop(resumed.root, seed)

    def check(found, name, steps):
        np.testing.assert_allclose(found, [expected[name][step] for step in steps], atol=1e-6)

    run = fss.load_trajectories(*POINT, root=resumed.root)
    assert run.values["frequencies"].shape == run.values["later"].shape == (2, 3, 2, 4)
    check(run.values["test_loss"][seed], "test_loss", [4, 8, 12])
    check(run.values["frequencies"][seed], "frequencies", [4, 8, 12])
    check(run.values["later"][seed, 1:], "frequencies", [8, 12])
    assert np.isnan(run.values["later"][seed, 0]).all()
    later = run.measured["later"]
    check(later.values[later.seed == seed], "frequencies", [0, 3, 8, 12])
    curve = fss.load_curves("tiny", observables="confidence", root=resumed.root)
    check(curve["confidence"][curve["seed"] == seed], "confidence", [0, 3, 8, 12])
    check(resumed.halfway["confidence"][resumed.halfway["seed"] == seed], "confidence", [0, 3])
    seeds = fss.load_tables("tiny", root=resumed.root).seeds
    check(seeds["confidence"][[seed]], "confidence", [12])


def test_an_array_resumes_and_passes_to_a_relative_bit_for_bit(resumed, tmp_path):
    project = new_project(tmp_path)
    project.train(
        project.sweep(**SWEEP | {"name": "short", "training__max_steps": 8, "snapshots": [3, 8]})
    )
    (short,) = project.files()
    project.train(project.sweep(**SWEEP))
    assert_same_results([path for path in project.files() if path != short], resumed.files())


def test_logged_and_measured_curves_share_a_table_a_figure_and_an_export(copied):
    names = ["test_loss", "confidence"]
    table = fss.load_curves("tiny", observables=names, seeds=1, root=copied.root)
    assert table["step"].tolist() == [0, 3, 4, 8, 12]
    assert table["test_loss"].notna().tolist() == [False, False, True, True, True]
    assert table["confidence"].notna().tolist() == [True, True, False, True, True]
    assert "of 1 condition are" in copied.run("fss.plot", "tiny", "--observable", *names)
    copied.run("fss.export", "tiny", "--observable", *names, "--tensorboard", "events")
    (folder,) = copied.folder.glob("events/tiny/*/seed=0")
    events = EventAccumulator(str(folder)).Reload()
    assert [event.step for event in events.Scalars("confidence")] == [0, 3, 8, 12]


@pytest.mark.parametrize("name", ["frequencies", "later"])
def test_arrays_stay_out_of_tables(resumed, name):
    assert name not in fss.load_tables("tiny", root=resumed.root).seeds
    assert name not in fss.load_curves("tiny", root=resumed.root)
    with pytest.raises(UserError, match="is an array"):
        fss.load_curves("tiny", observables=name, root=resumed.root)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("mine.py:growing", "the shape (3,) after (2,)"),
        ("mine.py:huge", "limit of 100,000"),
        ("edited.py:later", "rename the function"),
    ],
)
def test_a_refusal_changes_nothing(copied, function, message):
    (copied.folder / "edited.py").write_text(f"{FUNCTIONS}\n# Edited.\n")
    before = snapshot(copied.root)
    flags = [] if function.startswith("edited") else ["--snapshots"]
    assert message in copied.run("hpc.measure", "tiny", function, *flags, fails=True)
    assert snapshot(copied.root) == before


def test_a_logged_array_keeps_its_shape_and_its_limit(resumed):
    run = fss.load_trajectories(*POINT, root=resumed.root)
    with pytest.raises(UserError, match="must keep one shape"):
        run.make_room("frequencies", (4,))
    with pytest.raises(UserError, match="over the limit"):
        Trajectories.empty(run.condition, 1000).make_room("frequencies", (100_000,))


def test_a_shape_that_changes_in_training_fails_and_keeps_what_was_saved(tmp_path):
    project = new_project(tmp_path)
    changes = {"observables__custom": ["mine.py:shrinking"], "training__log_every": 2}
    sweep = project.sweep(seeds=1, training__learning_rate=0.1, **changes)
    assert "must keep one shape" in project.train(sweep, "--checkpoint-seconds", 0, fails=True)
    run = fss.load_trajectories(*POINT, root=project.root)
    assert len(run.of_seed(0)["shrinking"]) > 0
    assert (run.of_seed(0)["shrinking"] > 0).all()


def test_a_merged_folder_has_the_curves_without_the_weights(resumed, project):
    shutil.copytree(resumed.root / "tiny", project.folder / "shared" / "tiny")
    for _ in range(2):
        project.run("hpc.merge", "shared/tiny")
    assert not project.files()
    ours = fss.load_curves("tiny", observables="confidence", root=project.root)
    assert ours.equals(fss.load_curves("tiny", observables="confidence", root=resumed.root))
    (curve,) = logs.curves(project.root, Selection().among(project.root, []), ["confidence"], None)
    medians = ours.groupby("step")["confidence"].median()
    np.testing.assert_allclose(curve.table["confidence_median"], medians)


def test_seeds_that_stop_early_are_measured_at_their_own_ends(tmp_path):
    project = new_project(tmp_path)
    project.train(project.sweep(**STOPPING, protocol="paper", seeds=4))
    project.run("hpc.measure", "tiny", "mine.py:later")
    run = fss.load_trajectories(*POINT, root=project.root)
    assert len(set(run.logs)) > 1
    for seed in range(4):
        test = model.load_data(*POINT, seed, root=project.root).test
        logits = model.load(*POINT, seed, root=project.root)(test[:2, :2]).detach().numpy()
        found = run.of_seed(seed)["later"]
        np.testing.assert_allclose(found[-1], np.abs(np.fft.rfft(logits)), atol=1e-4)
        assert np.isnan(found[:-1]).all()


def test_a_band_carries_a_stopped_seed_on_and_has_no_point_at_its_end():
    seed = np.array([0, 0, 1, 1, 1])
    step = np.array([5, 7, 5, 10, 20])
    state = np.array([0, 2, 0, 0, 1])
    band = bands.measured_band("x", Measurements("", seed, step, state, np.arange(5.0)))
    assert band["step"].tolist() == [5, 10, 20]
    assert band["x_median"].tolist() == [1, 2, 2.5]


def test_the_data_of_a_users_task_and_of_a_first_stage(project):
    (project.folder / "task.py").write_text(
        "def sums(p): return [(a, b, (a + 2 * b) % p) for a in range(p) for b in range(p)]"
    )
    starts = {"starts": ["generalised"], "start__fraction": 0.8, "start__steps": 2}
    project.train(project.sweep(operations=["task.py:sums"], training__max_steps=2, **starts))
    own = model.load_data(*POINT, 1, root=project.root)
    first = model.load_data(*POINT, 1, step=-2, root=project.root)
    assert (len(own.train), len(first.train)) == (int(0.6 * 49), int(0.8 * 49))
    assert torch.equal(first.train[: len(own.train)], own.train)
    rows = torch.cat([first.train, own.test])
    assert len(rows.unique(dim=0)) == len(rows)
    assert torch.equal((rows[:, 0] + 2 * rows[:, 1]) % 7, rows[:, 2])


def test_stored_arrays_and_measurements_open(project):
    shutil.copytree(DATA / "arrays" / "root", project.root)
    run = fss.load_trajectories(*POINT, root=project.root)
    assert run.values["sizes"].tolist() == [[[29, 2], [29, 2]]]
    assert run.measured["counts"].places == [(0, 0), (0, 3), (0, 4)]
    assert run.measured["counts"].values.tolist() == [[29, 2]] * 3
    path = layout.measurements(project.root, "tiny", "counts", run.condition.key)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match=r"run hpc\.measure again"):
        fss.load_trajectories(*POINT, root=project.root)

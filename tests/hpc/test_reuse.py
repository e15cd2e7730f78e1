"""Kept weights, and conditions that are had from their relatives. All must equal a fresh run."""

import json
import shutil
from contextlib import nullcontext

import effort
import h5py
import numpy as np
import pytest
import torch
from helpers import DATA, STOPPING, arrays_of, tiny_condition
from hypothesis import given, settings
from hypothesis import strategies as st

import fss
import model
from hpc.jobs import claims
from hpc.jobs.launch import Launch
from hpc.jobs.resources import Options, Resources
from hpc.worker import training
from model import device, task
from observables import UserError
from observables.experiment.entry import Entry
from observables.store import condition_file, layout, manifest
from observables.store.manifest import Manifest
from observables.trajectory import SeedState

SEEDS = 6
AS_TRAINED = STOPPING | {"protocol": "paper"}
"""The sweep file of the conditions that `train` makes."""


class Unsupervised:
    cores = 1
    is_second_try = False
    watch = nullcontext

    def __init__(self):
        self.failures = {}
        self.passed = set()

    def should_stop(self, warning_seconds):
        return False

    def progress(self, share):
        pass


@pytest.fixture(autouse=True)
def leave_this_process_as_it_is(monkeypatch):
    monkeypatch.setattr(device, "prepare_process", lambda condition: None)


def train(root, changes, seeds=SEEDS, **keeping):
    """A worker's attempt, in this process. Returns the file."""
    entry = Entry(tiny_condition(**STOPPING | changes), seeds, **keeping)
    manifest.write(root, Manifest("tiny", (entry,)))
    launch = Launch.new(root, "tiny", "local")
    key = entry.condition.key
    with launch.owned([entry], Resources(None, Options("cpu", compile=False))):
        claims.latest(root, [key])[key].pass_to(launch, 0)
        assert training.attempt(launch, 0, Unsupervised()).state == "done"
    return layout.condition(root, entry.condition)


def own_attempts(path):
    with h5py.File(path) as file:
        return json.loads(file.attrs["provenance"])


def logs_of(path):
    return {name: data for name, data in arrays_of(path).items() if isinstance(name, str)}


def assert_scores_as_logged(net, run, seed, log):
    rows = torch.from_numpy(task.examples(run.condition))[: run.condition.split_sizes[0]]
    logits = net(rows[:, :2]).detach()
    accuracy = (logits.argmax(dim=1) == rows[:, 2]).double().mean().item()
    assert accuracy == run.values["train_accuracy"][seed, log]
    loss = torch.nn.functional.cross_entropy(logits, rows[:, 2]).item()
    assert loss == pytest.approx(run.values["train_loss"][seed, log], rel=1e-4)


changes = st.fixed_dictionaries(
    {
        "training__max_steps": st.sampled_from([20, 43, 60, 85]),
        "training__early_stop": st.booleans(),
        "observables__stop_steps": st.sampled_from([10, 25]),
        "observables__tail_logs": st.sampled_from([3, 40]),
    }
)


@settings(max_examples=effort.examples(3, 8))
@given(
    st.lists(st.tuples(changes, st.integers(3, SEEDS)), min_size=2, max_size=3),
    st.sampled_from(["all", "logs"]),
)
def test_whatever_was_trained_before_a_condition_gets_the_logs_of_a_fresh_run(
    tmp_path_factory, runs, keep
):
    root = tmp_path_factory.mktemp("used")
    fresh = tmp_path_factory.mktemp("fresh")
    for earlier_run, seeds in runs[:-1]:
        train(root, earlier_run, seeds, keep=keep)
    last, _ = runs[-1]
    assert logs_of(train(root, last)) == logs_of(train(fresh, last))


@pytest.mark.parametrize("short", [60, 63])
def test_a_longer_run_trains_only_the_new_steps_and_keeps_all_that_a_long_one_would(
    tmp_path, short
):
    first = train(tmp_path / "a", {"training__max_steps": short}, snapshots=(12,))
    before = first.read_bytes()
    longer = train(tmp_path / "a", {}, snapshots=(12, 70))
    assert [attempt["first_step"] for attempt in own_attempts(longer)] == [short]
    assert arrays_of(longer) == arrays_of(train(tmp_path / "b", {}, snapshots=(12, 70)))
    assert first.read_bytes() == before
    assert set(condition_file.read_trajectories(first).state) == {1, 2}


@pytest.mark.parametrize(
    ("keep", "weights", "optimiser"), [("all", 1, 1), ("weights", 1, 0), ("logs", 0, 0)]
)
def test_each_seed_leaves_what_keep_says_and_loads_as_logged(tmp_path, keep, weights, optimiser):
    path = train(tmp_path, {"training__max_steps": 60}, keep=keep, snapshots=(10,))
    run = condition_file.read_trajectories(path)
    listings = condition_file.read_listings(path, run.condition)
    going_on = [seed for listing in listings if listing.has_optimiser for seed in listing.seeds]
    assert going_on == (
        np.flatnonzero(run.state == SeedState.COMPLETED).tolist() if optimiser else []
    )
    for seed in range(SEEDS):
        assert_scores_as_logged(
            model.load("tiny", 7, 0.6, seed, step=10, root=tmp_path), run, seed, 1
        )
        with nullcontext() if weights else pytest.raises(UserError, match="only at 0, 10"):
            net = model.load("tiny", 7, 0.6, seed, root=tmp_path)
            assert_scores_as_logged(net, run, seed, run.logs[seed] - 1)
    with pytest.raises(UserError, match="no seed 6"):
        model.load("tiny", 7, 0.6, 6, root=tmp_path)


def test_another_head_is_worked_out_from_the_spectra(tmp_path):
    plain = {"training__early_stop": False, "training__max_steps": 20}
    train(tmp_path / "a", plain)
    had, fresh = (train(tmp_path / name, plain | {"observables__head": 2}) for name in "ab")
    assert own_attempts(had) == []
    ours, theirs = (condition_file.read_trajectories(path).values["htc"] for path in (had, fresh))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert own_attempts(train(tmp_path / "a", plain | {"observables__fourier_modes": 2}))


@pytest.mark.system
def test_shorter_runs_and_other_rules_queue_nothing_and_find_their_weights(project):
    train(project.root, {}, snapshots=(40,))
    project.stand_in("sbatch", "exit 1")
    wishes = {"short": {"training__max_steps": 40}, "tail": {"observables__tail_logs": 2}}
    for name, wish in wishes.items():
        sweep = project.sweep(name=name, seeds=SEEDS, **AS_TRAINED | wish)
        assert "0 of them unfinished" in project.run("hpc.submit", sweep, "--local", "--dry-run")
        output = project.run("hpc.submit", sweep, "--partition", "a100")
        assert "1 conditions are had from stored logs" in output
        run = fss.load_trajectories(name, 7, 0.6, root=project.root)
        for seed in range(SEEDS):
            net = model.load(name, 7, 0.6, seed, root=project.root)
            assert_scores_as_logged(net, run, seed, run.logs[seed] - 1)
    assert project.states() == ["done"] * 3
    seeds = fss.load_tables("tail", root=project.root).seeds
    assert seeds["htc"][0] == run.of_seed(0)["htc"][-2:].mean()
    late = project.sweep(seeds=SEEDS, snapshots=[7], **AS_TRAINED)
    assert "1 were trained without these snapshots" in project.run("hpc.submit", late, "--local")


def test_weights_of_a_relative_that_rounded_differently_are_not_passed_off(tmp_path):
    theirs = train(tmp_path / "a", {}, snapshots=(40,))
    train(tmp_path / "b", {"training__max_steps": 40}, keep="logs")
    contents = condition_file.read(theirs, condition_file.read_condition(theirs))
    contents.trajectories.values["train_loss"] *= 1 + 1e-7
    condition_file.write(tmp_path / "b" / "conditions" / theirs.name, contents)
    with pytest.raises(UserError, match="has no weights"):
        model.load("tiny", 7, 0.6, 0, root=tmp_path / "b")


def test_format_1_says_that_a_longer_run_starts_again_and_what_that_costs(project):
    shutil.copytree(DATA / "format-1" / "root", project.root)
    (entry,) = manifest.read(project.root, "finished").entries
    (other,) = manifest.read(project.root, "unfinished").entries
    layout.condition(project.root, other.condition).unlink()
    settings = entry.condition.changed_settings | {"protocol": "paper"}
    settings |= {f"observables.{name}_logs": 2 for name in ("tail", "grok", "stop")}
    sweep = project.sweep(seeds=2, **settings | {"training.max_steps": 150})
    output = project.run("hpc.submit", sweep, "--local", "--dry-run")
    assert "seeds start again from step 0" in output
    assert "core-hours" in output.partition("Repeating those steps costs")[2].splitlines()[0]
    shorter = project.sweep(seeds=2, **settings | {"training.max_steps": 50})
    assert "0 to train" in project.train(shorter)


@pytest.mark.parametrize("record", ["kept results", "tasks"])
@pytest.mark.system
def test_retraining_brings_back_weights_that_a_relative_lacks(project, record):
    path = train(project.root, {}, seeds=2)
    before = arrays_of(path)
    project.train(project.sweep(name="tail", seeds=2, **AS_TRAINED | {"observables__tail_logs": 2}))
    if record == "kept results":
        fss.load_tables("tiny", root=project.root)
        shutil.rmtree(project.root / "launches")
    path.unlink()
    sweep = project.sweep(seeds=2, **AS_TRAINED)
    assert "1 to train" in project.train(sweep, "--retrain")
    assert arrays_of(path) == before


def test_an_interrupted_retraining_goes_on_and_does_not_take_the_bare_logs(tmp_path, monkeypatch):
    before = arrays_of(path := train(tmp_path, {}))
    train(tmp_path, {"observables__tail_logs": 2}, keep="logs")
    path.unlink()
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="interrupted"):
        answers = iter([False] * 4)
        patch.setattr(Unsupervised, "should_stop", lambda *_: next(answers, True))
        train(tmp_path, {})
    assert path.exists()
    assert arrays_of(train(tmp_path, {})) == before


def test_a_lost_file_is_not_trained_again_if_a_relative_has_its_weights(tmp_path):
    before = arrays_of(path := train(tmp_path, {}))
    train(tmp_path, {"observables__tail_logs": 2})
    path.unlink()
    assert arrays_of(train(tmp_path, {})) == before
    assert own_attempts(path) == []

"""Stale views of the file system, and stale writers. test_any_order.py mixes them with all else."""

import json
import time
from unittest import mock

import pytest
from helpers import DEFAULTS, Project, tiny_condition
from stale_views import StaleViews

from hpc import status
from hpc.jobs import claims
from hpc.jobs.launch import Attempt, Launch, SupersededError
from hpc.jobs.resources import Options, Resources
from observables.experiment.entry import Entry
from observables.store import atomic, fresh, layout


@pytest.fixture
def views(tmp_path):
    made = StaleViews(tmp_path)
    with made.in_force():
        yield made


def test_a_file_and_its_folder_are_found_although_this_host_remembers_their_absence(
    tmp_path, views
):
    path = tmp_path / "conditions" / "a.h5"
    assert not (path.parent.exists() or path.exists())
    with views.on("another"):
        atomic.replace(path, "new")
    assert not path.exists()
    with fresh.without_waiting(), pytest.raises(fresh.UnseenError):
        fresh.exists(path)
    atomic.replace(path.with_name("b.h5"), "ours")
    assert fresh.read_bytes(path) == b"new"


def test_looking_for_an_absent_file_leaves_nothing_to_wait_for(tmp_path, views):
    assert not fresh.exists(tmp_path / "a.json")
    with views.on("another"):
        atomic.replace(tmp_path / "a.json", "new")
    assert (tmp_path / "a.json").exists()


@pytest.mark.parametrize(
    ("unseen", "state"),
    [(["*.h5"], "done"), (["0.json"], "done"), (["*.h5", "0.json"], "running")],
)
def test_status_neither_waits_for_unseen_files_nor_calls_their_task_failed(
    project, unseen, state, capsys, monkeypatch
):
    project.train(project.sweep())
    views = StaleViews(project.root)
    monkeypatch.setattr("sys.argv", ["", "--json", "--root", str(project.root)])
    paths = [path for pattern in unseen for path in project.root.rglob(pattern)]
    with views.in_force(), mock.patch.object(time, "sleep", side_effect=AssertionError):
        for path in paths:
            path.rename(aside := project.folder / "aside")
            assert not path.exists()
            aside.rename(path)
        status.main()
    (row,) = json.loads(capsys.readouterr().out)
    assert row["state"] == state


def claimed(root, condition):
    """Return a new launch whose first task holds the condition."""
    launch = Launch.new(root, "tiny", "local")
    with launch.owned([Entry(condition, 3)], Resources(None, Options())):
        assert claims.latest(root, [condition.key])[condition.key].pass_to(launch, 0)
    return launch


def test_an_earlier_run_of_a_job_neither_saves_nor_records(tmp_path):
    condition = tiny_condition()
    first = claimed(tmp_path, condition)
    second = first.restarted(0, restarts=1)
    second.record(0, Attempt("n2", "done"))
    first.record(0, Attempt("n1", "interrupted"))
    assert first.attempt(0).state == "done"
    claims.check_is_held(second, 0, condition.key)
    with pytest.raises(SupersededError):
        claims.check_is_held(first, 0, condition.key)


def test_a_task_is_superseded_even_by_a_claim_that_has_its_number_after_a_purge(tmp_path):
    condition = tiny_condition()
    first = claimed(tmp_path, condition)
    (claim,) = layout.claims(tmp_path).iterdir()
    claim.unlink()
    claims.check_is_held(first, 0, condition.key)
    claimed(tmp_path, condition)
    with pytest.raises(SupersededError):
        claims.check_is_held(first, 0, condition.key)


def test_a_save_survives_a_stale_task_that_clears_leftovers(tmp_path):
    path = tmp_path / "a.h5"
    intrusions = [lambda: None, lambda: None, lambda: atomic.remove_leftovers(path)]
    atomic.replace(path, "saved", check=lambda: intrusions.pop()())
    assert path.read_text() == "saved"
    assert list(tmp_path.iterdir()) == [path]


def test_a_task_that_was_taken_for_dead_cannot_save_over_a_merged_file(project, tmp_path):
    theirs = Project(tmp_path / "theirs")
    theirs.train(theirs.sweep())
    condition = tiny_condition(**DEFAULTS)
    frozen = claimed(project.root, condition)
    project.run("hpc.merge", theirs.root)
    assert project.states() == ["done"]
    with pytest.raises(SupersededError):
        claims.check_is_held(frozen, 0, condition.key)

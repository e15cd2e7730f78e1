"""Merging roots and sweeps' folders: what is added, what is refused, and that nothing is lost."""

import dataclasses
import shutil
import sys

import pytest
from helpers import DATA, LOCALLY, Project, snapshot, synthetic_contents

import fss
import model
from hpc.jobs import survey
from hpc.merge import __main__ as command
from hpc.sweeps import sweep
from observables import UserError
from observables.store import atomic, condition_file, layout, manifest, measured
from observables.store.measured import Column


@pytest.fixture
def merge(project, monkeypatch, capsys):
    def run(other, *flags, fails=False):
        before = snapshot(other)
        monkeypatch.setattr(sys, "argv", ["", str(other), "--root", str(project.root), *flags])
        assert command.main() == fails
        assert snapshot(other) == before
        return "".join(capsys.readouterr())

    return run


def train(project, root, shift=0.0, flags=None, **changes):
    """Write a synthetic sweep. A seed's logs are the same in every root, but for `shift`."""
    asked = sweep.load(str(project.sweep(**changes)), flags)
    for entry in asked.entries:
        contents = synthetic_contents(dataclasses.replace(entry, seeds=9))
        run = contents.trajectories
        run.values = {name: x[: entry.seeds] + shift for name, x in run.values.items()}
        run.logs = run.logs[: entry.seeds]
        run.state = run.state[: entry.seeds]
        condition_file.write(layout.condition(root, entry.condition), contents)
    manifest.write(root, asked)
    fss.load_tables(asked.name, root=root)
    return root


def seeds_of(root, name="tiny"):
    return fss.load_tables(name, root=root).seeds.sort_values(["p", "seed"], ignore_index=True)


@pytest.mark.parametrize("only_the_folder", [False, True])
def test_two_halves_add_up_to_the_whole_and_a_repeat_changes_nothing(
    project, merge, only_the_folder
):
    train(project, project.root, primes=[7, 11], seeds=2)
    other = train(project, project.folder / "other", primes=[11, 13], seeds=4)
    if only_the_folder:
        other = shutil.move(other / "tiny", project.folder / "tiny")
    assert "grown: tiny" in merge(other)
    whole = seeds_of(train(project, project.folder / "whole", primes=[7, 11, 13], seeds=4))
    assert seeds_of(project.root).equals(whole.query("p > 7 or seed < 2").reset_index(drop=True))
    files = {path: x for path, x in snapshot(project.root).items() if path.is_file()}
    assert "0 condition files, and the kept results of 0" in merge(other)
    assert files.items() <= snapshot(project.root).items()


@pytest.mark.parametrize("lost", ["", "runs", "other"])
def test_a_seed_that_ended_differently_is_a_conflict_and_the_rest_comes_in(project, merge, lost):
    before = seeds_of(train(project, project.root))
    other = train(project, project.folder / "other", shift=1e-3, primes=[7, 11], seeds=3)
    if lost:
        shutil.rmtree(project.folder / lost / "conditions")
    assert "conflict: add-p7-f0.6-" in merge(other, fails=True)
    after = seeds_of(project.root)
    assert after[:3].equals(before)
    assert after["p"].tolist() == [7] * 3 + [11] * 3


def test_another_sweep_of_the_same_name_needs_a_new_name(project, merge):
    before = seeds_of(train(project, project.root))
    other = train(project, project.folder / "other", training__learning_rate=0.1)
    assert "other settings; merge that sweep's folder with --name" in merge(other, fails=True)
    theirs = dataclasses.replace(manifest.read(other, "tiny"), is_preset=True, group="paper")
    manifest.write(other, theirs)
    merge(other / "tiny", "--name", "fast")
    renamed = manifest.read(project.root, "fast")
    assert (renamed.is_preset, renamed.group) == (False, "")
    assert seeds_of(project.root).equals(before)
    assert len(seeds_of(project.root, "fast")) == 3


@pytest.mark.parametrize(
    ("theirs", "setting"),
    [
        ({"primes": [11], "model__width": 16}, "model.width"),
        ({"primes": [11], "training__max_steps": 50}, "training.max_steps"),
        ({"primes": [11], "model__width": {11: 16}}, "model.width"),
        ({"operations": ["mul"], "training__learning_rate": 0.1}, "training.learning_rate"),
        ({"weight_decays": [2], "model__width": 16}, "model.width"),
    ],
)
def test_another_experiment_never_joins_though_it_shares_no_condition(
    project, merge, theirs, setting
):
    before = manifest.read(train(project, project.root), "tiny")
    other = train(project, project.folder / "other", **theirs)
    assert f"differs in {setting}" in merge(other, fails=True)
    assert manifest.read(project.root, "tiny") == before


def test_sizes_of_one_file_join_though_each_has_its_own_width(project, merge):
    file = {"primes": [7, 11], "model__width": {7: 8, 11: 16}}
    train(project, project.root, flags={"primes": [7]}, **file)
    merge(train(project, project.folder / "other", flags={"primes": [11]}, **file))
    assert manifest.read(project.root, "tiny") == sweep.load(str(project.sweep(**file)))


@pytest.mark.parametrize("has_conflict", [True, False])
def test_seeds_that_do_not_come_in_are_not_asked_for(project, merge, has_conflict):
    before = seeds_of(train(project, project.root))
    other = project.folder / "other"
    if has_conflict:
        train(project, other, shift=1e-3, seeds=8)
    else:
        manifest.write(other, sweep.load(str(project.sweep(seeds=8))))
    merge(other, fails=has_conflict)
    assert seeds_of(project.root).equals(before)


def test_a_folders_seeds_are_done_although_the_file_here_has_fewer(project, merge):
    train(project, project.root)
    other = train(project, project.folder / "other", seeds=8)
    shutil.rmtree(other / "conditions")
    merge(other / "tiny")
    entries = manifest.read(project.root, "tiny").entries
    (status,) = survey.take(project.root, "tiny", entries).statuses
    assert (status.entry.seeds, status.state) == (8, "done")
    assert status.is_due(retrain=True)


@pytest.mark.parametrize("their_code", ["ours", "theirs"])
def test_a_measured_column_grows_only_by_values_of_the_same_code(project, merge, their_code):
    other = project.folder / "other"
    for root, p, code in ((project.root, 7, "ours"), (other, 11, their_code)):
        (entry,) = manifest.read(train(project, root, primes=[p]), "tiny").entries
        measured.add(root, "tiny", {"score": Column(code, {entry.condition.key: [p] * 3})})
    merge(other, fails=their_code != "ours")
    expected = {7, 11} if their_code == "ours" else {7}
    assert set(seeds_of(project.root)["score"].dropna()) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [("summaries.json", "[1]"), ("summaries.json", '{"a": {}}'), ("measured.json", '{"a": [1]}')],
)
def test_a_damaged_record_is_named_and_the_rest_comes_in(project, merge, name, text):
    other = train(project, project.folder / "other")
    expected = seeds_of(other)
    shutil.rmtree(other / "conditions")
    (other / "tiny" / name).write_text(text)
    assert name in merge(other, fails=True)
    assert seeds_of(project.root).equals(expected)


def test_a_damaged_file_is_left_out(project, merge):
    other = train(project, project.folder / "other", primes=[7, 11])
    (path,) = other.glob("conditions/*p7*")
    content = path.read_bytes()
    loss = condition_file.read_trajectories(path).values["train_loss"].tobytes()
    path.write_bytes(content.replace(loss, bytes(len(loss))))
    assert f"{path} is damaged" in merge(other, fails=True)
    assert [x.name.split("-")[1] for x in (project.root / "conditions").iterdir()] == ["p11"]


def test_damaged_kept_results_are_left_out(project, merge):
    other = train(project, project.folder / "other")
    shutil.rmtree(other / "conditions")
    path = other / "tiny" / "summaries.json"
    (other / "tiny" / "seeds.csv").unlink()
    path.write_text(path.read_text().replace('"weight_norm": ', '"weight_norm": "x", "_": '))
    assert "are damaged" in merge(other, fails=True)
    assert seeds_of(project.root).empty


@pytest.mark.system
def test_a_merge_that_is_interrupted_at_any_write_can_be_repeated(project, merge, monkeypatch):
    other = train(project, project.folder / "other", primes=[7, 11])
    for allowed in range(6):
        left = iter(range(allowed))

        def fsync(_, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt

        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(atomic.os, "fsync", fsync)
            merge(other)
        merge(other)
        assert seeds_of(project.root).equals(seeds_of(other))
        shutil.rmtree(project.root)


def test_a_stored_campaign_comes_with_its_history(project, merge):
    merge(DATA / "campaign-1" / "root")
    assert len(list(project.root.glob("q/rounds/*.json"))) == 3
    assert seeds_of(project.root, "q")["campaign"].all()


@pytest.mark.system
def test_its_code_is_neither_run_nor_trusted(project, merge, monkeypatch, tmp_path):
    other = Project(tmp_path / "other")
    mark = tmp_path / "mark"
    source = (DATA / "own" / "model.py").read_text()
    (other.folder / "model.py").write_text(f"{source}\nopen({str(mark)!r}, 'w').close()\n")
    other.train(other.sweep(model__kind="model.py:Net"))
    mark.unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert "its author's code" in merge(other.root)
    with pytest.raises(UserError, match="did not submit"):
        model.load("tiny", 7, 0.6, 0, root=project.root)
    assert not mark.exists()
    assert model.load("tiny", 7, 0.6, 0, root=project.root, trust_code=True)


@pytest.mark.system
def test_a_condition_in_training_is_left_and_one_that_was_interrupted_is_finished(
    project, gate, merge, tmp_path
):
    other = Project(tmp_path / "other")
    other.train(other.sweep())
    gate.close()
    running = project.start("hpc.submit", project.sweep(), *LOCALLY)
    gate.wait()
    assert "a task here is training it" in merge(other.root, fails=True)
    running.terminate()
    running.communicate()
    assert "1 condition file" in merge(other.root)
    assert project.states() == ["done"]

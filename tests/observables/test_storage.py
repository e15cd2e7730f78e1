import itertools
import json
import multiprocessing
import random
import shutil
import time

import h5py
import numpy as np
import pytest
from helpers import DATA, tiny_condition

import fss
from observables.files import atomic, condition_file
from observables.files.condition_file import DamagedFileError
from observables.settings import Condition
from observables.trajectory import Checkpoint, Trajectories

CONDITION = tiny_condition()


def save(path, number):
    """A file of about 8 MB in which every array holds `number`."""
    trajectories = Trajectories.empty(CONDITION, 2)
    trajectories.values["htc"][:] = number
    weights = {"weights/a": np.full((2, 1_000_000), number, np.float32)}
    condition_file.write(path, trajectories, Checkpoint(number, np.arange(2), weights), [])


def keep_saving(path, started):
    for number in itertools.count(1):
        save(path, number)
        started.set()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_hundred_kills_during_saving_damage_no_file(tmp_path):
    path, context, delays = tmp_path / "a.h5", multiprocessing.get_context("fork"), random.Random(0)
    for _ in range(100):
        started = context.Event()
        writer = context.Process(target=keep_saving, args=(path, started))
        writer.start()
        assert started.wait(60)
        time.sleep(delays.uniform(0, 0.05))
        writer.kill()
        writer.join()
        checkpoint = condition_file.read_checkpoint(path, CONDITION)
        assert (checkpoint.arrays["weights/a"] == checkpoint.step).all()
        assert (condition_file.read_trajectories(path).values["htc"] == checkpoint.step).all()
    assert len(list(tmp_path.iterdir())) > 1  # Some kills did land in a write.
    atomic.remove_leftovers(path)
    assert list(tmp_path.iterdir()) == [path]


def test_only_the_first_creator_wins(tmp_path):
    atomic.create(tmp_path / "claim", "first")
    with pytest.raises(FileExistsError):
        atomic.create(tmp_path / "claim", "second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_foreign_and_newer_files_are_named(tmp_path):
    save(path := tmp_path / "a.h5", 1)
    with pytest.raises(DamagedFileError, match=r"a\.h5 holds another condition"):
        condition_file.read_checkpoint(path, tiny_condition(p=11))
    with h5py.File(path, "r+") as file:
        file.attrs["format"] = 2
    with pytest.raises(DamagedFileError, match="upgrade"):
        condition_file.read_trajectories(path)
    h5py.File(path, "w").close()
    with pytest.raises(DamagedFileError, match="not a grokfss file"):
        condition_file.read_trajectories(path)


def test_keys_and_defaults_never_change():
    """Either would orphan every stored file."""
    assert Condition("add", 113, 0.4).key == "add-p113-f0.4-d4bc50da919b1ff5"
    stored = json.loads((DATA / "format-1" / "defaults.json").read_text())
    assert Condition.from_dict(stored) == Condition("add", 113, 0.4)


def test_a_root_of_format_1_opens_whole_and_resumes(project):
    shutil.copytree(DATA / "format-1" / "root", project.root)
    assert sorted(project.states()) == ["done", "interrupted"]
    finished = fss.load_trajectories("finished", 7, 0.6, root=project.root)
    assert finished.values["spectrum"].shape == (2, 4, 8)
    assert finished.values["htc"][1, -1] == pytest.approx(5.82248854)
    before = fss.load_trajectories("unfinished", 7, 0.6, root=project.root)
    project.run("hpc.resume")
    after = fss.load_trajectories("unfinished", 7, 0.6, root=project.root)
    assert project.states() == ["done", "done"]
    assert 0 < before.logs[0] < after.logs[0]
    for name, values in before.of_seed(0).items():
        assert np.array_equal(values, after.of_seed(0)[name][: len(values)])

import itertools
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import time
import tomllib

import h5py
import numpy as np
import pytest
import torch
from helpers import DATA, SAVING_RARELY, tiny_condition

import fss
import model
from fss.data import summaries
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store import atomic, condition_file, hdf5, kept_results, toml_text
from observables.store.condition_file import Contents
from observables.store.hdf5 import DamagedFileError
from observables.trajectory import Checkpoint, Trajectories

CONDITION = tiny_condition()


def save(path, number):
    """A file of about 8 MB in which every array holds `number`."""
    trajectories = Trajectories.empty(CONDITION, 2)
    trajectories.values["htc"][:] = number
    weights = {"weights/a": np.full((2, 1_000_000), number, np.float32)}
    condition_file.write(
        path, Contents(trajectories, [Checkpoint(number, np.arange(2), weights)], [])
    )


def keep_saving(path, started):
    for number in itertools.count(1):
        save(path, number)
        started.set()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.system
def test_a_hundred_kills_during_saving_damage_no_file(tmp_path):
    path = tmp_path / "a.h5"
    context = multiprocessing.get_context("fork")
    delays = random.Random(0)
    for _ in range(100):
        started = context.Event()
        writer = context.Process(target=keep_saving, args=(path, started))
        writer.start()
        assert started.wait(60)
        time.sleep(delays.uniform(0, 0.05))
        writer.kill()
        writer.join()
        (checkpoint,) = condition_file.read(path, CONDITION).checkpoints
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
        condition_file.read(path, tiny_condition(p=11))
    with h5py.File(path, "r+") as file:
        file.attrs["format"] = 3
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
    project.run("hpc.resume", *SAVING_RARELY)
    after = fss.load_trajectories("unfinished", 7, 0.6, root=project.root)
    assert project.states() == ["done", "done"]
    assert 0 < before.logs[0] < after.logs[0]
    for name, values in before.of_seed(0).items():
        assert np.array_equal(values, after.of_seed(0)[name][: len(values)])


def test_a_root_of_format_2_opens_whole_and_resumes(project):
    shutil.copytree(DATA / "format-2" / "root", project.root)
    assert project.states() == ["done", "done", "interrupted"]
    expected = json.loads((DATA / "format-2" / "expected.json").read_text())
    for sweep in ("finished", "shorter"):
        run = fss.load_trajectories(sweep, 7, 0.6, root=project.root)
        assert run.values["htc"][1, -1] == expected[sweep]
    for step in (50, None):
        net = model.load("finished", 7, 0.6, 1, step=step, root=project.root)
        logits = net(torch.tensor([[2, 3]]))[0].tolist()
        assert logits == pytest.approx(expected[f"logits at {step}"], abs=1e-4)
    before = fss.load_trajectories("unfinished", 7, 0.6, root=project.root)
    project.run("hpc.resume", *SAVING_RARELY)
    after = fss.load_trajectories("unfinished", 7, 0.6, root=project.root)
    assert 0 < before.logs[0] < after.logs[0]
    assert np.array_equal(before.of_seed(0)["htc"], after.of_seed(0)["htc"][: before.logs[0]])
    kept = fss.load_tables("finished", root=project.root).seeds
    shutil.rmtree(project.root / "conditions")
    assert fss.load_tables("finished", root=project.root).seeds.equals(kept)


def test_zeroed_bytes_anywhere_are_noticed_or_change_nothing(tmp_path):
    sound = min((DATA / "format-2" / "root" / "conditions").iterdir(), key=os.path.getsize)
    content = sound.read_bytes()
    condition = condition_file.read_condition(sound)
    path = tmp_path / "a"
    readers = [
        lambda: repr(summaries.summarise(path, Entry(condition, 2))),
        lambda: condition_file.read_trajectories(path).values["spectrum"].tobytes(),
    ]
    path.write_bytes(content)
    expected = [reader() for reader in readers]
    noticed = 0
    for start in range(0, len(content), 97):
        path.write_bytes((content[:start] + bytes(150) + content[start + 150 :])[: len(content)])
        for reader, value in zip(readers, expected, strict=True):
            try:
                assert reader() == value
            except DamagedFileError:
                noticed += 1
    assert noticed > 50


def test_zeroed_weights_are_noticed_by_whoever_reads_them_and_by_no_one_else(tmp_path):
    save(path := tmp_path / "a.h5", 1)
    with path.open("r+b") as file:
        file.seek(4_000_000)
        file.write(bytes(4))
    with pytest.raises(DamagedFileError, match="weights/a does not match its checksum"):
        condition_file.read(path, CONDITION)
    assert condition_file.read_progress(path, CONDITION, 2).step == 1
    assert (condition_file.read_scalars(path, CONDITION).values["htc"] == 1).all()


def test_a_new_observable_needs_no_new_format(tmp_path):
    run = Trajectories.empty(CONDITION, 2)
    run.values["mine"] = np.ones((2, 4))
    condition_file.write(tmp_path / "a.h5", Contents(run, [], []))
    stored = condition_file.read_trajectories(tmp_path / "a.h5")
    assert stored.grown(3).values["mine"].shape == (3, 4)


@pytest.mark.parametrize(
    ("record", "kernels"),
    [
        ({"kernels": "triton"}, "triton"),
        ({"compiled": True, "cpp_kernels": True}, "cpp"),
        ({"compiled": True}, "compiled"),
        ({"compiled": False}, "eager"),
    ],
)
def test_every_form_of_attempt_names_its_backend(tmp_path, record, kernels):
    attempt = {"date": "2026-01-01", "first_step": 0, "seconds": 1.0} | record
    path = tmp_path / "a.h5"
    condition_file.write(path, Contents(Trajectories.empty(CONDITION, 1), [], [attempt]))
    assert condition_file.read_provenance(path)[0]["kernels"] == kernels

    rows = [{"seed": 0, "steps": 100, "phase": "grokking"}]
    summary = {"stamp": None, "seeds": rows, "curves": {}, "provenance": [attempt]}
    kept_results.add(tmp_path, "tiny", {"key": summary})
    assert kept_results.read(tmp_path, "tiny") == {"key": summary}


def test_long_lists_in_a_sweep_file_take_few_lines_and_read_back_equal():
    fractions = [number / 1000 for number in range(100, 160)]
    document = {
        "scan": {"training.eps": [1e-8, 1e-6]},
        "files": [f'data/"é" {number}.csv' for number in range(6)],
        "grids": [{"fractions": {"7": fractions}, "seeds": 2}, {}],
    }
    text = toml_text.dumps(document, ["A note."])
    assert tomllib.loads(text) == document
    lines = text.splitlines()
    assert lines[0] == "# A note."
    assert len(lines) < 30
    assert max(map(len, lines)) <= 100


STALE_HANDLE = b"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static int is_stale(int file) {
  static int failures;
  char link[64], name[4096] = "";
  sprintf(link, "/proc/self/fd/%d", file);
  readlink(link, name, sizeof name - 1);
  return strstr(name, ".h5") && failures++ < atoi(getenv("FAILURES")) && (errno = ESTALE);
}
#define NEXT(name) ((ssize_t(*)())dlsym(RTLD_NEXT, name))
ssize_t read(int f, void *to, size_t n) { return is_stale(f) ? -1 : NEXT("read")(f, to, n); }
ssize_t pread(int f, void *to, size_t n, off_t at) {
  return is_stale(f) ? -1 : NEXT("pread")(f, to, n, at);
}
ssize_t pread64(int f, void *to, size_t n, off64_t at) { return pread(f, to, n, at); }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.system
def test_a_stale_handle_is_not_damage(project):
    shutil.copytree(DATA / "format-1" / "root", project.root)
    library = project.folder / "stale.so"
    command = ["cc", "-std=gnu11", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(command, input=STALE_HANDLE, check=True)
    project.env |= {"LD_PRELOAD": str(library), "FAILURES": "1"}
    assert project.states() == ["done", "interrupted"]
    project.env["FAILURES"] = "1000"
    said = project.run("hpc.status") + project.run("hpc.resume", fails=True)
    said += project.run("fss.aggregate", fails=True)
    assert said.count("could not be read just now") == 7
    assert "0 to train" in said
    assert "move it" not in said
    assert "damaged" not in said


@pytest.mark.parametrize(
    "error",
    [MemoryError(), OSError("Can't read data (memory allocation failed for raw data chunk)")],
)
def test_a_lack_of_memory_does_not_make_a_sound_file_damaged(tmp_path, error):
    def reader(file):
        raise error

    hdf5.write(path := tmp_path / "sound.h5", lambda file: None, check=lambda: None)
    with pytest.raises(hdf5.UnreadableFileError, match="memory ran out"):
        hdf5.read(path, reader)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_only_the_first_creation_succeeds_even_if_every_reply_is_lost(tmp_path, monkeypatch, link):
    monkeypatch.setattr(os, "link", lambda *paths: (link(*paths), link(*paths)))
    atomic.create(tmp_path / "claim", "first")
    with pytest.raises(FileExistsError):
        atomic.create(tmp_path / "claim", "second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]

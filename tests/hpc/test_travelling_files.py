"""The sweep key `files`: data and helper modules that go wherever a user's code goes."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from cluster import wait_for
from helpers import LOCALLY

import fss
import model
from hpc.sweeps import sweep
from hpc.sweeps.narrowing import extended, narrowed
from model.reference import initial_network
from observables import UserError
from observables.store import user_files

CODE = """
from pathlib import Path
import numpy as np
import torch
import helper

AT_IMPORT = int(Path("data.csv").read_text())

def number():
    from tools import inner
    beside = np.load(Path(__file__).parent / "sub" / "x.npy")
    assert int(Path("data.csv").read_text()) == AT_IMPORT
    return AT_IMPORT + helper.TENS + inner.HUNDREDS + int(beside)

def task(p):
    return [(a, b, (a + b + number()) % p) for a in range(p) for b in range(p)]

class Net(torch.nn.Module):
    def __init__(self, tokens, classes, width):
        super().__init__()
        self.table, self.out = torch.nn.Embedding(tokens, width), torch.nn.Linear(width, classes)
        self.number = number()
    def represent(self, pairs):
        return self.table(pairs).sum(1) * (number() / self.number)
    def forward(self, pairs):
        return self.out(self.represent(pairs))

def total(network, data):
    network(data.test[:, :2])
    return number()

def later(network, data):
    import unlisted
    return number() + unlisted.MORE
"""
FILES = ["data.csv", "helper.py", "sub/x.npy", "tools"]
OWN = {
    "operations": ["mine.py:task"],
    "model__kind": "mine.py:Net",
    "observables__custom": ["mine.py:total"],
    "training__max_steps": 25,
    "files": FILES,
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_experiment(folder, digit=1):
    """Its `number()` has this digit four times, each from another file."""
    texts = {"mine.py": CODE, "data.csv": str(digit), "helper.py": f"TENS = {digit}0"}
    write(folder, texts | {"tools/__init__.py": "", "tools/inner.py": f"HUNDREDS = {digit}00"})
    (folder / "sub").mkdir(exist_ok=True)
    np.save(folder / "sub" / "x.npy", digit * 1000)


def condition_of(project, **changes):
    return sweep.load(str(project.sweep(**changes))).entries[0].condition


def test_they_reach_training_loading_and_measuring_as_submitted(project, monkeypatch):
    write_experiment(project.folder)
    project.train(project.sweep(**OWN))
    write_experiment(project.folder, 2)
    write(project.folder, {"unlisted.py": "MORE = 0.5"})
    project.run("hpc.measure", "tiny", "mine.py:later")
    seeds = fss.load_tables("tiny", root=project.root).seeds
    assert (set(seeds["total"]), set(seeds["later"])) == ({1111}, {1111.5})

    before = Path.cwd(), sys.path[:]
    net = copy.deepcopy(model.load("tiny", 7, 0.6, 0, root=project.root))
    assert net.number == 1111
    net.table.weight.data.zero_()
    assert not net.represent(torch.tensor([[1, 2]])).any()
    assert (Path.cwd(), sys.path) == before
    assert not sys.modules.keys() & {"helper", "tools", "tools.inner"}

    # Somebody else has submitted the same code, but with other helpers.
    monkeypatch.setenv("XDG_STATE_HOME", str(project.folder / "state"))
    user_files.store(project.folder / "other", [condition_of(project, **OWN)])
    with pytest.raises(UserError, match="modules or data that you did not submit"):
        model.load("tiny", 7, 0.6, 0, root=project.root)
    model.load("tiny", 7, 0.6, 0, root=project.root, trust_code=True)


def test_one_process_serves_conditions_with_different_helpers_of_one_name(project):
    conditions = []
    for digit in (1, 2):
        write_experiment(project.folder, digit)
        conditions.append(condition_of(project, **OWN))
    assert [initial_network(c, 0).number for c in conditions * 2] == [1111, 2222] * 2


def test_only_names_and_contents_are_identity_and_only_with_own_code(project):
    write(project.folder, {"a.csv": "1", "d/b.csv": "2", "mine.py": "def it(net, data): return 1"})
    own_observable = {"observables__custom": ["mine.py:it"]}
    assert condition_of(project, files=["a.csv"]).key == condition_of(project).key
    assert (
        condition_of(project, files=[], **own_observable).key
        == condition_of(project, **own_observable).key
    )
    earlier = sweep.load(str(project.sweep(files=["a.csv", "d/b.csv"], **own_observable)))
    first = earlier.entries[0].condition
    write(project.folder, {"d/.hidden": "", "d/__pycache__/b.pyc": ""})
    assert (
        condition_of(project, files=["d/", "./a.csv", "d/../a.csv"], **own_observable).key
        == first.key
    )
    assert narrowed(earlier, {"primes": [11]}).entries[0].condition.files == first.files
    write(project.folder, {"d/b.csv": "3"})
    edited = sweep.load(str(project.sweep(files=["a.csv", "d"], **own_observable)))
    second = edited.entries[0].condition
    assert second.key != first.key
    assert second.family != first.family
    assert extended(earlier, edited) == edited


def test_files_above_the_sweep_file_and_a_helper_named_model(project):
    source = (
        "from model import N\nimport near, numpy\n"
        "def it(net, data): return 1 / (N + near.N + numpy.loadtxt('../data/n') == 6)"
    )
    files = {"code/mine.py": source, "code/near.py": "N = 1", "data/n": "2", "s/model.py": "N = 3"}
    write(project.folder, files)
    listed = ["../code/near.py", "../data", "model.py"]
    path = project.sweep(observables__custom=["../code/mine.py:it"], files=listed)
    sweep.load(str(path.rename(project.folder / "s" / path.name)))
    assert sys.modules["model"] is model


@pytest.mark.parametrize("left_out", FILES)
def test_what_is_not_listed_fails_at_submit(project, monkeypatch, left_out):
    write_experiment(project.folder)
    monkeypatch.chdir(project.folder)
    monkeypatch.syspath_prepend(project.folder)
    with pytest.raises(UserError, match=r"(?s)mine.py, line \d+.*key `files`"):
        condition_of(project, **OWN | {"files": [x for x in FILES if x != left_out]})


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("absent.csv", "no file or folder .*absent.csv"),
        ("*.csv", "patterns are not expanded"),
        ("{folder}/mine.py", "absolute path"),
        (".", "holds the sweep file"),
        ("..", "holds the sweep file"),
        ("empty", "holds no files"),
        ("large", "over the limit of 100 MB"),
        ("random.py", "module random would hide"),
        ("broken.py", r"broken.py, line 2, on loading: ZeroDiv.*\n    1 / 0"),
    ],
)
def test_a_mistake_in_the_list_is_explained(project, listed, message):
    write(project.folder, {"mine.py": "import broken", "broken.py": "\n1 / 0", "random.py": ""})
    (project.folder / "empty").mkdir()
    with (project.folder / "large").open("wb") as sparse:
        sparse.truncate(101_000_000)
    files = [listed.format(folder=project.folder)]
    with pytest.raises(UserError, match=message):
        condition_of(project, operations=["mine.py:it"], files=files)


@pytest.mark.system
def test_a_dry_run_stores_nothing_and_measuring_needs_no_list(project):
    write_experiment(project.folder)
    project.run("hpc.submit", project.sweep(**OWN), *LOCALLY, "--dry-run")
    assert not project.root.exists()
    project.train(project.sweep(training__max_steps=25))
    project.run("hpc.measure", "tiny", "mine.py:total")
    assert set(fss.load_tables("tiny", root=project.root).seeds["total"]) == {1111}


@pytest.mark.system
def test_no_temporary_copy_outlives_a_run(project):
    write_experiment(project.folder)
    (temporary := project.folder / "tmp").mkdir()
    project.env["TMPDIR"] = str(temporary)
    # Each process that runs the code notes the folder in which it finds its copy.
    notes = project.folder / "notes"
    notes.mkdir()
    with (project.folder / "mine.py").open("a") as code:
        code.write("import uuid\n")
        code.write(f"Path({str(notes)!r}, uuid.uuid4().hex).symlink_to(Path.cwd())\n")
    project.train(project.sweep(**OWN))
    copies = [note.readlink() for note in notes.iterdir()]
    folders = {temporary / copy.relative_to(temporary.resolve()).parts[0] for copy in copies}
    assert len(folders) >= 2  # One is the submit's, and one a worker's.
    wait_for(lambda: not any(folder.exists() for folder in folders))


def test_an_edit_does_not_reach_a_task_on_slurm(slurm, project):
    write_experiment(project.folder)
    project.run("hpc.submit", project.sweep(**OWN), "--partition", "a100", "--device", "cpu")
    write_experiment(project.folder, 2)
    wait_for(lambda: not slurm.jobs())
    assert set(fss.load_tables("tiny", root=project.root).seeds["total"]) == {1111}

"""What a user's code imports or reads is in its condition's key, or is refused."""

import sys

import h5py
import numpy as np
import pytest

import fss
from hpc.sweeps import sweep
from observables import UserError
from observables.store import archive, user_files

MINE = {"observables__custom": ["mine.py:it"], "model__kind": "mlp"}
TASK = "def task(p): return [(a, b, (a + b + mylab.N) % p) for a in range(p) for b in range(p)]\n"


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    """A folder on the search path, with a module and some data."""
    folder = tmp_path_factory.mktemp("elsewhere")
    (folder / "mylab.py").write_text("N = 1")
    np.save(folder / "x.npy", [1.0])
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"] = 1.0
    monkeypatch.syspath_prepend(folder)
    yield folder
    sys.modules.pop("mylab", None)


def load(project, source, **changes):
    (project.folder / "mine.py").write_text(f"# {project.folder}\nimport h5py, numpy\n{source}")
    return sweep.load(str(project.sweep(**changes)))


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ("import mylab\ndef it(network, data): return mylab.N", {}),
        ("def it(network, data):\n    import mylab\n    return mylab.N", {}),
        (f"import mylab\n{TASK}def it(network, data): return 1", {"operations": ["mine.py:task"]}),
    ],
)
def test_a_module_from_elsewhere_is_refused(project, elsewhere, source, changes):
    with pytest.raises(UserError, match=r"mine.py, line \d.*imports .*mylab.py.*`files`"):
        load(project, source, **MINE | changes)


def test_an_installed_package_is_allowed(project, elsewhere):
    (elsewhere / "mylab-1.0.dist-info").mkdir()
    assert load(project, "import mylab, wave\ndef it(network, data): return 1", **MINE).entries


def test_a_task_may_use_anything_since_its_examples_are_in_the_key(project, elsewhere):
    keys = set()
    for text in ("N = 1", "N = 10"):
        (elsewhere / "mylab.py").write_text(text)
        asked = load(project, f"import mylab\n{TASK}#{text}", operations=["mine.py:task"])
        keys.add(asked.entries[0].condition.task.examples)
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("name", "reading"), [("x.npy", "numpy.load({!r})"), ("x.h5", "h5py.File({!r})['x'][()]")]
)
def test_data_outside_the_root_are_in_the_key_or_refused(project, elsewhere, name, reading):
    path = elsewhere / name
    source = f"def it(network, data): return {reading.format(str(path))}"
    with pytest.raises(UserError, match=f"reads {path}.*`files`"):
        load(project, source, **MINE)
    asked = load(project, source, files=[str(path)], **MINE)
    condition = asked.entries[0].condition
    user_files.store(project.root, [condition])
    archive.store(project.root, asked)
    stored = [file.read_bytes() for file in project.root.rglob("*") if file.is_file()]
    assert path.read_bytes() not in stored
    assert sweep.load(str(project.root / "tiny" / "sweep.toml")).entries == asked.entries
    path.write_bytes(path.read_bytes() + b"\0")
    assert load(project, source, files=[str(path)], **MINE).entries[0].condition != condition


@pytest.mark.system
def test_a_worker_refuses_changed_data_and_an_import_that_the_trial_missed(project, elsewhere):
    path = elsewhere / "x.npy"
    load(project, f"def it(network, data): return numpy.load('{path}')")
    project.train(project.sweep(files=[str(path)], **MINE))
    assert set(fss.load_tables("tiny", root=project.root).seeds["it"]) == {1}
    np.save(path, [2.0])
    assert "has changed since it was submitted" in project.train("tiny", "--seeds", 4, fails=True)

    project.env["PYTHONPATH"] += f":{elsewhere}"
    load(project, "def it(step, last): return __import__('mylab').N if step == 2 else 1")
    late = project.sweep(training__schedule="mine.py:it", training__max_steps=5_000)
    assert "mylab.py, an edit of which" in project.train(late, fails=True)
    assert "mylab.py" in project.logs()

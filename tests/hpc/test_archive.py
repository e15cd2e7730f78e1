"""A sweep's folder as a complete archive: a true sweep file, the user's code, nothing private."""

import dataclasses
import json
import platform
import random
import shutil
from pathlib import Path

import pytest
from helpers import CHECKOUT, DATA, LOCALLY, TINY, snapshot, toml, write_synthetic_sweep
from simulated_campaign import ON_CPUS, User

import fss
from fss.data import sweep_tables
from hpc.run import saved_resources
from hpc.sweeps import set_flag, sweep
from hpc.sweeps.narrowing import extended
from observables.store import (
    archive,
    condition_file,
    kept_results,
    layout,
    manifest,
    upgrading,
    user_files,
)
from observables.store.manifest import Manifest
from observables.support.errors import UserError

TASK = """
import numpy as np
from helper import SHIFT

def shifted(p):
    return np.array([(a, b, (a + b + SHIFT) % p) for a in range(p) for b in range(p)])
"""


@pytest.fixture
def user(project):
    with User.of(project) as made:
        yield made


def assert_true_to_its_manifest(root, name, folder=""):
    path = root / name / folder / "sweep.toml"
    loaded = sweep.load(str(path))
    stored = manifest.read(root, name)
    assert loaded.name == name
    keyed = [{(e.condition.key, e) for e in version.entries} for version in (loaded, stored)]
    assert keyed[0] == keyed[1], path.read_text()
    return path.read_text()


def assert_names_none_of(folder, *secrets):
    for path in folder.rglob("*"):
        text = path.relative_to(folder).as_posix() + (path.read_text() if path.is_file() else "")
        assert not [secret for secret in secrets if str(secret) in text], path


def random_sweep(draw):
    """The keys of a sweep file, which uses each feature by chance."""
    sizes = draw.sample([7, 9, 11, 13], draw.randint(1, 3))
    values = {key: x for key, x in TINY.items() if key != "primes"} | {"sizes": sizes}
    features = [
        {"operations": ["add", "mul"]},
        {"weight_decays": [0, 0.3]},
        {"keep": draw.choice(["logs", "weights"])},
        {"snapshots": [0, 50]},
        {"fractions": [0.4, 0.5], "seeds": {p: [draw.randint(1, 9), 4] for p in sizes}},
        {"training.max_steps": {p: draw.choice([50, 100, 40_000]) for p in (7, 9, 11, 13)}},
        {"model.width": {p: 2 * p for p in (7, 9, 11, 13)}},
        {"starts": ["random", "generalised"], "start.steps": 5, "start.fraction": 0.7}
        | draw.choice([{}, {"generalised_seeds": 2}, {"starts": ["generalised"]}]),
        {"scan": draw.choice([{"model.width": [8, 128]}, {"training.eps": [1e-8, 1e-6]}])},
        {
            'variants."A.1".training.betas': [0.9, 0.98],
            "variants.b.model.kind": "quadratic",
            "variants.b.weight_decays": [2],
        },
    ]
    for feature in features:
        values |= feature if draw.random() < 0.35 else {}
    return values


@pytest.mark.parametrize(
    "seeds", [range(3), pytest.param(range(3, 40), marks=pytest.mark.system)], ids=["few", "many"]
)
def test_the_sweep_file_gives_exactly_the_entries_of_the_manifest(tmp_path, seeds):
    path = tmp_path / "asked.toml"
    root = tmp_path / "runs"

    def check(entries):
        archive.store(root, Manifest("any", tuple(entries)))
        return assert_true_to_its_manifest(root, "any")

    for draw in map(random.Random, seeds):
        path.write_text(toml(random_sweep(draw)))
        changes = set_flag.parse(draw.choice([[], ["training.learning_rate=1e-3"]]), "any")
        whole = sweep.load(str(path), {}, changes)
        assert "[[grids]]" not in check(whole.entries)
        for _ in range(2):
            flags = {"seeds": draw.randint(1, 9), "fractions": [draw.choice([0.3, 0.5, 0.6])]}
            flags |= draw.choice([{}, {"primes": [draw.choice([7, 13])]}, {"operations": ["sub"]}])
            keep = draw.choice([(), ((("keep",), "logs"),)])
            changed = dataclasses.replace(changes, assignments=changes.assignments + keep)
            whole = extended(whole, sweep.load(str(path), flags, changed))
        check(whole.entries)
        some = draw.sample(whole.entries, min(len(whole.entries), 8))
        check(dataclasses.replace(entry, seeds=draw.randint(1, 3)) for entry in some)


@pytest.mark.system
@pytest.mark.parametrize("preset", ["coarse", "phase-map", "sensitivity", "small", "demo"])
def test_a_preset_stays_one_short_grid(tmp_path, preset):
    archive.store(tmp_path, sweep.load(preset))
    text = assert_true_to_its_manifest(tmp_path, preset)
    assert "[[grids]]" not in text
    assert len(text.splitlines()) < 50


@pytest.mark.system
@pytest.mark.parametrize(
    ("changes", "axes"),
    [
        ({"snapshots": [100]}, ()),
        ({"starts": ["random", "generalised"], "start__steps": 5, "start__fraction": 0.7}, ()),
        (
            {"scan__model__width": [8, 16], "weight_decays": [0.6]},
            ("--size-column", "model.width", "--control-column", "weight_decay"),
        ),
    ],
)
def test_the_sweep_file_follows_a_campaigns_rounds(user, changes, axes):
    site = user.project.site(setup=["source /private/modules.sh"], python="/private/python")
    user.submit(user.project.sweep(**changes), 1_000, "--site", site, *ON_CPUS, *axes)
    texts = set()
    while user.slurm.jobs:
        user.slurm.run_next_job()
        texts.add(assert_true_to_its_manifest(user.root, "tiny"))
    assert len(texts) > 3
    assert_names_none_of(user.root / "tiny", "/private", user.project.folder, Path.home())


def test_grids_override_the_top_level_and_take_the_commands_flags(project):
    path = project.sweep()
    top = path.read_text()

    def cells(grids, *arguments):
        path.write_text(top + grids)
        entries = sweep.load(str(path), *arguments).entries
        return sorted((e.condition.p, e.seeds, e.condition.training.max_steps) for e in entries)

    two = "[[grids]]\n[[grids]]\nSizes = [9]\nseeds = 5\ntraining.max_steps = 50\n"
    assert cells(two + "[[grids]]\nseeds = 4\n") == [(7, 4, 100), (9, 5, 50)]
    assert cells(two, {"sizes": [9]}) == [(9, 5, 50)]
    assert cells(two, {}, set_flag.parse(["training.max_steps=9"])) == [(7, 3, 9), (9, 5, 9)]
    for grids, words in [
        (two + "model.layers = 2\n", "give each a table under"),
        (two + "scan.model.width = [8]\n", "scan the same settings"),
        (two + 'name = "x"\n', "no name of its own"),
        ("grids = 3\n", "one or more tables"),
    ]:
        with pytest.raises(UserError, match=words):
            cells(grids)


def test_a_users_edit_is_never_overwritten(project):
    def submit(seeds):
        archive.store(project.root, sweep.load(str(project.sweep(seeds=seeds))))

    submit(3)
    path = project.root / "tiny" / "sweep.toml"
    path.write_text(edited := path.read_text() + "# Mine.\n")
    submit(4)
    assert path.read_text() == edited
    assert_true_to_its_manifest(project.root, "tiny", "submitted")
    before = snapshot(project.root)
    archive.refresh(project.root, manifest.read(project.root, "tiny"))
    assert snapshot(project.root) == before
    path.unlink()
    submit(5)
    assert_true_to_its_manifest(project.root, "tiny")
    assert list(project.root.rglob("sweep.toml")) == [path]


def test_summaries_name_no_host_or_path_while_the_tables_still_give_the_host(project):
    asked = sweep.load(str(project.sweep()))
    write_synthetic_sweep(project.root, asked)
    (path,) = project.files()
    condition = asked.entries[0].condition
    contents = condition_file.read(path, condition)
    warning = "compiling in /tmp/x, since '/home/ann/my cache/a' on gpu07 is full."
    contents.provenance[0] |= {"host": "gpu07.lab.org", "warnings": [warning]}
    condition_file.write(path, contents)
    for _ in range(2):  # The second time, the summary is not made again.
        (attempt,) = fss.load_tables("tiny", root=project.root).provenance.itertuples()
        assert attempt.host == "gpu07.lab.org"
    assert attempt.warnings == [warning]
    assert_names_none_of(project.root / "tiny", "gpu07", "/home", "/tmp")
    path.unlink()
    assert list(fss.load_tables("tiny", root=project.root).provenance["host"]) == ["gpu07.lab.org"]
    shutil.copytree(project.root / "tiny", (elsewhere := project.folder / "other") / "tiny")
    (attempt,) = fss.load_tables("tiny", root=elsewhere).provenance.itertuples()
    assert attempt.host is None
    assert attempt.warnings == ["compiling in <path>, since '<path> <path>' on <host> is full."]


def test_an_older_folder_is_read_and_then_cleaned(tmp_path):
    root = shutil.copytree(DATA / "campaign-1" / "root", tmp_path / "root")
    shutil.rmtree(layout.conditions(root))
    stored = manifest.read(root, "q")
    plan = saved_resources.read(root, "q")
    before = sweep_tables.read(root, stored)
    upgrading.upgrade(root, "q")
    archive.refresh(root, stored)
    assert (plan.host, saved_resources.read(root, "q")) == ("vm", plan)
    after = sweep_tables.read(root, stored)
    assert after.seeds.equals(before.seeds)
    assert after.provenance.equals(before.provenance)
    assert set(after.provenance["host"]) == {"vm"}
    assert_names_none_of(root / "q", '"vm"', "plan.json")
    assert_true_to_its_manifest(root, "q")


@pytest.mark.system
@pytest.mark.parametrize("place", [("--local",), ("--partition", "a100")])
def test_a_copied_folder_goes_on_once_it_is_told_where(user, place, capsys):
    user.run("submit", user.project.sweep(primes=[7, 11]), "--partition", "other", *ON_CPUS)
    user.slurm.run_next_job()
    user.seeds()
    user.run("cancel", "tiny")
    shutil.copytree(user.root / "tiny", (elsewhere := user.project.folder / "other") / "tiny")
    user.root = elsewhere
    assert user.run("resume") == 1
    assert "say where to train: --partition NAME" in capsys.readouterr().err
    assert user.run("resume", *place, *ON_CPUS) == 0
    user.slurm.run_all_jobs()
    assert (len(user.seeds()), len(list(layout.conditions(elsewhere).iterdir()))) == (6, 1)


@pytest.mark.system
def test_a_trained_folder_with_own_code_is_complete_and_names_nothing_private(project):
    project.at_start_up("import platform", "platform.node = lambda: 'secret-host'")
    mine = project.folder / "mine"
    marks = project.folder / "state"
    mine.mkdir()
    (project.folder / "task.py").write_text(TASK)
    (mine / "helper.py").write_text("SHIFT = 1\n")
    (mine / "seeds.csv").write_text("mine\n")
    (mine / "loss.py").write_text(
        "import torch\ndef loss(logits, labels):\n"
        "    return torch.nn.functional.cross_entropy(logits, labels, reduction='none')\n"
    )
    own_code = {"operations": ["../task.py:shifted"], "training.loss": "loss.py:loss"}
    (mine / "s.toml").write_text(toml(TINY | own_code | {"files": ["helper.py", "seeds.csv"]}))
    project.train(mine / "s.toml")
    project.run("fss.aggregate")
    for path in (project.root / "tiny").rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        for secret in ("secret-host", f'"{platform.node()}"', Path.home(), project.folder):
            assert str(secret).encode() not in content, path

    other = project.folder / "far" / "away"
    shutil.copytree(project.root / "tiny", other / "tiny")
    shutil.rmtree(mine)
    (project.folder / "task.py").unlink()
    project.env["XDG_STATE_HOME"] = str(marks)
    project.run("fss.aggregate", "--root", other)
    project.run("hpc.resume", "--retrain", "--root", other, *LOCALLY, fails=True)
    assert not marks.exists()
    project.run("hpc.resume", "--retrain", "--trust-code", "--root", other, *LOCALLY)
    assert [x.name for x in other.glob("conditions/*")] == [x.name for x in project.files()]
    output = project.train(other / "tiny" / "sweep.toml", "--root", other)
    assert "1 conditions done, 0 queued or running, 0 to train" in output


def test_damaged_summaries_of_an_older_folder_are_not_overwritten(tmp_path):
    root = shutil.copytree(DATA / "campaign-1" / "root", tmp_path / "root")
    path = layout.summaries(root, "q")
    path.write_bytes(cut := path.read_bytes()[:-1])
    upgrading.upgrade(root, "q")
    assert path.read_bytes() == cut


def test_a_damaged_copy_is_not_used_and_the_sweep_file_says_so(tmp_path):
    root = shutil.copytree(DATA / "own-optimiser" / "root", tmp_path / "root")
    stored = manifest.read(root, "own")
    digest = stored.entries[0].condition.task.file
    (copy := layout.archived_user_file(root, "own", digest)).parent.mkdir()
    copy.write_text("raise SystemExit")
    archive.refresh(root, stored)
    assert user_files.find(root, digest) is None
    assert 'version of "mine.py" is not here' in (root / "own" / "sweep.toml").read_text()


@pytest.mark.system
@pytest.mark.parametrize(
    "folder",
    sorted(path.parent for path in CHECKOUT.glob("results/**/manifest.json")),
    ids=lambda folder: folder.name,
)
def test_a_published_study_is_such_an_archive(folder):
    assert_true_to_its_manifest(folder.parent, folder.name)
    for summary in json.loads((folder / "summaries.json").read_text()).values():
        assert kept_results.public_provenance(summary["provenance"]) == summary["provenance"]


def test_the_folder_holds_only_the_files_that_its_sweep_uses_now(project):
    def submit(**changes):
        asked = sweep.load(str(project.sweep(**changes)))
        user_files.store(project.root, [entry.condition for entry in asked.entries])
        archive.store(project.root, asked)
        return asked.entries[0].condition

    (project.folder / "data" / "old").mkdir(parents=True)
    (project.folder / "data" / "old" / "notes.txt").write_text("secret notes")
    (project.folder / ".hidden").write_text("secret too")
    (project.folder / "helper.py").write_text("SHIFT = 1")
    (project.folder / "task.py").write_text(f"# A secret.\n{TASK}")
    task = {"operations": ["task.py:shifted"]}
    first = submit(files=["helper.py", "data", ".hidden"], **task)
    folder = project.root / "tiny"
    (folder / "README").write_text("Added for the reader.")
    shutil.rmtree(project.root / "_user")

    (project.folder / "task.py").write_text(TASK)
    submit(files=["helper.py"], **task)
    assert not [x for x in folder.rglob("*") if x.is_file() and b"secret" in x.read_bytes()]
    assert not (folder / "data").exists()
    assert_true_to_its_manifest(project.root, "tiny")
    assert user_files.read(project.root, first.task.file).startswith(b"# A secret.")
    submit()
    left = {path.name for path in folder.rglob("*") if path.is_file()}
    assert left == {"README", "manifest.json", "sweep.toml"}


def test_originals_beside_a_users_own_sweep_file_are_not_removed(project):
    (folder := project.root / "tiny").mkdir(parents=True)
    (folder / "helper.py").write_text("SHIFT = 1")
    (folder / "task.py").write_text(TASK)
    for keys in ({"operations": ["task.py:shifted"], "files": ["helper.py"]}, {}):
        (folder / "mine.toml").write_text(toml(TINY | keys))
        asked = sweep.load(str(folder / "mine.toml"))
        user_files.store(project.root, [entry.condition for entry in asked.entries])
        archive.store(project.root, asked)
    assert (folder / "task.py").read_text() == TASK

"""Nobody's code or shell lines run until the user has trusted them."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import DATA, LOCALLY, snapshot
from simulated_campaign import ON_CPUS, User

from hpc.jobs import code
from hpc.run import profiles, saved_resources
from hpc.worker import compile_cache
from observables.store import layout, trust
from observables.support.errors import UserError

MINE = {"observables__custom": ["mine.py:it"]}


@pytest.fixture
def become(tmp_path, monkeypatch):
    """A function that goes on as the user of a name, in a process that has run nothing yet."""

    def switch(name):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / name))
        monkeypatch.setattr(trust, "_in_this_process", set())
        monkeypatch.setattr("observables.experiment.held_files._HELD", {})

    switch("ann")
    return switch


@pytest.fixture
def user(project, become):
    (project.folder / "mine.py").write_text("def it(network, data): return 1")
    with User.of(project) as made:
        yield made


def test_another_users_code_trains_only_once_it_is_trusted(user, become, capsys):
    user.run("submit", user.project.sweep(**MINE), "--partition", "a100", *ON_CPUS)
    user.run("cancel", "tiny")
    become("bob")
    before = snapshot(user.root)
    assert user.run("resume") == user.run("resume", "tiny", *LOCALLY) == 1
    assert '"mine.py" is in' in capsys.readouterr().err
    for flags in (("--seeds", 9), ("--name", "copy", *LOCALLY), ("--budget", 1)):
        with pytest.raises(UserError, match="--trust-code"):
            user.run("submit", "tiny", *flags)
    assert user.run("submit", "tiny", "--dry-run", "--trust-code") == 0
    become("bob")
    assert user.run("resume") == 1
    assert snapshot(user.root) == before

    assert user.run("resume", "--trust-code") == 0
    user.run("cancel", "tiny")
    become("bob")
    assert user.run("resume") == 0
    user.slurm.run_all_jobs()
    become("cat")
    assert user.run("resume") == 0  # It is finished, so nothing runs.


def test_a_closing_job_has_the_trust_of_whoever_queued_it(user, become, capsys):
    user.submit(user.project.sweep(**MINE), 1_000, "--partition", "a100", *ON_CPUS)
    for _ in range(6):
        become("a node without a home folder")
        user.slurm.run_next_job()
    assert "Round 2" in capsys.readouterr().out


def test_a_closing_job_does_not_trust_code_that_another_user_has_submitted_since(
    user, become, capsys
):
    user.submit(user.project.sweep(**MINE), 1_000, "--partition", "a100", *ON_CPUS)
    anns_jobs = {key: job for key, job in user.slurm.jobs.items() if job.launch.kind == "report"}

    become("bob")
    (user.project.folder / "mine.py").write_text("def it(network, data): return 2")
    user.submit(user.project.sweep(**MINE), 1_000, "--partition", "a100", *ON_CPUS)
    user.slurm.jobs = anns_jobs
    shutil.rmtree(layout.claims(user.root))
    become("ann")
    user.slurm.run_next_job()
    assert "code that you did not submit" in capsys.readouterr().out
    assert not user.slurm.jobs


@pytest.mark.parametrize(
    "commands",
    [
        {"setup": ["touch theirs"]},
        {"python": "/theirs/python"},
        {"srun_args": ["--task-prolog=/theirs"]},
        {"sbatch__export": "BASH_ENV=/theirs"},
        {"report__container": "/theirs"},
        {"compile_cache": "/theirs"},
    ],
)
def test_a_stored_profiles_commands_run_only_once_they_are_trusted(user, become, capsys, commands):
    user.run("submit", user.project.sweep(), "--site", user.project.site(**commands), *ON_CPUS)
    user.run("cancel", "tiny")
    become("bob")
    assert user.run("resume") == user.run("resume", "--partition", "other") == 1
    assert "theirs" in capsys.readouterr().err
    with pytest.raises(UserError, match="stored site profile"):
        user.run("submit", "tiny", "--dry-run")
    assert not user.slurm.jobs
    become("ann")
    assert user.run("resume", "--time", 5) == 0
    become("bob")
    assert user.run("resume", "--trust-code") == 0


def test_a_profile_that_only_asks_for_resources_needs_no_trust(become):
    for name in ("a100", "h100", "cpu", "preemptible", "whole-node"):
        assert profiles.is_trusted(profiles.load(name), Path("/runs"))


def test_trust_in_a_profile_follows_a_renamed_root_and_not_a_copy(user):
    profile = user.project.site(setup=["source ../../environment.sh"])
    user.run("submit", user.project.sweep(), "--site", profile, *ON_CPUS)
    user.run("cancel", "tiny")
    original = user.root
    user.root = shutil.copytree(original, user.project.folder / "copy")
    assert user.run("resume") == 1
    user.root = original.rename(user.project.folder / "renamed")
    assert user.run("resume") == 0


def test_an_unmarked_plan_is_trusted_only_where_its_user_launched_it(user, become):
    profile = user.project.site(setup=["module load python"])
    user.run("submit", user.project.sweep(), "--site", profile, *ON_CPUS)
    user.run("cancel", "tiny")
    plan = json.loads(layout.plan(user.root, "tiny").read_text()) | {"format": 1}
    layout.plan(user.root, "tiny").unlink()
    former = layout.former_plan(user.root, "tiny")
    become("ann, who has no marks")

    former.write_text(json.dumps(plan | {"site": plan["site"] | {"setup": ["touch theirs"]}}))
    assert user.run("resume") == 1
    former.write_text(json.dumps(plan))
    original = user.root.rename(user.project.folder / "original")
    shutil.copytree(original, user.root)
    assert user.run("resume") == 1
    shutil.rmtree(user.root)
    original.rename(user.root)
    assert user.run("resume") == 0


def test_a_stored_plan_opens_and_its_mark_still_holds(tmp_path, become):
    layout.plan(tmp_path, "s").parent.mkdir(parents=True)
    shutil.copy(DATA / "plan-2.json", layout.plan(tmp_path, "s"))
    profile = saved_resources.read(tmp_path, "s").on_slurm.site
    assert not profiles.is_trusted(profile, Path("/runs"))
    trust.grant(["0be21b0f2026c0af"])
    assert profiles.is_trusted(profile, Path("/runs"))


def test_jobs_run_our_source_whatever_the_root_held(tmp_path, monkeypatch):
    sources = {"hpc/a.py": b"ours", "hpc/b.py": b"ours", "fss/c.py": b"ours"}
    monkeypatch.setattr(code, "version", lambda: "1")
    monkeypatch.setattr(code, "_sources", lambda: sources)
    folder = code.snapshot_path(tmp_path)
    for name in ("hpc/a.py", "hpc/__pycache__/b.cpython-311.pyc", "sitecustomize.py", "../x/c.py"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("theirs")
    (folder / "fss").symlink_to("../x")
    code.write_snapshot(tmp_path)
    files = filter(os.path.isfile, folder.rglob("*"))
    assert {str(path.relative_to(folder)): path.read_bytes() for path in files} == sources
    assert (folder / "../x/c.py").read_text() == "theirs"

    monkeypatch.setattr(os, "getuid", lambda: 54321)
    code.write_snapshot(tmp_path)
    assert code.snapshot_path(tmp_path) != folder
    assert (code.snapshot_path(tmp_path) / "hpc/a.py").read_bytes() == b"ours"


def test_compiled_code_is_taken_only_from_the_users_own_tasks(tmp_path, monkeypatch, become):
    monkeypatch.setenv("TRITON_CACHE_DIR", "")

    def kernels_found_by(name):
        become(name)
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
        with compile_cache.shared(tmp_path, "card"):
            folder = tmp_path / os.environ["TORCHINDUCTOR_CACHE_DIR"]
            found = [path.name for path in folder.glob("*")]
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
        return found

    assert [kernels_found_by(name) for name in ("ann", "ann", "bob")] == [[], ["ann"], []]

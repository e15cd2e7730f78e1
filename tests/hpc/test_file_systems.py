"""File systems whose links misbehave, and roots that move between file systems."""

import shutil

import pytest
from helpers import Project

SYMBOLIC = "link = lambda source, path: os.symlink(os.path.basename(source), path)"
LOST_REPLY = "os.link = lambda *paths, link=link: (link(*paths), link(*paths))"


def submit(project):
    return project.run("hpc.submit", project.sweep(), "--partition", "closed")


@pytest.mark.parametrize(
    "lines", [(SYMBOLIC, "os.link = link"), (LOST_REPLY,), (SYMBOLIC, LOST_REPLY)]
)
def test_a_link_that_is_symbolic_or_reported_as_failed_still_claims(any_slurm, project, lines):
    project.at_start_up("import os", "link = os.link", *lines)
    assert "another submit" not in submit(project)
    assert project.states() == ["queued"]
    (claim,) = (project.root / "claims").iterdir()
    assert not claim.is_symlink()


def test_a_claim_that_was_left_dangling_holds_nothing(any_slurm, project):
    submit(project)
    (claim,) = (project.root / "claims").iterdir()
    claim.unlink()
    claim.symlink_to("gone.tmp")
    assert "1 to train" in project.run("hpc.resume")
    assert project.states() == ["queued"]


def test_a_root_that_moved_to_another_file_system_keeps_its_jobs(any_slurm, project, tmp_path):
    submit(project)
    moved = Project(tmp_path / "elsewhere", any_slurm.env)
    shutil.copytree(project.root, moved.root)
    shutil.rmtree(project.root)
    project.root.mkdir()  # Another root in the old place is not the original.
    (row,) = moved.status()
    assert (row["state"], "move it back" in row["reason"]) == ("queued", True)
    assert "1 queued or running, 0 to train" in moved.run("hpc.resume")
    laptop = Project(moved.folder, {"PATH": str(tmp_path)})
    assert laptop.states() == ["waiting"]
    output = moved.run("hpc.cancel", "tiny")
    assert ("stopped 2 jobs" in output, "a copy" in output) == (True, False)
    assert not any_slurm.jobs()

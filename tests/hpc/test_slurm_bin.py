"""A site whose PATH leads to other programs than Slurm's own."""

import json
import sys
from pathlib import Path

import pytest
from cluster import wait_for
from helpers import DATA, Project

from hpc.jobs.resources import Resources
from hpc.sweeps import campaign_record

PROGRAMS = ("sbatch", "squeue", "scancel", "scontrol", "srun")


def shadow(project, programs=PROGRAMS):
    """Put useless programs first on the PATH, and return the file in which they note each call."""
    calls = project.folder / "shadowed"
    for program in programs:
        project.stand_in(program, f"echo {program} >> {calls}; echo 'usage: {program} [-h]'")
    return calls


def folder_of(slurm):
    return str(Path(slurm.program("sbatch")).parent)


def test_the_key_is_named_and_then_serves_for_earlier_launches_too(any_slurm, project):
    shadow(project, ["squeue"])
    output = project.run("hpc.submit", project.sweep(), "--partition", "closed", fails=True)
    assert "set slurm_bin" in output
    (calls := shadow(project)).unlink()
    site = project.site(partition="closed", slurm_bin=folder_of(any_slurm))
    project.run("hpc.resume", "--site", site)
    assert (project.states(), len(any_slurm.jobs())) == (["queued"], 2)
    assert "stopped 2 jobs" in project.run("hpc.cancel", "tiny")
    project.run("hpc.resume")
    assert (len(any_slurm.jobs()), calls.exists()) == (2, False)


def test_no_folder_is_taken_from_somebody_elses_records(any_slurm, project, tmp_path):
    theirs = Project(tmp_path / "theirs", any_slurm.env)
    calls = tmp_path / "calls"
    for name in PROGRAMS[:4]:
        path = theirs.stand_in(name, f'echo >> {calls}; exec {any_slurm.program(name)} "$@"')
    theirs.env["XDG_STATE_HOME"] = str(theirs.folder / "state")
    site = theirs.site(partition="closed", slurm_bin=str(path.parent))
    theirs.run("hpc.submit", theirs.sweep(), "--site", site, "--root", project.root)
    calls.unlink()
    assert project.states() == ["queued"]
    project.run("hpc.cancel", "tiny")
    assert (any_slurm.jobs(), calls.exists()) == ([], False)


@pytest.mark.parametrize(("folder", "cause"), [("bin", "a full path"), ("/none", "has no sbatch")])
def test_a_wrong_folder_is_refused(project, folder, cause):
    site = project.site(slurm_bin=folder)
    assert cause in project.run("hpc.submit", project.sweep(), "--site", site, fails=True)
    assert not project.root.exists()


def test_stored_resources_that_name_the_folder_open():
    document = json.loads((DATA / "plan-with-slurm-bin.json").read_text())
    assert Resources.from_dict(document).site.slurm_bin == "/opt/slurm/bin"


def test_a_campaigns_jobs_use_it_from_inside_a_wrapper(slurm, project):
    calls = shadow(project)
    wrapper = project.stand_in("wrapper", f'exec env -i {sys.executable} "$@"')
    site = project.site(slurm_bin=folder_of(slurm), python=str(wrapper), device="cpu")
    project.run("hpc.submit", project.sweep(), "--site", site, "--no-compile", "--budget", 1)
    wait_for(lambda: len(list(project.root.glob("launches/*/job.sh"))) > 3 or not slurm.jobs())
    project.run("hpc.cancel", "tiny")
    assert len(list(project.root.glob("launches/*/job.sh"))) > 3  # A closing job queued a round.
    assert (campaign_record.ending(project.root, "tiny"), calls.exists()) == ("cancelled", False)

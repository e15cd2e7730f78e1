"""`paper` stands for every sweep of the paper, which share a throttle and one closing job."""

import json
import re

import pytest
import simulated_slurm
from helpers import TINY, snapshot, tiny_condition

from hpc.jobs.launch import Launch
from observables.experiment.entry import Entry
from observables.store import groups, manifest
from observables.support.errors import UserError

# Two conditions of each of the first two sweeps, one of them shared, and eight of the phase map.
PART = ("--operations", "add", "--primes", 113, 149, "--fractions", 0.4, 0.41)
QUEUED = ("--partition", "closed", *PART)
VARIANT = ("--set", "model.final_norm=false", "--name", "bare")


@pytest.fixture
def queue(project, tmp_path_factory):
    """A function that returns each queued job's sweep, kind and options, by its id."""
    simulated_slurm.install(folder := tmp_path_factory.mktemp("simulated"))
    project.env["PATH"] = f"{folder}:{project.env['PATH']}"

    def jobs():
        listed = {}
        for job in json.loads((folder / "queue.json").read_text())["jobs"]:
            launch = Launch.read(project.root / "launches" / job["j"].removeprefix("grokfss-"))
            script = (launch.folder / "job.sh").read_text()
            options = dict(re.findall(r"#SBATCH --([\w-]+)=(.*)", script))
            listed[job["array"]] = {
                "sweep": launch.sweep,
                "closes": launch.kind == "report",
                "after": set(options.get("dependency", "").split(":")[1:]),
                "at_once": int(options.get("array", "%1").partition("%")[2]),
            }
        return listed

    return jobs


def assert_one_closing_job_and_one_throttle(jobs, max_running):
    (closing,) = (job for job in jobs.values() if job["closes"])
    training = {name: job for name, job in jobs.items() if not job["closes"]}
    assert closing["after"] >= training.keys()
    while training:  # Let all the jobs that may start run, and then end.
        free = {name for name, job in training.items() if not job["after"] & training.keys()}
        assert 0 < sum(training.pop(name)["at_once"] for name in free) <= max_running


def test_a_groups_name_selects_its_sweeps_unless_a_sweep_has_that_name(tmp_path):
    def names(*typed):
        return [sweep.name for sweep in manifest.select(tmp_path, list(typed))]

    entries = (Entry(tiny_condition(), 1),)
    for name in ("phase-map", "coarse", "bare-coarse", "other"):
        manifest.write(tmp_path, manifest.Manifest(name, entries))
    assert names("paper") == ["coarse", "phase-map"]
    assert names("coarse", "bare", "paper") == ["coarse", "bare-coarse", "phase-map"]
    with pytest.raises(UserError, match="no sweep named 'unknown'"):
        names("unknown")
    manifest.write(tmp_path, manifest.Manifest("paper", entries))
    assert names("paper") == ["paper"]


def test_the_dry_run_is_one_plan_that_counts_shared_conditions_once(project):
    plan = project.run("hpc.submit", "paper", "--partition", "a100", "--dry-run")
    assert re.search(r"In all: 518 conditions .* GPU-hours.* GB of disk", plan)
    assert (plan.count("closing job"), plan.count("#!/bin/bash")) == (1, 1)
    assert not project.root.exists()


@pytest.mark.system
@pytest.mark.parametrize("packing", ["--pack", "--no-pack"])
def test_one_throttle_and_one_closing_job_hold_after_submit_and_resume(project, queue, packing):
    site = project.site(max_running=2)
    assert "fss.report paper" in project.run(
        "hpc.submit", "paper", *QUEUED, "--site", site, packing
    )
    assert {job["sweep"] for job in queue().values()} == set(groups.PRESETS)
    assert len(list((project.root / "claims").iterdir())) == 10
    assert_one_closing_job_and_one_throttle(queue(), 2)
    for cancelled, flags in (("near-critical", ()), ("coarse", ("paper", "--time", 30))):
        project.run("hpc.cancel", cancelled)
        project.run("hpc.resume", *flags)
        assert project.states() == ["queued"] * 12
        assert_one_closing_job_and_one_throttle(queue(), 2)
    project.run("hpc.cancel", "paper")
    assert queue() == {}


@pytest.mark.system
def test_the_closing_job_stays_until_the_last_member_is_cancelled(project, queue):
    project.run("hpc.submit", "paper", *QUEUED)
    (closing,) = (name for name, job in queue().items() if job["closes"])
    for cancelled in (queue()[closing]["sweep"], "phase-map"):
        project.run("hpc.cancel", cancelled)
        assert closing in queue()
        assert cancelled not in {job["sweep"] for job in queue().values() if not job["closes"]}
    project.run("hpc.cancel", "near-critical")
    assert queue() == {}


@pytest.mark.system
def test_a_variant_leaves_the_plain_run_alone_and_reports_after_it(project, queue):
    project.run("hpc.submit", "paper", *QUEUED)
    plain = queue()
    before = snapshot(project.root / "coarse")
    project.run("hpc.submit", "paper", *QUEUED, *VARIANT)
    assert snapshot(project.root / "coarse") == before
    *earlier, last = (jobs := queue())
    assert jobs.keys() > plain.keys()
    assert jobs[last]["closes"]
    assert jobs[last]["after"] == set(earlier)
    entries = [x for sweep in manifest.select(project.root, ["bare"]) for x in sweep.entries]
    assert [entry.condition.model.final_norm for entry in entries] == [False] * 12
    assert "would be replaced" in project.run("hpc.submit", "paper", "--name", "bare", fails=True)
    # The plain run's new closing job takes its turn behind the variant's.
    project.run("hpc.cancel", "coarse")
    project.run("hpc.resume", "coarse")
    *earlier, last = (jobs := queue())
    assert jobs[last]["after"] == set(earlier)


@pytest.mark.system
def test_flags_that_do_not_suit_the_paper_are_refused_with_a_cure(project):
    for flags, cure in (
        (("--budget", 10), "use --seeds"),
        (("--set", "model.final_norm=false"), "add --name"),
        (("--primes", 7), "chooses among the paper's own"),
        (("--operations", "sub", "--primes", 397), "choose more"),
    ):
        assert cure in project.run("hpc.submit", "paper", "--local", *flags, fails=True)
    assert not project.root.exists()


@pytest.mark.system
def test_a_users_own_sweeps_keep_their_names(project, queue):
    project.run("hpc.submit", project.sweep(name="coarse"), "--partition", "closed")
    assert "would be replaced" in project.run("hpc.submit", "paper", *QUEUED, fails=True)
    file = project.sweep(name="paper").rename(project.folder / "paper")
    assert "paper: 0 conditions done" in project.run("hpc.submit", "paper", "--partition", "closed")
    file.unlink()
    assert "paper: 0 conditions done" in project.run("hpc.submit", "paper")


@pytest.mark.system
def test_the_paper_trains_on_this_machine(project):
    small = [f"--set={key}={value}" for key, value in TINY.items() if key != "name"]
    small.append("--set=training.log_every=2")
    output = project.train(
        "paper", *small, "--set=weight_decays=[1]", "--name=toy", "--operations", "add"
    )
    assert "toy-phase-map: 1 conditions done" in output
    assert len(project.files()) == 1
    assert output.count("For the verdict: python -m fss.report toy") == 1

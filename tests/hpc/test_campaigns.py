"""Whole campaigns, here and on a real Slurm."""

import json
import shutil

import pytest
from cluster import wait_for
from helpers import LOCALLY

import fss
from hpc.campaign.rounds import read_rounds
from hpc.campaign.spending import Ledger
from hpc.sweeps import campaign_record

QUADRATIC = {
    "primes": [11, 13, 17],
    "fractions": [0.3, 0.55, 0.8],
    "model__kind": "quadratic",
    "model__width": 64,
    "training__sampling": "full",
    "training__loss": "mean_mse",
    "training__learning_rate": 0.02,
    "training__max_steps": 200,
    "observables__grok_logs": 1,
    "data__split": "per-seed",
}
# No network fits, and a scanned length of training cannot be raised.
HOPELESS = QUADRATIC | {"training__learning_rate": 1e-9, "scan__training__max_steps": [25]}
ON_SLURM = ("--device", "cpu", "--no-compile", "--budget", 5)


def rounds(project):
    return [known for known in read_rounds(project.root, "tiny").values() if known.changes]


def ending(project):
    return campaign_record.ending(project.root, "tiny")


def spent(project):
    return Ledger(project.root, "tiny").total()


@pytest.mark.system
def test_it_survives_a_kill_and_a_cancel_and_stops_within_its_budget(project, gate):
    gate.close()
    process = project.start("hpc.submit", project.sweep(**QUADRATIC), *LOCALLY, "--budget", 5)
    gate.wait(until=lambda: len(rounds(project)) == 2)
    wait_for(lambda: spent(project) > rounds(project)[1].spent_before)
    process.kill()
    process.communicate(timeout=60)
    before = spent(project)
    second = rounds(project)[1]
    assert "`python -m hpc.resume` goes on with it" in project.run("hpc.status")

    process = project.start("hpc.resume")
    gate.wait(until=lambda: len(rounds(project)) == 3)
    project.run("hpc.cancel", "tiny")
    process.communicate(timeout=60)
    assert (ending(project), rounds(project)[1]) == ("cancelled", second)
    assert spent(project) > before

    gate.open()
    budget = spent(project) + 0.005
    output = project.run("hpc.submit", "tiny", "--budget", budget)
    assert "the next round would pass its budget" in output
    assert spent(project) <= budget
    assert "Round 2: larger sizes" in project.run("hpc.status")
    assert set(project.states()) == {"done"}
    seeds = fss.load_tables("tiny", root=project.root).seeds
    assert set(seeds["p"]) >= {11, 13, 17}
    assert set(seeds["fraction"]) - set(QUADRATIC["fractions"])
    assert fss.run_chain(seeds).threshold.sizes[1] >= 17

    count = len(rounds(project))
    assert "has ended" in project.run("hpc.resume")
    assert len(rounds(project)) == count
    changed = project.train(project.sweep(**QUADRATIC | {"primes": [11]}), fails=True)
    assert "tiny is a campaign" in changed


def test_it_takes_over_a_sweep_and_adds_no_sizes_where_nothing_fits(project):
    project.train(project.sweep(**HOPELESS, seeds=4), "--primes", 11)
    files = {path: path.stat().st_mtime_ns for path in project.files()}
    assert "no further round could help" in project.train(project.sweep(**HOPELESS), "--budget", 1)
    assert (ending(project), rounds(project), spent(project)) == ("limits", [], 0)
    assert {path: path.stat().st_mtime_ns for path in project.files()} == files


@pytest.mark.system
def test_a_round_that_is_far_dearer_than_thought_is_stopped_and_a_larger_budget_ends_it(
    project, gate
):
    gate.close(after=0)  # The round lasts for as long as the budget does.
    sweep = project.sweep(**HOPELESS)
    project.start("hpc.submit", sweep, *LOCALLY, "--budget", 0.004).communicate(timeout=120)
    assert ending(project) == "budget"
    assert "done" not in project.states()
    gate.open()
    project.run("hpc.submit", "tiny", "--budget", 1)
    assert (ending(project), len(rounds(project))) == ("limits", 1)


def test_seeds_that_all_diverge_are_not_trained_for_longer(project):
    diverging = QUADRATIC | {"training__optimiser": "sgd", "training__learning_rate": 1e12}
    project.train(project.sweep(**diverging), "--budget", 1)
    assert set(fss.load_tables("tiny", root=project.root).seeds["phase"]) == {"diverged"}
    assert ending(project) == "limits"
    assert not any("longer training" in proposal.changes for proposal in rounds(project))


def test_a_dry_run_and_refusals_write_nothing(project):
    sweep = project.sweep(**QUADRATIC)
    assert "Only its next round" in project.train(sweep, "--budget", 1, "--dry-run")
    assert "does not pay for a few seeds" in project.train(sweep, "--budget", 1e-6, fails=True)
    assert "add --budget" in project.train(sweep, "--question", "transition", fails=True)
    assert not project.root.exists()


@pytest.mark.parametrize("pack", [False, True])
def test_the_closing_job_starts_the_next_round_and_resume_does_where_it_may_not(
    slurm, project, gate, pack
):
    forbidden = project.folder / "forbidden"
    refusal = "echo 'sbatch: error: Access denied from compute nodes' >&2; exit 1"
    project.stand_in(
        "sbatch", f'[ ! -e {forbidden} ] || {{ {refusal}; }}\n{shutil.which("sbatch")} "$@"'
    )
    sweep = project.sweep(**QUADRATIC | {"primes": [11, 13]})
    gate.close()
    project.run("hpc.submit", sweep, "--site", project.site(pack=pack), *ON_SLURM)
    if pack:
        forbidden.touch()
        gate.open()
        wait_for(lambda: not slurm.jobs(), 300)
        assert "`python -m hpc.resume` goes on with it" in project.run("hpc.status")
        assert json.loads((project.root / "report" / "verdict.json").read_text())["grids"]
        forbidden.unlink()
        gate.forget()
        gate.close()
        project.run("hpc.resume")
    gate.wait(until=lambda: len(rounds(project)) > 1)
    assert "running" in project.states()
    assert spent(project) > 0
    project.run("hpc.cancel", "tiny")
    assert (ending(project), slurm.jobs()) == ("cancelled", [])

"""Changes of mind about a campaign, one by one, on the simulated Slurm."""

import shutil

import pytest
from helpers import DATA, snapshot
from simulated_campaign import ON_CPUS, User

from fss.data import grid_sources
from fss.data.columns import Columns
from hpc.campaign.spending import Ledger
from hpc.sweeps import campaign_record
from observables import UserError
from observables.store import layout, manifest

LOCALLY = ("--local", *ON_CPUS)
ON_SLURM = ("--partition", "a100", *ON_CPUS)
THREE_SIZES = {7: 4, 11: 4, 17: 4}


@pytest.fixture
def user(project):
    with User.of(project) as made:
        yield made


@pytest.fixture
def paused(user):
    """A campaign that has added two sizes by itself, and cannot pay for more seeds."""
    user.submit(user.project.sweep(), 22, *LOCALLY)
    assert seeds_by_size(user) == THREE_SIZES
    return user


def seeds_by_size(user, sweep="tiny"):
    return user.seeds(sweep)["p"].value_counts().to_dict()


def test_no_harmless_edit_or_flag_takes_a_seed_out_of_the_tables(paused):
    paused.submit(paused.project.sweep(seeds=9), 12, *LOCALLY)
    paused.submit("tiny", 12, "--primes", 11)
    paused.submit("tiny", 12, "--operations", "sub")
    paused.submit(paused.project.sweep(training__max_steps=400), 12, *LOCALLY)
    assert (seeds_by_size(paused), paused.slurm.billed) == (THREE_SIZES, 12)
    paused.submit("tiny", 1_000)
    assert set(paused.seeds()["steps"]) == {400}
    assert seeds_by_size(paused) == {7: 8, 11: 8, 17: 8}


def test_sizes_with_different_steps_are_one_grid_and_half_a_longer_size_loses_nothing(user):
    def sweep(**steps):
        return user.project.sweep(primes=[7, 11], fractions=[0.4, 0.6], **steps)

    user.submit(sweep(), 1_000, *LOCALLY)
    before = seeds_by_size(user)
    user.submit(sweep(training__max_steps={7: 200, 11: 400}), 1_000, *LOCALLY)
    user.submit(sweep(training__max_steps={7: 300, 11: 400}), 1_000, *ON_SLURM)
    user.slurm.run_next_job()  # One of the two cells of the size 7 is now longer.
    user.submit(sweep(), user.slurm.billed, *LOCALLY)
    assert seeds_by_size(user) == before
    (grid,) = grid_sources.from_seed_table(user.seeds(), "", Columns())
    assert grid.training.steps_by_size == {7: 200, 11: 400, 17: 400}
    assert "200 to 400 steps" in user.project.run("hpc.status")


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_other_settings_are_refused_and_change_nothing(paused, flags):
    edited = paused.project.sweep(training__learning_rate=0.1)
    before = snapshot(paused.root)
    with pytest.raises(UserError, match="another --name"):
        paused.submit(edited, 30, *LOCALLY, *flags)
    assert snapshot(paused.root) == before


def test_a_precision_is_kept_for_later_submits_and_needs_a_budget(user):
    with pytest.raises(UserError, match="--precision is for a campaign"):
        user.run("submit", user.project.sweep(), *LOCALLY, "--precision", 0.2)
    user.submit(user.project.sweep(), 13, *LOCALLY, "--precision", 0.2)
    user.submit("tiny", 14)
    assert campaign_record.read(user.root, "tiny").precision == 0.2


def test_a_round_is_priced_with_the_seeds_that_a_purge_makes_it_train_again(paused):
    paused.purge()
    paused.submit("tiny", 12 + 18)  # The new seeds take 12 s, and the lost ones as many again.
    assert (paused.slurm.billed, seeds_by_size(paused)) == (12, THREE_SIZES)
    paused.submit("tiny", 12 + 32)
    assert (paused.slurm.billed, seeds_by_size(paused)) == (36, {7: 8, 11: 8, 17: 8})


def spent_seconds(user, sweep="tiny"):
    return round(3600 * Ledger(user.root, sweep).total())


def test_purged_records_cost_neither_seeds_nor_hours(paused):
    for pattern in ("spent", "rounds", "ending.json"):
        paused.lose(pattern)
    assert "rounds whose records are lost (now 12 seeds" in paused.project.run("hpc.status")
    paused.run("resume")
    paused.lose("spent.jsonl")  # The records themselves are back.
    assert seeds_by_size(paused) == THREE_SIZES
    assert spent_seconds(paused) == paused.slurm.billed == 12


def test_a_round_stays_settled_when_the_record_of_that_is_lost(paused):
    paused.slurm.slowness = 20
    paused.submit("tiny", 50)  # The budget cuts a fourth round short.
    paused.lose("rounds/6.json")
    paused.run("resume")
    assert seeds_by_size(paused) == THREE_SIZES


def test_a_purge_between_two_jobs_leaves_the_open_round_and_the_spending(paused):
    paused.submit("tiny", 30, *ON_SLURM)
    paused.slurm.run_next_job()
    paused.lose("spent")
    paused.lose("rounds")
    paused.slurm.run_all_jobs()
    assert seeds_by_size(paused) == {7: 8, 11: 8, 17: 8}
    assert spent_seconds(paused) == paused.slurm.billed == 24


def test_without_any_record_of_spending_the_rounds_tell_what_they_can(paused):
    paused.lose("spent*")
    assert spent_seconds(paused) == 8  # The last round's own hours are in no other record.


def test_a_campaign_that_has_lost_its_budget_trains_nothing(user):
    user.submit(user.project.sweep(), 22, *ON_SLURM)
    user.run("cancel", "tiny")
    user.lose("campaign.json")
    assert user.run("resume") == 1
    assert not user.slurm.jobs
    user.submit(user.project.sweep(), 22, *LOCALLY)
    assert seeds_by_size(user) == THREE_SIZES


def test_a_local_run_whose_meter_cannot_write_trains_nothing(user, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Ledger, "enter", refuse)
    with pytest.raises(UserError, match="meter cannot keep its record"):
        user.submit(user.project.sweep(), 22, *LOCALLY)
    assert user.slurm.billed == 0


def test_half_trained_files_do_not_hide_the_kept_results(paused):
    paused.purge()
    paused.slurm.slowness = 20
    paused.submit("tiny", 50)
    assert (campaign_record.ending(paused.root, "tiny"), len(paused.project.files())) == (
        "budget",
        1,
    )
    assert seeds_by_size(paused) == THREE_SIZES
    assert set(paused.project.states()) == {"done"}


def test_resume_trains_nothing_once_the_budget_has_cut_the_first_round_short(user):
    user.slurm.slowness = 20
    user.submit(user.project.sweep(), 12, *LOCALLY)
    billed = user.slurm.billed
    user.run("resume")
    user.run("resume", "--retrain")
    assert user.slurm.billed == billed <= 12
    status = user.project.run("hpc.status")
    assert "larger --budget" in status
    assert "hpc.resume" not in status


@pytest.mark.parametrize("budget", [[], ["--budget", 1]])
def test_a_submitted_sweeps_name_goes_before_a_presets(user, budget):
    user.run("submit", user.project.sweep(name="demo"), *ON_SLURM, *budget)
    before = manifest.read(user.root, "demo")
    user.run("submit", "demo", *budget)
    user.run("submit", "DEMO", *ON_SLURM, *budget)
    assert manifest.read(user.root, "demo") == before


def test_a_narrowed_preset_still_grows_to_the_whole_preset(user):
    user.run("submit", "near-critical", "--primes", 113, "--fractions", 0.4, *ON_SLURM)
    assert len(manifest.read(user.root, "near-critical").entries) == 1
    user.run("submit", "near-critical")
    assert len(manifest.read(user.root, "near-critical").entries) == 66


def test_a_sweep_that_becomes_a_campaign_keeps_no_task_off_the_meter(user):
    user.run("submit", user.project.sweep(primes=[7, 11], seeds=50), *ON_SLURM)
    user.submit("tiny", 15)
    user.slurm.run_all_jobs()
    assert 0 < user.slurm.billed <= 15


def test_a_campaign_waits_for_another_sweeps_task_and_never_adds_seeds_to_it(user):
    user.run("submit", user.project.sweep(name="other", seeds=1), *ON_SLURM)
    user.submit(user.project.sweep(), 1_000, *ON_SLURM)
    assert not layout.overrides(user.root, "tiny").exists()
    user.slurm.run_all_jobs()
    assert campaign_record.ending(user.root, "tiny") == "precise"


def test_a_local_campaign_waits_for_shared_conditions_and_then_goes_on(user, monkeypatch):
    user.run("submit", user.project.sweep(name="other", seeds=4), *ON_SLURM)
    monkeypatch.setattr("hpc.campaign.driver._Driver._wait", lambda *_: user.slurm.run_all_jobs())
    assert user.submit(user.project.sweep(), 1_000, *LOCALLY) == 0
    assert campaign_record.ending(user.root, "tiny") == "precise"


def test_a_campaign_that_release_0_1_stored_opens_and_goes_on(user):
    """Its budget had cut its second round short."""
    shutil.copytree(DATA / "campaign-1" / "root", user.root)
    before = user.seeds("q")
    assert len(before) == 8
    assert "Round 2: wider grid" in user.project.run("hpc.status")
    assert user.run("resume", "--local") == 0
    assert (user.slurm.billed, user.seeds("q").equals(before)) == (0, True)
    user.submit("q", 10_000, "--local")
    assert campaign_record.ending(user.root, "q") == "precise"
    assert set(before["fraction"]) < set(user.seeds("q").query("p == 7")["fraction"])

"""Narrowing a file, a submitted sweep or the paper, and joining the result to what was there."""

import pytest
from helpers import TINY, toml
from simulated_campaign import ON_CPUS, User

from hpc.sweeps import sweep, sweep_file
from hpc.sweeps.narrowing import narrowed
from observables import UserError
from observables.store import manifest

ON_SLURM = ("--partition", "a100", *ON_CPUS)
TWO_STARTS = {"starts": ["random", "generalised"], "start__steps": 5, "start__fraction": 0.7}
TWO_GRIDS = """
[[grids]]
primes = [7, 11]
[[grids]]
operations = ["mul"]
primes = [7]
seeds = 5
training.max_steps = 200
"""


@pytest.fixture
def user(project):
    with User.of(project) as made:
        yield made


def seeds_asked(user, name="tiny"):
    return [entry.seeds for entry in manifest.read(user.root, name).entries]


def with_grids(project, grids):
    (path := project.folder / "grids.toml").write_text(toml(TINY) + grids)
    return str(path)


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"seeds": 9},
        {"primes": [11]},
        {"sizes": [7, 12]},
        {"fractions": [0.4, 0.6], "seeds": 1},
    ],
)
def test_a_sweeps_name_and_its_file_are_narrowed_alike(project, flags):
    two_starts = str(project.sweep(primes=[7, 11], generalised_seeds=4, **TWO_STARTS))
    for path in (two_starts, with_grids(project, TWO_GRIDS)):
        by_name = narrowed(sweep.load(path), flags)
        assert set(by_name.entries) == set(sweep.load(path, flags).entries)


def test_flags_that_only_choose_add_nothing(project):
    whole = sweep.load(with_grids(project, TWO_GRIDS))
    flags = {"operations": ["mul", "sub"], "primes": [7, 11, 13], "fractions": [0.5, 0.6]}
    assert narrowed(whole, flags, only_chooses=True).entries == whole.entries[2:]


@pytest.mark.parametrize("typed", ["file", "name"])
def test_the_seeds_last_given_are_asked_for_and_trained(user, typed):
    path = user.project.sweep(primes=[7, 11])
    user.run("submit", path, "--seeds", 400, *ON_SLURM)
    user.run("submit", path if typed == "file" else "tiny", "--seeds", 4, *ON_SLURM)
    assert seeds_asked(user) == [4, 4]
    user.run("submit", "tiny", "--primes", 11, "--seeds", 2)
    user.run("submit", "tiny", "--primes", 7, 11)
    assert seeds_asked(user) == [4, 2]
    user.slurm.run_all_jobs()
    assert user.seeds()["p"].tolist() == [7] * 4 + [11] * 2


def test_fewer_seeds_for_the_paper_reach_all_its_sweeps(user):
    part = ("--operations", "add", "--primes", 113, 149, "--fractions", 0.4)
    user.run("submit", "paper", *part, *ON_SLURM)
    user.run("submit", "paper", *part, "--seeds", 5)
    members = manifest.select(user.root, ["paper"])
    assert [{entry.seeds for entry in member.entries} for member in members] == [{5}] * 3


def test_generalised_seeds_hold_for_a_name_even_after_fewer_were_asked(user):
    user.run("submit", user.project.sweep(seeds=1, generalised_seeds=2, **TWO_STARTS), *ON_SLURM)
    user.run("submit", "tiny", "--seeds", 50)
    assert seeds_asked(user) == [50, 2]


def test_narrowing_takes_no_other_grid_out_of_the_sweep(user):
    path = with_grids(user.project, TWO_GRIDS + "[[grids]]\nprimes = [13]\n[grids.variants.b]\n")
    user.run("submit", path, *ON_SLURM)
    whole = manifest.read(user.root, "tiny").entries
    for typed, *flags in ((path, "--primes", 11), ("tiny", "--operations", "add", "--primes", 7)):
        user.run("submit", typed, *flags, *ON_SLURM)
        assert manifest.read(user.root, "tiny").entries == whole


def test_grids_that_are_not_one_experiment_are_refused_with_the_setting(project):
    path = with_grids(project, "[[grids]]\n[[grids]]\nprimes = [11]\ntraining.eps = 0.1\n")
    with pytest.raises(UserError, match=r"p=11 f=0\.6 differs in training\.eps"):
        sweep.load(path)


@pytest.mark.parametrize(("grids", "fractions", "most_read"), [(20_000, 1, 0), (50, 1_000, 11)])
def test_too_many_grids_are_refused_before_they_are_built(
    project, monkeypatch, grids, fractions, most_read
):
    read = []
    parse = sweep_file.parse
    monkeypatch.setattr(sweep_file, "parse", lambda grid: read.append(grid) or parse(grid))
    monkeypatch.delattr(sweep, "_entries")
    listed = [0.3 + k / 1e4 for k in range(fractions)]
    (path := project.folder / "many.toml").write_text(
        toml(TINY | {"fractions": listed}) + "[[grids]]\n" * grids
    )
    with pytest.raises(UserError, match="limit of 10,000"):
        sweep.load(str(path))
    assert len(read) == most_read

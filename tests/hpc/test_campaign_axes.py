"""Campaigns whose size or control is not the paper's."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import simulated_campaign
from helpers import snapshot, synthetic_contents
from simulated_campaign import ON_CPUS, User

import fss
from fss.advice import next_step, rounds
from fss.advice import search as searching
from fss.advice.scope import Design, design_of
from fss.advice.situation import Situation
from fss.advice.training_scope import TrainingScope
from fss.data import grid_sources
from fss.data.columns import Columns
from fss.verdict.rules import Rules
from hpc.sweeps import campaign_record, sweep
from observables.experiment.architectures import OwnNetwork
from observables.experiment.axes import Axes
from observables.experiment.settings import Section
from observables.support.errors import UserError

LOCALLY = ("--local", *ON_CPUS)
ON_SLURM = ("--partition", "a100", *ON_CPUS)
BY_WIDTH = ("--size-column", "model.width", "--control-column", "weight_decay")
WIDTHS = {"scan__model__width": [8, 16], "weight_decays": [0.6]}
REAL_POLICY = rounds.next_round


@pytest.fixture
def user(project):
    with User.of(project) as made:
        yield made


def scope_of(project, size, control, **changes):
    entries = sweep.load(str(project.sweep(**changes))).entries
    return TrainingScope(entries, None, None, axes=Axes(size, control))


def search(scope, axes, generalises, rounds=12):
    """Search the smallest size for its threshold, and return what is then known."""
    design = searching.first_look(scope).design
    for _ in range(rounds):
        rows = [
            {"operation": "add", "p": 7, "fraction": 0.6, "seed": seed, "htc": 0}
            | dict(zip(axes, cell, strict=True))
            | {
                "settings": '{"data.probe": "fixed"}',
                "grok_step": 50 if generalises(cell[1]) else np.nan,
            }
            for cell, seeds in design.seeds.items()
            for seed in range(seeds)
        ]
        (grid,) = grid_sources.from_seed_table(pd.DataFrame(rows), "", Columns(*axes, value="htc"))
        situation = Situation(grid, scope, Rules())
        if proposal := searching.propose(situation, design.sizes):
            design = proposal.design
    return situation


def test_the_axes_are_kept_for_closing_jobs_status_a_larger_budget_and_the_report(user, capsys):
    user.submit(user.project.sweep(**WIDTHS), 22, *ON_SLURM, *BY_WIDTH)
    user.slurm.run_all_jobs()
    assert user.seeds()["model.width"].value_counts().to_dict() == {8: 4, 16: 4, 24: 4}
    user.submit("tiny", 60, "--dry-run")
    assert "size is model.width, and its control is weight_decay" in capsys.readouterr().out
    user.submit("tiny", 50)
    user.slurm.run_all_jobs()
    seeds = user.seeds()
    assert seeds.groupby("model.width")["steps"].max().to_dict() == {8: 100, 16: 100, 24: 200}
    assert (len(seeds), set(seeds["p"]), set(seeds["fraction"])) == (24, {7}, {0.6})
    user.run("status")
    status = capsys.readouterr().out
    assert "sizes to 24, 100 to 200 steps" in status
    assert "add p=7 f=0.6\n model.width \\ wd 0.6\n" in status
    tables = fss.load_tables("tiny", root=user.root)
    (grid,) = grid_sources.from_tables(tables, Columns())
    assert design_of(grid).steps == {8: 100, 16: 100, 24: 200}
    assert next_step.scope_of(grid).unit == "device-hours"
    assert len(grid_sources.from_tables(tables, Columns("p", "fraction"))) == 3


def test_a_trained_sweep_becomes_such_a_campaign_whose_axes_then_stay(user):
    user.run("submit", user.project.sweep(**WIDTHS, seeds=4), *LOCALLY)
    user.submit("tiny", 1, *BY_WIDTH)
    assert (user.slurm.billed, len(user.seeds())) == (8, 8)
    before = snapshot(user.root)
    with pytest.raises(UserError, match="another --name"):
        user.submit("tiny", 100, "--control-column", "f")
    with pytest.raises(UserError, match=r"list its first values under \[scan\]"):
        user.submit(user.project.sweep(), 100, *LOCALLY)
    assert snapshot(user.root) == before


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({}, "--size-column model.width", r"under \[scan\]"),
        ({}, "--control-column p", "both the size and the control"),
        ({"scan__training__max_steps": [50]}, "--control-column training.max_steps", "itself"),
        ({"scan__data__seed": [1, 2]}, "--control-column data.seed", "no threshold"),
        ({"weight_decays": [0, 1]}, "--size-column weight_decay", "must be above 0"),
        ({"weight_decays": [0]}, "--control-column weight_decay", "at least two"),
        (
            {"primes": [7, 11], "training__max_steps": {7: 50, 11: 100}},
            "--size-column weight_decay --control-column p",
            "training.max_steps is given for each p",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_stored(user, changes, flags, message):
    with pytest.raises(UserError, match=message):
        user.submit(user.project.sweep(**changes), 100, *LOCALLY, *flags.split())
    with pytest.raises(UserError, match="add --budget"):
        user.run("submit", user.project.sweep(**changes), *LOCALLY, *flags.split())
    assert not user.root.exists()


@pytest.mark.parametrize(
    ("control", "changes", "threshold", "direction"),
    [
        ("weight_decay", {"weight_decays": [0.01, 0.1, 1]}, 0.0004, 1),
        ("weight_decay", {"weight_decays": [0, 0.01, 0.1, 1]}, 0.03, 1),
        ("model.init_scale", {"scan__model__init_scale": [1, 2]}, 5, -1),
        ("model.init_scale", {"scan__model__init_scale": [1, 2]}, 0.4, -1),
        ("model.position_std", {"scan__model__position_std": [0, 0.05, 0.1]}, 0.27, -1),
    ],
)
def test_a_threshold_is_found_along_a_falling_or_a_logarithmic_control(
    project, control, changes, threshold, direction
):
    scope = scope_of(project, "p", control, **changes)
    found = search(scope, ("p", control), lambda x: direction * (x - threshold) > 0, rounds=8)
    assert found.measured.surface.axis.direction == direction
    assert found.measured.threshold.by_size[0].midpoint.value == pytest.approx(threshold, rel=0.15)


@pytest.mark.parametrize(
    ("axes", "changes", "neighbours"),
    [
        (("p", "model.width"), {"scan__model__width": [8, 32], "model__heads": 4}, (20, 24)),
        (("weight_decay", "p"), {"primes": [7, 31]}, (19, 23)),
    ],
)
def test_a_whole_control_stays_valid_and_its_search_ends_at_two_neighbours(
    project, axes, changes, neighbours
):
    scope = scope_of(project, *axes, **changes)
    found = search(scope, axes, lambda x: x > 21)
    (size,) = found.design.sizes
    assert set(neighbours) <= set(found.design.controls(size))
    assert searching.propose(found, [size]) is None
    made = {Axes(*axes).cell_of(entry.condition) for entry in scope.entries(found.design)}
    assert made == set(found.design.seeds)


def test_a_users_class_keeps_to_the_widths_at_which_it_was_measured(project):
    def measured(entry):
        width = entry.condition.model.width
        condition = dataclasses.replace(entry.condition, network=OwnNetwork(100 * width, width))
        return dataclasses.replace(entry, condition=condition)

    entries = sweep.load(str(project.sweep(scan__model__width=[8, 16, 64]))).entries
    as_size, as_control = (
        TrainingScope([*map(measured, entries)], None, None, axes=axes)
        for axes in (Axes("model.width", "fraction"), Axes("fraction", "model.width"))
    )
    assert as_size.size_after(64) is None
    assert as_size.entry((16, 0.3), 4, 100).condition.parameters == 1_600
    assert (as_control.limits(0.6), as_control.nearest(0.6, 30)) == ((8, 64), 16)
    assert as_control.entry((as_control.size_after(0.6), 8), 4, 100).condition.parameters == 800


@pytest.mark.parametrize(("shapes_trajectory", "steps"), [(False, 100 + 100), (True, 200 + 230)])
def test_longer_training_is_priced_from_the_start_if_max_steps_shapes_it(
    project, monkeypatch, shapes_trajectory, steps
):
    if shapes_trajectory:
        monkeypatch.setattr(Section, "shapes_trajectory", lambda *_: True)
    starts = {"starts": ["random", "generalised"], "start__fraction": 0.8, "start__steps": 30}
    scope = scope_of(project, "p", "fraction", **starts)
    before, after = (Design({(7, 0.6): 4}, {7: length}) for length in (100, 200))
    assert scope.price(before, after) == 4 * steps


@pytest.mark.parametrize(("cap", "seeds"), [(None, 8), (3, 3), (12, 12), (50, 20)])
def test_a_round_keeps_to_the_sweeps_generalised_seeds(project, cap, seeds):
    starts = {"starts": ["random", "generalised"], "start__fraction": 0.8, "start__steps": 30}
    given = {"generalised_seeds": cap} if cap else {}
    scope = scope_of(project, "p", "fraction", **starts, **given)
    design = Design({(7, 0.6): 20, (23, 0.45): 20}, {7: 100, 23: 100})
    entries = scope.entries(design)
    assert [entry.seeds for entry in entries] == [20, 20, seeds, seeds]
    assert scope.price(Design(), design) == 2 * (20 * 100 + seeds * 130)
    assert TrainingScope(entries, None, None).entries(design) == entries


@pytest.mark.system
def test_the_real_policy_finds_each_widths_threshold_along_a_falling_control(user, monkeypatch):
    def threshold(width):
        return 3 * (width / 8) ** 0.5

    def contents(entry):
        """The made-up seeds grok above a fraction of about 0.3, which stands in for the scale."""
        c = entry.condition
        excess = np.log(threshold(c.model.width) / c.model.init_scale)
        stand_in = dataclasses.replace(c, fraction=float(np.clip(0.3 + excess, 0.05, 0.8)))
        made = synthetic_contents(dataclasses.replace(entry, condition=stand_in))
        made.trajectories = dataclasses.replace(made.trajectories, condition=c)
        return made

    monkeypatch.setattr(simulated_campaign, "synthetic_contents", contents)
    monkeypatch.setattr(rounds, "next_round", REAL_POLICY)
    path = user.project.sweep(
        scan__model__width=[8, 16, 32],
        scan__model__init_scale=[0.5, 1, 2],
        training__log_every=5,
        observables__grok_logs=1,
    )
    flags = ("--size-column", "model.width", "--control-column", "model.init_scale")
    assert user.submit(path, 1_000, *LOCALLY, *flags) == 0
    assert campaign_record.ending(user.root, "tiny") in ("precise", "budget")
    seeds = user.seeds()
    assert {8, 16, 32} < set(seeds["model.width"])
    for width, of_width in seeds.groupby("model.width"):
        generalising = of_width["model.init_scale"][of_width["grok_step"].notna()]
        assert generalising.max() == pytest.approx(threshold(width), rel=0.2)
    said = " ".join(user.project.run("fss.report", "--rule", "resamples=50").split())
    assert f"--budget HOURS {' '.join(flags)}" in said
    (grid,) = json.loads((user.root / "report" / "verdict.json").read_text())["grids"]
    assert set(seeds["model.width"]) <= {cell["size"] for cell in grid["next"]["cells"]}

"""The next step and a campaign's policy, on synthetic samples of known curves."""

import dataclasses
import json
import math

import numpy as np
import pandas as pd
import pytest

import fss
from fss.advice import next_step, rounds, search
from fss.advice.scope import Design
from fss.advice.situation import DesignBuilder, Situation
from fss.advice.training_scope import TrainingScope, TrainingSpeed
from fss.calibrate import calibrations
from fss.calibrate.systems import learners, yes_or_no
from fss.data import grid_sources
from fss.data.columns import Columns
from fss.report import advice_words
from fss.verdict.analysis import analyse
from hpc.sweeps import sweep

QUICK = fss.Rules(resamples=60)
LEARNER = learners.SYSTEMS[0]
(STEP,) = (system for system in yes_or_no.SYSTEMS if system.name == "Step that keeps narrowing")


def test_the_advice_is_a_campaigns_next_round_and_gives_the_interval_that_it_expects():
    scope = STEP.scope(20)
    grid = STEP.grid(scope.asked, 0)
    advice = next_step.advise(analyse(grid, QUICK, None), QUICK)
    proposal = rounds.next_round(Situation(grid, scope, QUICK), "threshold", math.inf)
    assert {(x["size"], x["control"]): x["samples"] for x in advice.cells} == proposal.design.seeds
    assert advice.reused_samples == len(grid.rows)
    assert advice.cost == pytest.approx(advice.cost_so_far, rel=0.1)
    after = Situation(STEP.grid(proposal.design, 0), scope, QUICK)
    assert after.margin == pytest.approx(advice.expected_margin, rel=0.3)
    assert after.margin < advice.margin / math.sqrt(2)


@pytest.mark.parametrize("budget", [40, 700])
def test_a_campaign_never_passes_its_budget(budget):
    situation, _ = calibrations.run_campaign(STEP, 20, 0, QUICK, budget)
    assert 0.5 * budget < situation.design.total <= budget


def test_a_campaign_ends_at_its_precision_with_seeds_on_the_flanks():
    situation, _ = calibrations.run_campaign(STEP, 20, 0, QUICK, 10**6, precision=0.2)
    assert 0.12 < situation.margin <= 0.2
    assert rounds.next_round(situation, "threshold", math.inf, 0.2) == "precise"
    (size, control), _ = max(situation.design.seeds.items(), key=lambda cell: cell[1])
    assert 0.3 < abs(np.interp(control, *STEP.rise(size, 1, False)) - 0.5) < 0.49


@pytest.mark.system
def test_a_size_that_generalises_nowhere_gets_a_doubling_of_all_sizes():
    def progress(size, fraction, steps, is_ordered, luck):
        return (steps > 8_000 or size < 20) * LEARNER.progress(
            size, fraction, steps, is_ordered, luck
        )

    slow = dataclasses.replace(LEARNER, progress=progress)
    scope = slow.scope(0)
    situation, _ = calibrations.run_campaign(slow, 0, 0, QUICK, scope.price(Design(), scope.asked))
    assert set(situation.design.steps.values()) == {16_000}
    assert situation.measured.threshold.sizes == (13, 37)


def test_a_jump_between_two_fractions_gets_a_finer_grid_as_a_sweep_file(tmp_path):
    axes = {"p": [11, 17, 23, 31], "fraction": [0.2, 0.3, 0.4, 0.5, 0.6, 0.7], "seed": range(10)}
    frame = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
    settings = json.dumps({"data.probe": "fixed"})
    accuracy = 1.0 * (frame["fraction"] > 0.45)
    frame = frame.assign(operation="sub", settings=settings, htc=0, test_accuracy=accuracy)
    (grid,) = grid_sources.from_seed_table(frame, "mine", Columns())
    advice = next_step.advise(analyse(grid, QUICK, None), QUICK)
    assert "finer grid" in advice.changes
    path = tmp_path / "next.toml"
    path.write_text(advice_words.sweep_file(advice, grid))
    entries = sweep.load(str(path)).entries
    assert {(e.condition.p, e.condition.fraction): e.seeds for e in entries} == {
        (x["size"], x["control"]): x["samples"] for x in advice.cells
    }
    assert entries[0].condition.changed_settings == json.loads(settings)
    assert any(0.4 < entry.condition.fraction < 0.5 for entry in entries)


@pytest.mark.parametrize(("fractions", "limit"), [((0.05, 0.1), 0.2), ((0.8, 0.9), 0.4)])
def test_the_search_for_a_rise_beyond_the_grid_goes_one_stride(fractions, limit):
    design = Design({(37.0, fraction): 8 for fraction in fractions}, {37.0: 8_000})
    situation = Situation(LEARNER.grid(design, 0), LEARNER.scope(0), QUICK)
    new = set(search.propose(situation, [37.0]).design.controls(37.0)) - set(fractions)
    assert max(new, key=lambda x: abs(x - fractions[0])) == pytest.approx(limit, rel=0.05)


@pytest.mark.parametrize(("on_a_card", "first", "then"), [(False, 4, 5), (True, 16, 32)])
def test_on_a_card_a_cell_gains_enough_seeds_to_fill_it(on_a_card, first, then):
    rates = TrainingSpeed({17.0: 1e-15}, start_up=0, on_a_card=on_a_card)
    scope = TrainingScope(sweep.load("small").entries, None, rates)
    design = search.first_look(scope).design
    assert set(design.seeds.values()) == {first}
    builder = DesignBuilder(design, scope)
    cell = next(iter(design.seeds))
    builder.raise_to(*cell, first)
    assert builder.proposal() is None
    builder.raise_to(*cell, first + 1)
    assert builder.design.seeds[cell] == then

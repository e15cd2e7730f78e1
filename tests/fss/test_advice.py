"""The next step and a campaign's policy, on synthetic samples of known curves."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fss
from fss.advice import next_step, proposals, rounds
from fss.advice.scope import Design
from fss.advice.situation import Situation
from fss.advice.training_scope import TrainingScope, TrainingSpeed
from fss.calibrate import campaigns, thresholds
from fss.calibrate.system import YesOrNoSystem
from fss.data import grid_sources
from fss.data.columns import Columns
from fss.report import advice_words
from fss.verdict.analysis import analyse
from hpc.config import sweep

QUICK = fss.Rules(resamples=60)
SIZES, CONTROLS = (20, 40, 80, 160), np.linspace(0.1, 0.9, 9)


def step_system(sharpening):
    def sampler(random, size, control, count):
        scale = 0.06 * (size / 20) ** -sharpening
        return random.random(count) < special.expit((control - 0.4 - 1 / size) / scale)

    return YesOrNoSystem("A step", sampler, SIZES, CONTROLS, sharpening > 0, "fixed")


def drawn(system, cells, random):
    """`cells` gives the seeds to draw at each size and control."""
    return pd.concat(
        [
            pd.DataFrame(
                {"seed": seeds, "value": 1 * system.sampler(random, n, x, len(seeds))}
            ).assign(size=n, control=x)
            for (n, x), seeds in cells.items()
        ],
        ignore_index=True,
    )


def analysed(frame):
    return analyse(grid_sources.from_samples(frame, "", Columns()), QUICK, None)


def first_look(system, seeds, random):
    return drawn(system, {(n, x): range(seeds) for n in SIZES for x in CONTROLS}, random)


@pytest.mark.slow
def test_a_step_keeps_every_sample_and_decides_about_as_often_as_it_says():
    system, random = step_system(0.5), np.random.default_rng(1)
    frame = first_look(system, 12, random)
    advice = next_step.advise(analysed(frame), QUICK)
    assert (advice.aim, advice.action, advice.reused_samples) == ("threshold", "step", len(frame))
    had = frame.groupby(["size", "control"]).size().to_dict()
    after = {(x["size"], x["control"]): x["samples"] for x in advice.cells}
    assert all(after[cell] >= count for cell, count in had.items())
    assert advice.cost == advice.new_samples == sum(after.values()) - len(frame)
    new = {cell: range(had.get(cell, 0), count) for cell, count in after.items()}
    verdicts = [
        analysed(
            pd.concat([frame, drawn(system, new, random)], ignore_index=True)
        ).verdict.threshold
        for _ in range(10)
    ]
    decided = np.mean(["inconclusive" not in (x.sharp, x.location) for x in verdicts])
    assert decided == pytest.approx(advice.chance, abs=0.35)


@pytest.mark.slow
def test_nothing_is_advised_once_decided_or_if_nothing_affordable_would_decide():
    random = np.random.default_rng(0)
    assert next_step.advise(analysed(first_look(step_system(0.5), 2000, random)), QUICK) is None
    # Right at the rule, no number of samples can tell.
    borderline = step_system(0.1)
    advice = next_step.advise(analysed(first_look(borderline, 10, random)), QUICK)
    assert advice.action == "nothing affordable"


def test_a_jump_between_two_fractions_gets_a_finer_grid_as_a_sweep_file(tmp_path):
    axes = {"p": [11, 17, 23, 31], "fraction": [0.2, 0.3, 0.4, 0.5, 0.6, 0.7], "seed": range(10)}
    frame = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
    noise = np.random.default_rng(0).normal(size=len(frame)) / 100
    frame = frame.assign(operation="add", settings="{}", htc=3 + (frame.fraction > 0.45) + noise)
    (grid,) = grid_sources.from_seed_table(frame, "mine", Columns(value="htc"))
    advice = next_step.advise(analyse(grid, QUICK, None), QUICK)
    assert "finer grid" in advice.changes
    # At its limits the advice may be to stop, but it still names the best step.
    text = advice_words.sweep_file(dataclasses.replace(advice, action="step"), grid)
    (path := tmp_path / "next.toml").write_text(text)
    entries = sweep.load(str(path)).entries
    assert {(e.condition.p, e.condition.fraction): e.seeds for e in entries} == {
        (x["size"], x["control"]): x["samples"] for x in advice.cells
    }
    inside = sorted({e.condition.fraction for e in entries if 0.2 <= e.condition.fraction <= 0.7})
    assert inside == [0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7]


@pytest.mark.parametrize(
    ("first", "threshold"),
    [((0.5, 0.7), 0.41), ((0.5, 0.7), 0.06), ((0.1, 0.2), 0.27), ((0.1, 0.2), 0.83)],
)
def test_the_search_for_a_threshold_beyond_the_grid_does_not_leap_far_past_it(first, threshold):
    cells = {(37, fraction): 4 for fraction in first}
    for _ in range(6):
        rows = [(p, f, seed) for (p, f), count in cells.items() for seed in range(count)]
        frame = pd.DataFrame(rows, columns=["p", "fraction", "seed"])
        steps = np.where(frame.fraction > threshold, 1000, np.nan)
        frame = frame.assign(operation="add", settings="{}", htc=0, grok_step=steps)
        (grid,) = grid_sources.from_seed_table(frame, "mine", Columns(value="htc"))
        found = Situation(grid, next_step.scope_of(grid), QUICK)
        cells = proposals.locate(found, [37]).design.seeds
    assert found.posteriors[37].midpoint == pytest.approx(threshold, rel=0.1)
    assert frame.fraction.between(min(*first, threshold / 2.5), max(*first, threshold * 2.5)).all()


@pytest.mark.parametrize("yeses", [(3, 4, 4), (0, 0, 1), (4, 4, 4)])
def test_a_size_whose_threshold_is_not_bracketed_does_not_move_the_guess_for_a_new_one(yeses):
    rows = [
        (size, control, seed, int(seed < count))
        for size, counts in {13: (0, 2, 4), 17: yeses}.items()
        for control, count in zip((0.5, 0.6, 0.7), counts, strict=True)
        for seed in range(4)
    ]
    frame = pd.DataFrame(rows, columns=["size", "control", "seed", "value"])
    grid = grid_sources.from_samples(frame, "", Columns())
    found = Situation(grid, next_step.scope_of(grid), QUICK)
    assert found.expected_midpoint(37) == pytest.approx(0.6, rel=0.03)


@pytest.mark.parametrize("budget", [100, 400, 1500])
def test_a_campaign_never_passes_its_budget_and_samples_where_the_outcome_is_in_doubt(budget):
    asked = Design({(float(n), float(x)): 50 for n in SIZES for x in CONTROLS})

    def choose(found):
        return rounds.next_round(found, "threshold", budget - found.design.total)

    found, _ = campaigns.run(step_system(0.5), asked, np.random.default_rng(0), QUICK, choose)
    assert found.design.total <= budget
    if budget > 1000:
        rows = found.grid.rows
        doubt = (rows["control"] - 0.4 - 1 / rows["size"]).abs()
        assert (doubt < 3 * 0.06 * (rows["size"] / 20) ** -0.5).mean() > 0.7


@pytest.mark.parametrize("name", ["Collecting every coupon", "A shared birthday"])
@pytest.mark.slow
def test_quick_calibration_of_whole_campaigns(name):
    (system,) = (each for each in thresholds.SYSTEMS if each.name == name)
    for number in range(3):
        found = campaigns.replicate(system, 50, 0, QUICK, number)
        assert (found.answer == "supported", found.location) == (system.is_sharp, "moving")


@pytest.mark.parametrize(("on_a_card", "first", "then"), [(False, 4, 5), (True, 16, 32)])
def test_on_a_card_a_cell_gains_enough_seeds_to_fill_it(on_a_card, first, then):
    rates = TrainingSpeed({17.0: 1e-15}, start_up=0, on_a_card=on_a_card)
    scope = TrainingScope(sweep.load("small").entries, None, rates)
    design = proposals.start(scope).design
    assert set(design.seeds.values()) == {first}
    draft, cell = proposals.DesignBuilder(design, scope), next(iter(design.seeds))
    draft.raise_to(*cell, first)
    assert draft.design == design
    draft.raise_to(*cell, first + 1)
    assert draft.design.seeds[cell] == then

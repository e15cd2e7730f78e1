"""The next step and a campaign's policy, on synthetic samples of known curves."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fss
from fss.advice import forecast, next_step, proposals, rounds
from fss.advice.scope import Design, SampleScope, design_of
from fss.advice.situation import FIRM_LEVEL, Situation
from fss.advice.training_scope import TrainingScope, TrainingSpeed
from fss.calibrate import campaigns, forecasts, learners, systems, thresholds
from fss.calibrate.simulation import Simulation
from fss.calibrate.system import YesOrNoSystem
from fss.data import grid_sources
from fss.data.columns import Columns
from fss.report import advice_words
from fss.verdict.analysis import CAMPAIGN_LOOKS, analyse
from hpc.config import sweep

QUICK = fss.Rules(resamples=60)
SIZES, CONTROLS = (20, 40, 80, 160), np.linspace(0.1, 0.9, 9)
LEARNER, *_, SMOOTH = learners.LEARNERS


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


def test_the_advice_is_a_campaigns_next_round_and_keeps_every_sample(monkeypatch):
    monkeypatch.setattr(forecast, "of", lambda *_: 0.9)
    frame = first_look(step_system(0.2), 20, np.random.default_rng(1))
    analysis = analysed(frame)
    advice = next_step.advise(analysis, QUICK)
    assert (advice.aim, advice.action, advice.reused_samples) == ("threshold", "step", len(frame))
    found = Situation(analysis.grid, next_step.scope_of(analysis.grid), QUICK)
    after = {(x["size"], x["control"]): x["samples"] for x in advice.cells}
    assert after == rounds.next_round(found, "threshold", np.inf).design.seeds
    assert all(after[cell] >= count for cell, count in found.design.seeds.items())
    assert advice.cost == advice.new_samples == sum(after.values()) - len(frame)


@pytest.mark.slow
def test_steps_decide_about_as_often_as_they_say_over_a_range_of_truths():
    """A chance is an average over the truths that the data allow, so it holds for no single one."""
    magnets = [each for each in systems.SYSTEMS if "uneven grid" in each.name]
    truths = [*map(step_system, np.linspace(0, 0.7, 8)), *learners.LEARNERS[:4], *magnets]
    steps = [forecasts.replicate(each, 12, 0, QUICK, number) for number, each in enumerate(truths)]
    quoted, decided = np.mean([each for each in steps if each], axis=0)
    assert decided == pytest.approx(quoted, abs=0.3)


@pytest.mark.parametrize(("target", "least", "most"), [("sharp", 0, 0.25), ("location", 0.9, 1)])
def test_seeds_go_to_the_flanks_for_a_width_and_double_what_is_known(target, least, most):
    grid = analysed(first_look(step_system(0), 200, np.random.default_rng(0))).grid
    found = Situation(grid, next_step.scope_of(grid), QUICK)
    after = proposals.measure(found, target, 2).design.seeds
    size, control = np.transpose(list(after))
    new = np.array([n - found.design.seeds.get(cell, 0) for cell, n in after.items()])
    logit = (control - 0.4 - 1 / size) / 0.06
    assert least <= np.average(abs(logit) < 1.6, weights=new) <= most
    worth = special.expit(logit) * special.expit(-logit) * (logit**2 if target == "sharp" else 1)
    assert worth @ list(after.values()) / (worth @ (list(after.values()) - new)) == pytest.approx(
        2, rel=0.15
    )


def test_eleven_doubling_looks_at_the_firm_level_and_a_last_one_keep_to_alpha():
    information = np.r_[2.0 ** np.arange(11), 1.9 * 2**10]
    steps = np.random.default_rng(0).normal(size=(200_000, 12))
    z = (steps * np.diff(information, prepend=0) ** 0.5).cumsum(axis=1) / information**0.5
    levels = 0.05 / CAMPAIGN_LOOKS * np.r_[[FIRM_LEVEL] * 11, 1]
    assert (z > -special.ndtri(levels)).any(axis=1).mean() < 0.05


def trained(learner, steps, fractions, seeds=8):
    """Return a bare seed table's grid. `fractions` are multiples of each size's midpoint."""
    cells = {(p, round(x * learners.midpoint(p), 3)): seeds for p in steps for x in fractions}
    table = learner.grid(Design(cells, steps), 0, False).training.seeds
    settings = [json.dumps({"training.max_steps": steps[p]}) for p in table["p"]]
    table = table.assign(operation="add", htc=table["test_accuracy"], settings=settings)
    (grid,) = grid_sources.from_seed_table(table, "mine", Columns())
    return grid


def test_only_the_sizes_that_move_train_longer_and_the_sweep_file_says_so(tmp_path):
    steps = {17: 400_000, 23: 400_000, 29: 4_000}
    grid = trained(LEARNER, steps, np.linspace(0.7, 1.6, 10))
    assert grid.training.generalised(0.5).equals(
        (grid.training.seeds["grok_step"] <= grid.rows["size"].map(steps) / 2).astype(float)
    )
    advice = next_step.advise(analyse(grid, QUICK, None), QUICK)
    assert (advice.aim, advice.changes, advice.chance) == ("time", ("longer training",), None)
    said = advice_words.sentences(advice, grid, None)[0]
    assert "training for 8,000 steps at p = 29." in said
    # The table came without its conditions' files.
    assert advice.reused_samples == 0
    assert "reuses" not in said
    (path := tmp_path / "next.toml").write_text(advice_words.sweep_file(advice, grid))
    conditions = [entry.condition for entry in sweep.load(str(path)).entries]
    assert {c.p: c.training.max_steps for c in conditions} == steps | {29: 8_000}
    old = next_step.scope_of(grid).entries(design_of(grid))
    assert {entry.condition for entry in old if entry.condition.p != 29} < set(conditions)


@pytest.mark.parametrize(
    ("learner", "fractions"),
    [(LEARNER, (1, 1.3, 1.6, 1.9)), (LEARNER, (1.5, 1.7)), (SMOOTH, (0.8, 1, 1.1))],
    ids=["inside", "below the grid", "above the grid"],
)
def test_one_size_that_still_moves_trains_longer_wherever_its_threshold_is(learner, fractions):
    grid = trained(learner, {17: 1_500}, fractions)
    advice = next_step.advise(analyse(grid, QUICK, None), QUICK)
    assert (advice.action, advice.changes, advice.max_steps) == ("step", ("longer training",), 3000)


def test_one_size_that_has_settled_is_not_told_that_nothing_is_affordable():
    grid = trained(LEARNER, {17: 400_000}, (0.7, 1, 1.3), seeds=4)
    advice = next_step.advise(analyse(grid, QUICK, None), QUICK)
    assert (advice.action, advice.chance) == ("step", None)
    assert "larger sizes" in advice.changes


def test_a_rise_of_accuracy_far_below_the_threshold_is_followed_down_to_its_plateau():
    steps = dict.fromkeys((17.0, 23.0, 29.0), 10**6)
    cells = {(p, round(x * learners.midpoint(p), 3)): 8 for p in steps for x in (0.98, 1, 1.02)}
    simulation = Simulation(SMOOTH, learners.LearnerScope(), np.random.default_rng(0), QUICK)
    design = Design(cells, steps)
    for _ in range(8):
        design = proposals.bracket_rises(found := simulation.after(design)).design
    assert design == found.design
    assert design.total < 3 * 24 + 3 * 60
    rows = found.grid.rows
    rise = (rows["value"] - rows["control"]) / (1 - rows["control"])
    for _, own in rise.groupby(found.grid.cells).mean().groupby("size"):
        assert own.min() < 0.06
        assert own.between(0.1, 0.9).sum() >= 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Learner that jumps, very sharp", "Smooth learner, sharp"])
def test_a_campaign_trains_a_learner_until_it_settles_and_ends_as_decided(name):
    (learner,) = (each for each in learners.LEARNERS if each.name == name)
    found = campaigns.replicate(learner, 0, 0, QUICK, 0)
    assert (found.ending, found.answer, found.location) == ("decided", "supported", "moving")
    assert (found.time, found.is_settled) == ("converged", True)


@pytest.mark.slow
def test_nothing_is_advised_once_decided():
    frame = first_look(step_system(0.5), 2000, np.random.default_rng(0))
    assert next_step.advise(analysed(frame), QUICK) is None


@pytest.mark.parametrize(("limit", "action"), [(2, "nothing affordable"), (100, "step")])
def test_a_poor_step_is_turned_down_only_if_it_was_tried_at_the_limit(monkeypatch, limit, action):
    tried = []
    monkeypatch.setattr(forecast, "of", lambda _, step: tried.append(step.design.total) or 0.2)
    monkeypatch.setattr(next_step, "AFFORDABLE", limit)
    frame = first_look(step_system(0.1), 30, np.random.default_rng(0))
    advice = next_step.advise(analysed(frame), QUICK)
    assert (advice.action, advice.chance) == (action, 0.2)
    assert len(frame) < max(tried) - len(frame) <= limit * len(frame)


def test_a_jump_between_two_fractions_gets_a_finer_grid_as_a_sweep_file(tmp_path):
    axes = {"p": [11, 17, 23, 31], "fraction": [0.2, 0.3, 0.4, 0.5, 0.6, 0.7], "seed": range(10)}
    frame = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
    noise = np.random.default_rng(0).normal(size=len(frame)) / 100
    frame = frame.assign(
        operation="add", settings='{"data.probe": "fixed"}', htc=3 + (frame.fraction > 0.45) + noise
    )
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

    simulation = Simulation(step_system(0.5), SampleScope(asked), np.random.default_rng(0), QUICK)
    found, *_ = campaigns.run(simulation, choose)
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

"""What only trained networks can show: validity and training time. The seeds are synthetic."""

import json

import numpy as np
import pandas as pd
import pytest

import fss
from fss.data import ensembles, grid_sources, table_grids
from fss.data.columns import Columns, Reading
from fss.report import narrative
from fss.verdict import dependence
from fss.verdict.analysis import analyse
from fss.verdict.study import prepare_study

QUICK = fss.Rules(resamples=60)
STEPS = 4000
PER_SEED = json.dumps({"training.max_steps": STEPS, "data.split": "per-seed"})


@pytest.fixture(scope="module")
def seeds():
    """A transition in HTC at f = 0.4, where the seeds generalise, all early in training."""
    axes = [[53, 79, 113, 149, 211], np.linspace(0.2, 0.6, 21), range(200)]
    frame = pd.MultiIndex.from_product(axes, names=["p", "fraction", "seed"]).to_frame(index=False)
    x = (frame.fraction - 0.4) * frame.p / 10
    noise = np.random.default_rng(0).normal(size=len(frame))
    htc = 3 + np.tanh(x) + noise * (0.01 + frame.p**0.5 / 60 * np.exp(-x * x))
    groks = htc > 3
    return frame.assign(
        operation="add",
        htc=htc,
        htc_half=htc,
        grok_step=np.where(groks, 1000, np.nan),
        phase=np.where(groks, "grokking", "memorisation_only"),
        settings=PER_SEED,
    )


def account_of(frame, value="htc"):
    (grid,) = grid_sources.from_seed_table(frame, "mine", Columns(value=value))
    return narrative.account(analyse(grid, QUICK, None), None, None)


def test_a_sound_experiment_has_no_flag_and_a_shared_split_has_one(seeds):
    verdict = fss.run_chain(seeds, rules=QUICK)
    assert (verdict.audit.transition, verdict.audit.flags) == ("supported", {})
    assert verdict.threshold.width_exponent.high < 0
    assert verdict.threshold.midpoint_exponent.value == pytest.approx(0, abs=0.01)
    assert verdict.dependence.p_value < 0.05
    assert list(fss.run_chain(seeds.assign(settings="{}"), rules=QUICK).audit.flags) == [
        "shared_split"
    ]


def test_the_threshold_leads_and_the_audit_comes_last(seeds):
    account = account_of(seeds[seeds.p < 149])
    assert account.answer[1].startswith("Half the seeds generalise at")
    assert account.answer[-1].startswith("The data cannot tell")


def test_networks_that_never_fit_are_the_headline_and_no_evidence(seeds):
    """Only their variance grows with size."""
    noise = np.random.default_rng(1).normal(size=len(seeds))
    failed = (seeds.p >= 113) & (seeds.fraction > 0.45) & (seeds.seed > 5)
    calm = 3 + (seeds.grok_step > 0) + noise / 10
    frame = seeds.drop(columns="htc_half").assign(
        htc=calm.mask(failed, noise * seeds.p / 20),
        phase=seeds.phase.mask(failed, "no_memorisation"),
        grok_step=seeds.grok_step.mask(failed),
    )
    verdict = fss.run_chain(frame, rules=QUICK)
    blind = fss.run_chain(frame.assign(phase=""), rules=QUICK)
    assert blind.audit.link("Susceptibility grows").holds
    assert not verdict.audit.link("Susceptibility grows").holds
    assert verdict.paper == blind.paper
    assert next(iter(verdict.audit.flags)) == "not_fitted"
    assert verdict.threshold.width_exponent.high < 0
    account = account_of(frame)
    assert account.answer[0].startswith(
        "Half or more of the networks never fitted their training set in 24 of 105"
    )
    assert account.lists["Next"][0].startswith("Make the networks fit")


def with_a_probe(seeds):
    """Four seeds at three fractions of one more size. At the first, they never fit."""
    fractions = seeds.fraction.unique()[[0, 10, 20]]
    probe = seeds[(seeds.p == 211) & (seeds.seed < 4) & seeds.fraction.isin(fractions)]
    phase = probe.phase.mask(probe.fraction == fractions[0], "no_memorisation")
    return pd.concat([seeds, probe.assign(p=307, phase=phase)])


def test_a_size_that_is_left_out_takes_no_power_from_the_others(seeds):
    alone = fss.run_chain(seeds, rules=QUICK)
    probed = fss.run_chain(with_a_probe(seeds), rules=QUICK)
    assert "not_fitted" in probed.audit.flags
    assert probed.audit.links == alone.audit.links
    assert probed.audit.transition == "supported"


def test_one_condition_in_a_hundred_that_never_fits_is_a_warning_and_no_headline(seeds):
    account = account_of(with_a_probe(seeds))
    assert "never fitted" not in str(account.answer)
    assert any("never fitted" in warning for warning in account.lists["Beware"])


def test_a_condition_in_which_just_half_fit_is_left_out_and_said_to_be(seeds):
    failed = (seeds.p == 211) & (seeds.fraction == 0.2) & (seeds.seed < 100)
    frame = seeds.assign(phase=seeds.phase.mask(failed, "no_memorisation"))
    said = fss.run_chain(frame, rules=QUICK).audit.flags["not_fitted"]
    assert said.startswith("half or more of the networks never fitted their training set in 1 of")


def test_the_account_says_that_the_threshold_was_moving(seeds):
    late = seeds.grok_step.mask(seeds.grok_step.notna() & (seeds.fraction < 0.49), 3000)
    phase = seeds.phase.mask((seeds.p > 100) & (seeds.fraction < 0.25), "no_memorisation")
    account = account_of(seeds.assign(grok_step=late, phase=phase))
    assert "The midpoint was still moving" in str(account.lists["Why"])


def test_a_shift_whose_interval_holds_zero_is_not_called_a_standstill(seeds):
    said = str(account_of(seeds).lists["Why"])
    assert "The data cannot tell whether the midpoint was still moving" in said


@pytest.mark.parametrize("boundary", [0.27, 2], ids=["elsewhere", "nowhere"])
def test_a_value_that_changes_where_no_seed_groks_is_no_verdict(seeds, boundary):
    frame = seeds.assign(grok_step=np.where(seeds.fraction > boundary, 1000, np.nan))
    audit = fss.run_chain(frame, rules=QUICK).audit
    assert (audit.transition, list(audit.flags)) == ("inconclusive", ["value_misses_grokking"])
    assert audit.remedies == (("another observable",) if boundary < 1 else ("wider grid",))


@pytest.mark.parametrize("late", ["htc", "threshold"])
def test_the_test_of_training_time_is_the_same_under_any_name(seeds, late):
    if late == "htc":
        frame = seeds.assign(htc_half=seeds.groupby(["p", "seed"]).htc.shift(3).fillna(2))
    else:
        frame = seeds.assign(grok_step=seeds.grok_step * np.where(seeds.fraction < 0.45, 3, 1))
    ours = fss.run_chain(frame.assign(mine=frame.htc), value="htc", rules=QUICK)
    renamed = fss.run_chain(frame.assign(mine=frame.htc), value="mine", rules=QUICK)
    assert ours == renamed
    assert [link.name for link in ours.audit.links[:-1] if not link.holds] == [
        "Settled in training"
    ]
    assert (ours.audit.transition, ours.audit.remedies) == ("inconclusive", ("longer training",))
    assert (ours.threshold.time_shift.low > 0) == (late == "threshold")
    if late == "threshold":
        assert ours.threshold.time_shift.value == pytest.approx(0.05 / 0.4, abs=0.025)


def test_a_seed_that_never_groks_is_censored_not_diverged(seeds):
    verdict = fss.run_chain(seeds, value="grok_step", rules=QUICK)
    assert verdict.audit.flags.keys() & {"censored_seeds", "diverged_seeds"} == {"censored_seeds"}
    assert (verdict.curves["samples"] == 200).all()
    assert verdict.curves["mean"].agg(["min", "max"]).tolist() == [1000, STEPS]
    assert ensembles.censored_quantile(pd.Series([100, 300, 200, None, None])) == 300
    assert ensembles.censored_quantile(pd.Series([100, None, None])) == np.inf


def test_the_account_defines_its_terms_and_names_the_failed_tests(seeds):
    account = account_of(seeds.assign(htc_half=2 * seeds.fraction))
    assert "head–tail contrast (HTC" in " ".join(account.answer)
    text = json.dumps(account.lists, ensure_ascii=False)
    assert "commutative" in text
    assert "--dimension" not in str(account_of(seeds.assign(htc=seeds.htc / seeds.p**2)).lists)
    moved = account_of(seeds.assign(htc_half=seeds.groupby(["p", "seed"]).htc.shift(3).fillna(2)))
    (difference,) = [line for line in moved.lists["Why"] if "The audit says" in line]
    assert "because “Settled in training” fails" in difference.partition("The audit says")[2]


def test_a_verdict_hands_over_its_curves_and_figures(seeds):
    verdict = fss.run_chain(seeds, rules=QUICK)
    curves = verdict.curves.set_index(["size", "control"])
    cells = seeds.groupby(["p", "fraction"])
    np.testing.assert_allclose(curves["mean"], cells.htc.mean())
    np.testing.assert_allclose(curves["susceptibility"], 200 * cells.htc.var())
    np.testing.assert_allclose(curves["share"], cells.grok_step.count() / 200, atol=1e-12)
    assert {"threshold", "time", "binder"} <= verdict.figures.keys()
    assert all(x.get_label() and not x.get_suptitle() for x in verdict.figures.values())


def test_the_verdict_on_collapses_alone_goes_without_them(seeds):
    random = np.random.default_rng(0)
    steady = random.normal(size=len(seeds))
    collapsed = random.random(len(seeds)) < 0.05
    frame = seeds.assign(
        htc=steady + 10 * collapsed, htc_steady=steady, collapsed_share=1.0 * collapsed
    )
    verdict = fss.run_chain(frame, rules=QUICK)
    assert verdict.without_collapses.collapsed_share == collapsed.mean()
    assert verdict.without_collapses.variance_share == pytest.approx(
        1 / (1 + 100 * 0.05 * 0.95), rel=0.1
    )
    ours = frame.assign(settings='{"data.probe": "fixed"}')
    assert fss.run_chain(ours, rules=QUICK).without_collapses is None


def test_the_permutation_test_keeps_its_level_and_sees_a_peak():
    index = pd.MultiIndex.from_product(
        [[1, 2], range(5), range(10)], names=["size", "control", "seed"]
    )
    frame = index.to_frame(index=False)

    def p_value(values):
        (grid,) = table_grids.from_frame(frame.assign(value=values), Columns(), Reading())
        return dependence.measure(prepare_study(grid.samples(), QUICK, independent=True)).p_value

    noises = np.random.default_rng(0).standard_cauchy((100, len(frame)))
    assert np.mean([p_value(noise) < 0.1 for noise in noises]) == pytest.approx(0.1, abs=0.07)
    assert p_value(noises[0] + 5 * (frame["control"] == 2)) < 0.05

"""Both rule sets on synthetic studies: each link can fail; the audit sees through look-alikes."""

import dataclasses
import json
import re
from functools import partial

import effort
import numpy as np
import pandas as pd
import pytest
from helpers import frame_of
from hypothesis import given, settings
from hypothesis import strategies as st

import fss
from fss.calibrate import calibrations, runner
from fss.calibrate.systems.spins import curie_weiss
from fss.calibrate.systems.system import System
from fss.calibrate.systems.transitions import SYSTEMS
from fss.stats.samples import Samples
from fss.verdict.audit.transition import judge
from fss.verdict.study import prepare_study

PRIMES = (53, 79, 113, 149, 211, 251)
CURIE_WEISS, POTTS = SYSTEMS[:2]
QUICK = fss.Rules(resamples=100)


def draw(system, count=1000, seed=0):
    return frame_of(system.sample(np.random.default_rng(seed), count))


def step(width=lambda p: 10 / p, noise=lambda p: p**0.5 / 60, centre=lambda p: 0.4, base=3):
    """By default a rising step that sharpens about 0.4, with a noise peak that grows."""

    def sampler(random, p, f, count):
        x = (f - centre(p)) / width(p)
        return random.normal(base + np.tanh(x), 0.01 + noise(p) * np.exp(-x * x), count)

    return draw(System("", sampler, PRIMES, np.linspace(0.2, 0.6, 21), None), 400)


def failed(verdict):
    return [link.name for link in verdict.failed_links]


@pytest.fixture(scope="module")
def magnet():
    return draw(CURIE_WEISS)


def test_the_papers_chain_can_pass_and_can_fail_at_each_link(magnet):
    passing = fss.run_chain(magnet, dimension=1).paper
    assert (passing.transition, passing.order) == ("supported", "continuous")
    assert passing.f_c.value == pytest.approx(1, abs=0.03)
    assert passing.gamma_over_nu.value == pytest.approx(0.5, abs=0.1)
    assert failed(fss.run_chain(step(width=lambda p: p / 1500)).paper)[0] == "Sharpening"
    flat_noise = step(noise=lambda p: 0).assign(
        value=lambda t: t.value + (t.seed % 2) * t["size"] / 200
    )
    assert failed(fss.run_chain(flat_noise).paper)[0] == "Binder crossing"
    assert failed(fss.run_chain(magnet).paper) == ["Not a crossover"]  # Var falls without a volume.


def test_the_papers_chain_names_a_first_order_transition_only_with_bimodal_seeds():
    def two_phases(blur):
        def sampler(random, n, x, count):
            ordered = random.random(count) < 0.5 + np.tanh((x - 0.5) * n) / 2
            return np.abs(random.normal(ordered, blur / n**0.5))

        frame = draw(System("", sampler, (8, 12, 16, 24, 32), np.linspace(0.3, 0.7, 20), 1), 200)
        # With dimension 1 the peak grows linearly, which the saturating form fits just as well.
        return fss.run_chain(frame, dimension=2).paper

    sharp = two_phases(0.2)
    blurred = two_phases(1.5)
    assert (sharp.bimodal, sharp.order) == (True, "first-order")
    assert not blurred.bimodal
    assert blurred.order != "first-order"


@pytest.mark.parametrize(
    ("changes", "link", "transition"),
    [
        ({}, None, "supported"),
        ({"width": lambda p: p / 1500}, "Sharpening", "rejected"),
        ({"noise": lambda p: 0.2}, "Susceptibility grows", "rejected"),
        (
            {"centre": lambda p: 0.6 - p / 750, "width": lambda p: 6 / p},
            "Common boundary",
            "rejected",
        ),
        ({"noise": lambda p: (1 + (25 / p) ** 2) ** -3 / 4}, "Beats the null models", "rejected"),
        ({"centre": lambda p: 0.62}, "Peak inside the grid", "inconclusive"),
    ],
)
def test_the_audit_can_pass_and_can_fail_at_each_test(changes, link, transition):
    audit = fss.run_chain(step(**changes)).audit
    assert audit.transition == transition
    assert link in failed(audit) if link else not failed(audit)
    assert ("wider grid" in audit.remedies) == (link == "Peak inside the grid")


@pytest.mark.parametrize(
    ("changes", "flag"),
    [
        ({}, None),
        ({"width": lambda p: 0.5 / p, "centre": lambda p: 0.41}, "coarse_grid"),
        ({"centre": lambda p: 0.62}, "peak_at_edge"),
        ({"noise": lambda p: 20 / p}, "variance_falls"),
    ],
)
def test_each_flag_about_the_grid_is_raised_by_its_own_cause(changes, flag):
    audit = fss.run_chain(step(**changes), rules=QUICK).audit
    raised = audit.flags.keys() & {"coarse_grid", "peak_at_edge", "variance_falls"}
    assert (flag in raised) if flag else not raised
    assert ("finer grid" in audit.remedies) == (flag == "coarse_grid")
    if flag in ("coarse_grid", "peak_at_edge"):
        assert audit.transition == "inconclusive"  # Such a grid refutes nothing.


def test_a_mean_through_zero_fools_the_papers_binder_analysis_only():
    through = fss.run_chain(step(width=lambda p: 0.1, noise=lambda p: 0.3, base=0))
    shifted = fss.run_chain(step(width=lambda p: 0.1, noise=lambda p: 0.3, base=3))
    assert through.paper.u4_min_limit.value < 0.2 < 0.6 < shifted.paper.u4_min_limit.value
    assert "mean_through_zero" in through.audit.flags.keys() - shifted.audit.flags.keys()
    assert "Binder crossing" in failed(through.audit)
    assert through.audit.links == shifted.audit.links


@pytest.mark.parametrize(("scale", "shift", "mirror"), [(1, -5, 1), (-30, 2, 1), (1e-6, 0, -1)])
def test_the_audit_ignores_the_origin_sign_and_units_of_m(magnet, scale, shift, mirror):
    plain = fss.run_chain(magnet, dimension=1, rules=QUICK).audit
    other = magnet.assign(value=scale * magnet.value + shift, control=mirror * magnet.control)
    moved = fss.run_chain(other, dimension=1, rules=QUICK).audit
    assert (
        (moved.transition, moved.order)
        == (plain.transition, plain.order)
        == ("supported", "continuous")
    )
    assert mirror * moved.f_c.value == pytest.approx(plain.f_c.value)


def test_each_size_may_have_its_own_controls_and_counts():
    parts = [
        draw(
            dataclasses.replace(
                CURIE_WEISS, sizes=(n,), controls=1 + np.linspace(-4, 4, 14) / n**0.5
            ),
            800 + n // 4,
            n,
        )
        for n in CURIE_WEISS.sizes
    ]
    audit = fss.run_chain(pd.concat(parts), dimension=1).audit
    assert (audit.transition, audit.order) == ("supported", "continuous")
    assert audit.f_c.low < 1 < audit.f_c.high


def test_repeating_each_sample_is_flagged_and_does_not_narrow_the_interval():
    once = draw(CURIE_WEISS, 100)
    repeated = once.loc[once.index.repeat(10)].assign(seed=lambda t: np.arange(len(t)) % 1000)
    plain = fss.run_chain(once, dimension=1).audit
    chain = fss.run_chain(repeated, dimension=1).audit
    assert "correlated_samples" in chain.flags.keys() - plain.flags.keys()
    widths = [audit.gamma_over_nu.high - audit.gamma_over_nu.low for audit in (plain, chain)]
    assert widths[1] > 0.7 * widths[0]


@pytest.mark.parametrize(
    ("keep", "reason", "remedy"),
    [
        ("size < 200", "sizes", "larger sizes"),
        ("seed < 2", "seeds", "more seeds"),
        ("control < 0.76", "control values", "wider grid"),
    ],
)
def test_too_little_data_is_inconclusive_with_the_reason(magnet, keep, reason, remedy):
    verdict = fss.run_chain(magnet.query(keep))
    for rules in (verdict.paper, verdict.audit):
        assert rules.transition == "inconclusive"
        assert rules.reason.startswith(f"too few {reason}")
    assert verdict.audit.remedies == (remedy,)


def test_the_audit_is_not_run_on_values_of_0_and_1(magnet):
    verdict = fss.run_chain(magnet.assign(value=1 * (magnet.value > 0.4)), rules=QUICK)
    audit = verdict.audit
    assert (audit.transition, audit.links, audit.remedies) == ("inconclusive", (), ())
    assert "threshold" in audit.reason
    assert verdict.threshold.width_exponent.high < 0


def audit_of(frame):
    columns = (frame[name].to_numpy(float) for name in ("size", "control", "seed", "value"))
    audit, _ = judge(prepare_study(Samples.from_columns(*columns), QUICK, 1))
    return audit


@pytest.mark.parametrize("replicates", [1, pytest.param(15, marks=pytest.mark.evidence)])
@pytest.mark.parametrize(
    ("size", "seeds", "controls"),
    [(4096, 4, 16), (4096, 10, 16), (4096, 50, 4), (700, 8, 16), (32, 5, 16)],
)
def test_a_thin_size_does_not_lower_the_audits_power(size, seeds, controls, replicates):
    thin = dataclasses.replace(CURIE_WEISS, sizes=(size,), controls=CURIE_WEISS.controls[:controls])
    without = 0
    with_it = 0
    for seed in range(replicates):
        frame = draw(CURIE_WEISS, 50, seed)
        without += audit_of(frame).transition == "supported"
        with_it += audit_of(pd.concat([frame, draw(thin, seeds, seed)])).transition == "supported"
    assert with_it >= without > replicates / 2


def test_a_thin_size_is_named_if_it_is_left_out_and_counts_if_it_is_needed(magnet):
    thin = magnet.query("size < 2048 or seed < 5")
    audit = fss.run_chain(thin, dimension=1, rules=QUICK).audit
    assert audit.transition == "supported"
    assert "size 2048" in audit.flags["thin_sizes"]
    assert (
        "thin_sizes"
        not in audit_of(magnet.query("size > 128 and (size < 2048 or seed < 99)")).flags
    )


def test_a_thin_size_can_still_refute_a_transition():
    frame = step(noise=lambda p: p**0.5 / 60 if p < 251 else 0.02)
    assert fss.run_chain(frame.query("size < 251"), rules=QUICK).audit.transition == "supported"
    audit = fss.run_chain(frame.query("size < 251 or seed < 100"), rules=QUICK).audit
    assert audit.transition == "rejected"


def test_a_short_chain_at_one_size_does_not_stop_the_audit():
    once = draw(CURIE_WEISS, 200)
    chains = once.loc[once.index.repeat(5)].assign(seed=lambda t: np.arange(len(t)) % 1000)
    audit = audit_of(chains.query("size > 64 or seed < 20"))
    assert audit.transition == "supported"
    assert {"correlated_samples", "thin_sizes"} <= audit.flags.keys()


@settings(max_examples=effort.examples(25, 60))
@given(st.integers(0, 10**6), st.sampled_from([0, 0.02, 0.5, 1]), st.floats(0.3, 1), st.booleans())
def test_degenerate_tables_give_a_verdict_without_nan(seed, varied, kept, own_controls):
    random = np.random.default_rng(seed)
    size, control, number = np.indices(random.integers([1, 1, 1], [8, 8, 30])).reshape(3, -1)
    value = (random.random(len(size)) < varied) * random.integers(-1, 3, len(size)) + seed % 2
    control = control + own_controls * size * random.choice([0.3, 9])
    frame = pd.DataFrame({"size": size + 1, "control": control, "seed": number, "value": value})
    verdict = fss.run_chain(frame.sample(frac=kept, random_state=0), rules=fss.Rules(resamples=50))
    assert not re.search(r"\bnan\b", json.dumps(dataclasses.asdict(verdict), allow_nan=False))
    assert verdict.audit.transition != "supported"


@pytest.mark.parametrize("system", SYSTEMS, ids=lambda system: system.name)
@pytest.mark.evidence
def test_quick_calibration(system):
    """So few replicates can only show a gross miss; `fss.calibrate` measures the rates."""
    for count, replicates, least in ((50, 8, 0.5), (1000, 1, 1)):
        both = runner.rates(calibrations.TRANSITIONS, [system], [count], replicates, 0, QUICK)
        rates = both.set_index("rules").loc["audit"]
        if system.order is None:
            assert rates.supported < 0.2
        else:
            assert rates.wrong_order < 0.2
            assert min(rates.supported, rates.covers) >= least


def test_the_stated_limit_a_crossover_that_levels_off_late_passes():
    weak_field = dataclasses.replace(CURIE_WEISS, sampler=partial(curie_weiss, field=0.001))
    assert fss.run_chain(draw(weak_field), dimension=1, rules=QUICK).audit.transition == "supported"


@pytest.mark.system
def test_the_calibrate_command(project):
    quick = ("fss.calibrate", "--replicates", 1, "--samples", 20, "--systems")
    rows = json.loads(project.run(*quick, "potts", "smooth step", "--json"))
    assert [(row["system"], row.get("rules")) for row in rows] == [
        ("Three-state Potts", "paper"),
        ("Three-state Potts", "audit"),
        ("Smooth step", None),
    ]
    assert "Said to narrow" in project.run(*quick, "highest of many", "--held-out")
    assert "Smooth step" in project.run(*quick, "nonsense", fails=True)


@pytest.mark.system
def test_the_binder_figure_says_when_it_has_no_crossing_to_show(magnet):
    apart = step(noise=lambda p: 0).assign(value=lambda t: 3 + (t.seed % 2) * t["size"] / 200)
    for table, texts in ((apart, ["no crossing found"]), (magnet, [])):
        panel = fss.run_chain(table, rules=QUICK).figures["binder"].axes[1]
        assert [text.get_text() for text in panel.texts] == texts

"""The analyses of the published studies, against known answers and their own pages."""

import importlib
import itertools
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import CHECKOUT
from scipy import stats

WINDOW = CHECKOUT / "results" / "paper-window"


@pytest.fixture
def window(monkeypatch):
    monkeypatch.syspath_prepend(WINDOW)
    return importlib.import_module("answers")


def test_the_windows_change_has_the_interval_of_a_paired_t_test(window):
    levels = np.random.default_rng(0).normal(size=(2, 3, 8))
    htc = np.repeat(levels[..., None], 80, axis=-1)
    seeds = window.analysis.summarise(htc, np.zeros(htc.shape, bool))
    measured = window.analysis.measure(seeds)
    expected = stats.ttest_rel(levels[1, 2], levels[1, 0]).confidence_interval()
    assert measured.loc["Change at 397", ["low", "high"]].tolist() == pytest.approx(expected)
    low, middle, high = levels[0].var(axis=-1)
    assert measured.loc["Peak at 149", "value"] == pytest.approx(2 * middle / (low + high))
    assert measured.loc["Steady share in all cells", "value"] == pytest.approx(1)


def test_the_windows_collapses_enter_m_but_neither_the_level_nor_the_steady_m(window):
    htc = np.zeros((2, 3, 8, 80))
    htc[1, 1, 0, 30:] = 4
    seeds = window.analysis.summarise(htc, htc > 0)
    assert seeds.m[1, 1, 0].tolist() == [1, 4]
    assert seeds.steady_m[1, 1, 0].tolist() == [0, None]
    assert not seeds.level.any()


def test_the_windows_tables_find_a_planted_change_and_apply_the_papers_stop(window):
    axes = [window.analysis.SIZES, window.analysis.FRACTIONS, range(8), range(25, 18_001, 25)]
    logs = pd.MultiIndex.from_product(axes, names=[*window.RUN, "step"]).to_frame(index=False)
    luck = np.repeat(np.random.default_rng(0).normal(scale=0.01, size=48), 720)
    change = np.where(logs["step"] > 10_000, 2, 1) * (logs["p"] == 397)
    logs["htc"] = luck + change * (logs["fraction"] == 0.46)
    logs["train_accuracy"] = logs["test_accuracy"] = 1.0
    marked = window.mark(logs)
    assert marked["step"][~marked["after_stop"]].max() == 1_000 + 5_000
    table = window.measurements(marked).set_index("Measurement")
    row = table.loc["Change at 397"]
    assert float(row["Late in training"].split()[0]) == pytest.approx(2, abs=0.02)
    assert float(row["At the paper's stop"].split()[0]) == pytest.approx(1, abs=0.02)
    assert row[["A transition", "Collapses"]].tolist() == ["allowed", "contradicted"]
    assert float(table.loc["P of no dependence at 397", "Late in training"]) < 0.01


def test_the_windows_p_is_the_share_of_all_shuffles_within_seeds(window):
    values = np.random.default_rng(0).normal(size=(3, 4))
    shuffles = itertools.product(*map(itertools.permutations, values.T))
    spreads = np.array([np.mean(shuffle, axis=0).var() for shuffle in shuffles])
    expected = np.mean(spreads > spreads[0] - 1e-12)
    assert window.analysis.shuffle_test(values) == pytest.approx(expected)


def test_the_windows_tables_follow_from_its_logs_and_agree_with_its_seed_table(window):
    logs = pd.read_csv(window.LOGS_FILE)
    for table in window.tables(window.mark(logs)):
        assert table in (WINDOW / "README.md").read_text()
    last_logs = logs.groupby(window.RUN).tail(40).groupby(window.RUN)
    stored = pd.read_csv(WINDOW / "seeds.csv").set_index(window.RUN)
    assert last_logs["htc"].mean().to_dict() == pytest.approx(stored["htc"].to_dict(), abs=1e-4)


def test_the_paper_studys_tables_follow_from_its_logs_and_agree_with_its_seed_tables():
    study = CHECKOUT / "results" / "paper"
    answers = runpy.run_path(str(study / "answers.py"))
    logs = answers["read_logs"]()
    for table in answers["tables"](logs):
        assert table in (study / "README.md").read_text()
    stored = pd.concat(map(pd.read_csv, study.glob("*/seeds.csv"))).fillna({"variant": ""})
    both = answers["seeds_of"](logs).merge(stored, on=[*answers["POINT"], "seed"])
    assert len(both) == len(stored)
    assert both["generalise"].fillna(-1).tolist() == both["generalise_step"].fillna(-1).tolist()
    with_tail = both[~both["sweep"].str.endswith("threshold")]
    assert with_tail["m"].tolist() == pytest.approx(with_tail["htc"].tolist(), abs=1e-4)

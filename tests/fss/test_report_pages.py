"""What goes into the report, its appendix and its web page. No figure is drawn here."""

import html
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import CHECKOUT

import fss
from fss.data import grid_sources
from fss.data.columns import Columns
from fss.report import pages, published
from fss.report.contents import Contents
from fss.report.figures import canvas
from fss.stats.resampled import Estimate
from fss.verdict.analysis import analyse
from fss.verdict.phrases import show_binder

TIME = "The time to generalise"


@pytest.fixture(autouse=True)
def undrawn_figures(monkeypatch):
    def render_all(figures, labels):
        return {f"{name}.png": b"png" for name in figures}

    monkeypatch.setattr(canvas, "render_all", render_all)


def report_on(frame):
    """Return the report's files as text, with the terminal's output under "terminal"."""
    grids = grid_sources.from_seed_table(frame, "mine", Columns(value="htc"))
    analyses = [analyse(grid, fss.Rules(resamples=50), None) for grid in grids]
    report = Contents(analyses, lambda analysis: None, pd.DataFrame(), "A table.")
    texts = {name: data.decode() for name, data in pages.make_files(report).items()}
    texts["terminal"] = " ".join(pages.summarise(report, 100).split())
    return texts


def figures(text):
    return re.findall(r"(?m)^!\[(.*?)\]", text)


def seeds_of(primes, fractions, seeds=8, **columns):
    """Seeds that grok above a fraction that falls with p, and whose HTC is noise."""
    index = pd.MultiIndex.from_product(
        [primes, fractions, range(seeds)], names=["p", "fraction", "seed"]
    )
    frame = index.to_frame(index=False)
    random = np.random.default_rng(0)
    groks = frame.fraction + random.normal(0, 0.02, len(frame)) > 0.38 + 1 / frame.p
    frame["grok_step"] = np.where(groks, 1000, np.nan)
    return frame.assign(operation="add", htc=random.normal(size=len(frame))).assign(**columns)


def test_a_value_that_misses_grokking_gets_no_binder_analysis_but_keeps_its_files():
    frame = seeds_of([11, 17, 23, 31], [0.3, 0.38, 0.42, 0.46, 0.5, 0.6])
    frame["htc"] += 100 * (frame.fraction == 0.3) * (frame.seed % 2 - 0.5)
    files = report_on(frame)
    assert "says nothing about grokking" in files["report.md"]
    assert figures(files["report.md"])[0] == "mine-add-threshold"
    for text in (files["report.md"], files["appendix.md"], files["terminal"]):
        assert not re.search("Binder|1/ν|ΔAIC|not determined", text)
    for name in ("mine-add-binder.png", "mine-add-exponents.csv", "table2.csv", "order.png"):
        assert name in files
        assert f"({name})" in files["appendix.md"]
    assert "\nBinder crossing f_c," in files["table1.csv"]


@pytest.mark.system
@pytest.mark.parametrize("study", ["transformer", "quadratic"])
def test_a_real_study_is_told_in_a_thousand_words_and_five_figures(study):
    files = report_on(
        pd.read_csv(CHECKOUT / "results" / study / "seeds.csv", keep_default_na=False, dtype=str)
    )
    text = files["report.md"]
    assert len(text.split()) <= 1000
    assert 1 <= len(figures(text)) <= 5
    assert text.index("| Audited transition") < text.index("![") < text.index("## Why")
    assert ("model.heads" in files["settings.csv"]) == (study == "transformer")


@pytest.mark.system
def test_the_papers_grid_keeps_the_papers_tables_and_figures_whatever_they_show():
    frame = seeds_of(*published.GRIDS["coarse"], seeds=4, settings="{}")
    text = report_on(frame.assign(htc_k3=frame.htc, weight_norm=frame.htc))["report.md"]
    kinds = {name.removeprefix("mine-add-") for name in figures(text)}
    assert kinds >= {"order-parameter", "binder", "susceptibility", "order", "screening", "cutoffs"}
    assert "## Table 2" in text
    assert "Which of the two spreads it means is unknown" in text


@pytest.mark.system
def test_variants_of_the_paper_stand_beside_the_published_values_with_their_settings():
    grid = published.GRIDS["near-critical"]
    changes = {
        "bare": {"model.final_norm": False},
        "plain": {},
        "narrow": {"model.width": 64},  # The paper states its width, so this is another experiment.
    }
    runs = [seeds_of(*grid, 4, variant=name, settings=json.dumps(x)) for name, x in changes.items()]
    files = report_on(pd.concat(runs, ignore_index=True))
    table = pd.read_csv(io.StringIO(files["published-near-critical.csv"]), index_col=0)
    assert list(table) == ["Published", "mine plain", "mine bare"]
    assert list(table.loc["model.final_norm"]) == ["not stated", "true (our default)", "false"]
    assert list(table.loc["Seeds in a condition"]) == ["50", "4", "4"]
    ours = pd.read_csv(io.StringIO(files["table1.csv"]), index_col=0).loc["Binder crossing f_c"]
    assert list(table.loc["Binder crossing f_c"]) == [
        "0.418",
        *(ours.filter(regex=f"{name}.*add$").item() for name in ("plain", "bare")),
    ]
    text = files["report.md"]
    assert text.index("## Beside the paper") < text.index("## Table 1")


def optimiser(name, weight_decay, steps):
    settings = json.dumps({"training.stop_at": 0.9, "observables.spectrum": False})
    return seeds_of([11], [0.5], len(steps), variant=name, weight_decay=weight_decay).assign(
        htc=np.nan,
        test_accuracy=0.9,
        fit_step=10,
        generalise_step=steps,
        grok_step=steps,
        settings=settings,
    )


def test_optimisers_are_compared_by_their_steps_in_one_table():
    slow = optimiser("adam", 1, [500, 570, np.nan])
    fast = optimiser("muon", 0.1, [90, 80, 70])
    files = report_on(pd.concat([slow, fast], ignore_index=True))
    ratio, _, account = files["terminal"].partition("P = 0.025. ")
    assert ratio.startswith("mine: The median time to generalise with muon is 0.14 [")
    assert account.startswith(
        "mine: 5 of 6 seeds generalise. With adam wd=1, the median seed fits at step 10 and "
        "generalises at step 570. With muon wd=0.1, the median seed fits at step 10 and "
        "generalises at step 80."
    )
    assert "adam wd=1,11,0.5,2 of 3,10,570 (500 to never),90.0%" in files["mine-comparison.csv"]
    assert "held-out accuracy first passes 90%" in files["report.md"]
    for text in (files["report.md"], files["appendix.md"], files["terminal"]):
        assert not re.search("HTC|inconclusive|not determined", text)
    assert len(json.loads(files["verdict.json"])["grids"]) == 2


def test_if_every_seed_generalises_the_steps_are_the_headline():
    frame = seeds_of([11, 17], [0.7, 0.8], fit_step=10, grok_step=2000)
    files = report_on(frame.assign(generalise_step=np.where(frame.p == 11, 570, 300)))
    assert files["terminal"].startswith(
        "mine add: Every seed generalises. The median seed fits at step 10 and generalises at "
        "steps 300 to 570."
    )


def test_the_first_page_has_a_fixed_outline_and_every_figure_has_one_place():
    frame = seeds_of([11, 17, 23, 31], [0.3, 0.38, 0.42, 0.46, 0.5, 0.6])
    files = report_on(frame.assign(htc=frame.htc + 5 * frame.grok_step.notna()))
    headings = re.findall(r"(?m)^## (.*)", files["report.md"])
    assert headings == ["Table 1: the verdict", "Why", "Beware", "Next", TIME, "Terms"]
    assert figures(files["report.md"]) == ["mine-add-threshold", "mine-generalised"]
    appendix, further_files = files["appendix.md"].split("## Further files")
    placed = re.findall(r"\((\S+\.png)\)", files["report.md"] + appendix + further_files)
    assert sorted(placed) == sorted(name for name in files if name.endswith(".png"))
    assert "mine-add-binder" in figures(appendix)


def test_the_web_page_needs_no_other_file_and_keeps_text_as_text():
    name = "<script>x</script> ![a](b.png) [c](d) *e* &amp; `f`"
    files = report_on(seeds_of([11], [0.3, 0.45, 0.5, 0.6], sweep=name))
    shown, folded = files["report.html"].split('<details id="appendix">')
    assert f"<strong>{html.escape(name)} add.</strong>" in shown
    assert "<table>" in shown
    assert "Provenance" in folded
    assert not re.search("<script|<a |<em>", shown + folded)
    sources = re.findall(r'src="(.*?)"', shown + folded)
    pictures = figures(files["report.md"] + files["appendix.md"])
    assert sources == ["data:image/png;base64,cG5n"] * len(pictures) != []


def test_a_binder_limit_above_two_thirds_is_flagged():
    assert "above 2/3" in show_binder(Estimate(0.69, 0.66, 0.71))
    assert "above 2/3" not in show_binder(Estimate(0.66, 0.6, 0.71))

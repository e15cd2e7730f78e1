"""From condition files to tables and the report. The trajectories are synthetic."""

import csv
import io
import json
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import Project, frame_of, write_synthetic_sweep

import fss
from fss.advice.next_step import Advice
from fss.calibrate.systems.transitions import SYSTEMS
from fss.data import grid_sources
from fss.data.columns import Columns
from fss.report import advice_words, published, verdict_tables
from fss.report.formats import Table
from fss.stats.resampled import Estimate
from fss.verdict.analysis import analyse
from fss.verdict.phrases import show
from hpc.sweeps import sweep

GRID = {
    "name": "made",
    "protocol": "paper",
    "primes": [11, 17, 23, 31],
    "fractions": [0.25, 0.3, 0.35, 0.4, 0.5, 0.6],
    "seeds": 12,
    "model__width": 16,
    "training__max_steps": 4000,
    "observables__tail_logs": 10,
    "observables__grok_logs": 10,
}
QUICK = ("--rule", "resamples=50")


def make(project, **changes):
    write_synthetic_sweep(project.root, sweep.load(str(project.sweep(**GRID | changes))))


def verdicts(folder):
    def refuse(constant):
        raise AssertionError(constant)

    return json.loads((folder / "verdict.json").read_text(), parse_constant=refuse)


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reported"))
    make(project)
    make(project, name="map", primes=[17], weight_decays=[0, 0.3, 1])
    make(
        project,
        name="both",
        primes=[11],
        **{"variants__a__data__seed": 1, "variants__b__data__seed": 2},
    )
    project.output = project.run("fss.report", *QUICK)
    return project


def test_seed_rows_are_tail_means_at_full_precision(reported):
    seeds = pd.read_csv(
        reported.root / "made" / "seeds.csv", converters={"htc": float, "htc_half": float}
    )
    conditions = pd.read_csv(reported.root / "made" / "conditions.csv")
    assert len(seeds) == 4 * 6 * 12
    row = seeds.query("p == 31 and fraction == 0.5 and seed == 3").iloc[0]
    with h5py.File(
        reported.root / conditions.query("p == 31 and fraction == 0.5").file.item()
    ) as file:
        htc = file["htc"][3]
        spectrum = file["spectrum"][3, -10:].astype(float)
    assert row.htc == htc[-10:].mean()
    assert row.htc_half == htc[70:80].mean()
    assert row.htc_k3 == pytest.approx(
        np.log(spectrum[:, :3].sum(1) / spectrum[:, 3:].sum(1)).mean()
    )
    assert (row.steps, row.phase) == (4000, "grokking")
    assert row.fit_step == 200 < row.generalise_step < row.grok_step
    assert conditions.htc_mean[0] == pytest.approx(seeds.htc[:12].mean())


def test_the_report_has_every_part_and_every_figure_it_shows(reported):
    folder = reported.root / "report"
    text = (folder / "report.md").read_text() + (folder / "appendix.md").read_text()
    headings = re.findall(r"(?m)^#+ (.*)", text)
    assert headings[0] == "Verdict"
    for part in (
        "Table 1",
        "Table 2",
        "Phase map",
        "Variants",
        "Cutoff",
        "Screening",
        "Exploratory",
        "Training time",
        "Settings",
        "Provenance",
    ):
        assert any(heading.startswith(part) for heading in headings), part
    figures = re.findall(r"(?m)^!\[.*\]\((.*)\.png\)", text)
    for kind in (
        "order-parameter",
        "binder",
        "susceptibility",
        "training-curves",
        "fourier",
        "phases",
    ):
        assert any(name.endswith(kind) for name in figures), kind
    for name in figures:
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert re.search(r"training.betas +\| assumed", text)
    assert not re.search(r"\bnan\b", text, re.IGNORECASE)
    assert r"\ensuremath{\Delta}AIC" in (folder / "table1.tex").read_text()
    assert "Audited transition" in reported.output
    assert len(re.findall(r"(?m)^\*\*Figure A?\d+\.", text)) == len(figures)
    assert (folder / "report.html").read_text().count("data:image/png;base64,iVBOR") == len(figures)
    assert len(set(figures)) == len(figures)
    assert "![both-comparison]" in (folder / "report.md").read_text()
    assert "![map-add-p-17-phases]" in (folder / "report.md").read_text()
    assert "instant " not in text + (folder / "map-add-p-17-phases.csv").read_text()


def test_verdict_json_follows_its_format(reported):
    document = verdicts(reported.root / "report")
    assert document["format"] == 2
    names = ["both/a", "both/b", "made", "map/wd=0", "map/wd=0.3", "map/wd=1"]
    assert [grid["name"] for grid in document["grids"]] == names
    grid = document["grids"][2]
    assert (grid["operation"], grid["complete"]) == ("add", True)
    for key in ("f_c", "spread", "delta_aic", "gamma_over_nu", "u4_min_limit"):
        assert (
            grid["paper"][key]["low"] <= grid["paper"][key]["value"] <= grid["paper"][key]["high"]
        )
        assert document["grids"][0]["paper"][key] is None
    assert "boundary_moves" in grid["audit"]["flags"]


@pytest.mark.system
def test_a_seed_table_and_the_api_give_the_sweeps_verdict(reported, tmp_path):
    reported.run(
        "fss.report", "--table", reported.root / "made" / "seeds.csv", "--out", tmp_path, *QUICK
    )
    (of_table,) = verdicts(tmp_path)["grids"]
    of_sweep = verdicts(reported.root / "report")["grids"][2]
    # Only the sweep knows how fast it trained.
    assert (of_table.pop("next")["unit"], of_sweep.pop("next")["unit"]) == (
        "seed-steps",
        "device-hours",
    )
    assert of_table == of_sweep
    for name in ("made-add-binder.png", "made-add-binder.pdf", "made-add-links.csv"):
        assert (tmp_path / name).read_bytes() == (reported.root / "report" / name).read_bytes()
    seeds = fss.load_tables("made", root=reported.root).seeds
    verdict = fss.run_chain(seeds, rules=fss.Rules(resamples=50))
    assert vars(verdict.paper.f_c) == verdicts(tmp_path)["grids"][0]["paper"]["f_c"]
    doubled = fss.run_chain(seeds.assign(mine=2 * seeds.htc), value="mine")
    assert doubled.paper.f_c.value == pytest.approx(verdict.paper.f_c.value)
    with pytest.raises(ValueError, match="3 grids"):
        fss.run_chain(fss.load_tables("map", root=reported.root).seeds)


def test_the_next_step_is_priced_and_is_a_sweep_that_keeps_the_grid(reported, tmp_path):
    advice = verdicts(reported.root / "report")["grids"][2]["next"]
    assert (advice["unit"], advice["reused_samples"]) == ("device-hours", 288)
    assert advice["cost_so_far"] == pytest.approx(24 / 3600, rel=0.2)  # A second for each file.
    made = sweep.load(str(reported.root / "report" / "made-add-next.toml")).entries
    assert sum(entry.seeds for entry in made) == 288 + advice["new_samples"]

    # A variant's file keeps its settings.
    seeds = fss.load_tables("both", root=reported.root).seeds
    (grid,) = grid_sources.from_seed_table(seeds[seeds.variant == "a"], "", Columns(value="htc"))
    step = verdicts(reported.root / "report")["grids"][0]["next"]
    (path := tmp_path / "next.toml").write_text(advice_words.sweep_file(Advice(**step), grid))
    old = sweep.load(str(reported.folder / "both.toml")).entries
    new = sweep.load(str(path)).entries
    length = {"training.max_steps": new[0].condition.training.max_steps}
    kept = {entry.condition.with_settings(length) for entry in old if entry.variant == "a"}
    assert kept <= {e.condition for e in new}


@pytest.mark.system
def test_aggregating_rereads_only_what_changed_and_names_what_is_missing(project):
    make(project, primes=[11])
    project.files()[1].unlink()
    assert "5 of them newly read" in project.run("fss.aggregate")
    project.files()[0].touch()
    assert "5 of 6 conditions are done, 1 of them newly read" in project.run("fss.aggregate")
    assert "Incomplete: 1 of 6 conditions are missing: p=11 f=0.3" in project.run("fss.report")
    assert not verdicts(project.root / "report")["grids"][0]["complete"]
    project.run("fss.report", "--table", project.root / "made" / "seeds.csv")
    assert not verdicts(project.root / "report")["grids"][0]["complete"]


def test_a_sweep_with_nothing_finished_still_gets_a_report(project):
    make(
        project,
        primes=[11],
        weight_decays=[0, 1],
        variants__a__data__seed=1,
        variants__b__data__seed=2,
    )
    shutil.rmtree(project.root / "conditions")
    assert "6 of 6 conditions are missing" in project.run("fss.report")
    assert {grid["paper"]["transition"] for grid in verdicts(project.root / "report")["grids"]} == {
        "inconclusive"
    }


def seed_table(primes, fractions, seeds=10, **columns):
    index = pd.MultiIndex.from_product(
        [primes, fractions, range(seeds)], names=["p", "fraction", "seed"]
    )
    noise = np.random.default_rng(0).normal(size=len(index))
    return index.to_frame(index=False).assign(operation="add", htc=noise, **columns)


@pytest.mark.parametrize(("settings", "shown"), [("{}", True), ('{"model.width":64}', False)])
def test_published_values_stand_beside_the_papers_grids_only(settings, shown):
    frame = seed_table(*published.GRIDS["near-critical"], settings=settings)
    (grid,) = grid_sources.from_seed_table(frame, "mine", Columns(value="htc"))
    table = verdict_tables.table_1([analyse(grid, fss.Rules(resamples=50), None)])
    assert ("mine add (published)" in table.header) == shown
    assert any("16.8" in row for row in table.rows) == shown


@pytest.mark.system
def test_the_report_says_why_the_rule_sets_differ_and_keeps_text_as_text(project):
    frame = frame_of(SYSTEMS[1].sample(np.random.default_rng(0), 200))
    name = "=a|<b>$x^$_[c](d).csv"
    column = r"$\bad{$ *m*"
    frame.rename(columns={"value": column}).to_csv(project.folder / name)
    output = project.run(
        "fss.report", "--table", name, "--value-column", column, "--dimension", 1, *QUICK
    )
    assert re.search(
        r"rules say \w+, because .* The audit says \w+, because", " ".join(output.split())
    )
    assert r"=a\|\<b\>\$x^\$\_[c\](d)" in (project.root / "report" / "report.md").read_text()
    assert (project.root / "report" / "table1.csv").read_text().startswith(",'=a|")


def test_tables_in_csv_and_latex():
    table = Table("t", ["@a", "50% & _"], [["-0.5 [-1.0, 0.1]", "-cmd|x"], ["-0.60 ± 0.08", ""]])
    rows = list(csv.reader(io.StringIO(table.csv())))
    assert rows == [["'@a", "50% & _"], ["-0.5 [-1.0, 0.1]", "'-cmd|x"], ["-0.60 ± 0.08", ""]]
    assert r"50\% \& \_" in table.latex()
    assert "{[1]}" in Table("t", ["a"], [["[1]"]]).latex()  # Not the line break's option.


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((10.00019, 10.00004, 10.00027), "10"),
        ((0.38123, 0.3512, 0.6321), "0.38 [0.35, 0.63]"),
        ((1234.5, 900, 2100), "1234 [900, 2100]"),
        ((0, 0, 0), "0"),
    ],
)
def test_a_number_has_the_digits_that_mean_something(numbers, text):
    assert show(Estimate(*numbers)) == text

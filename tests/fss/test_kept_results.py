"""The results in a sweep's folder only grow, and are checked when they are read."""

import csv
import dataclasses
import json
import math
import shutil

import pytest
from helpers import CHECKOUT, DATA, write_synthetic_sweep

import fss
from fss.data import cells, table_reader
from fss.data.table_reader import Wanted
from hpc.sweeps import sweep
from hpc.sweeps.narrowing import narrowed
from observables import UserError
from observables.store import kept_results, layout, manifest, measured, records
from observables.store.measured import Column


@pytest.fixture
def root(project):
    write_synthetic_sweep(project.root, sweep.load(str(project.sweep(primes=[7, 11], seeds=4))))
    fss.load_tables("tiny", root=project.root)
    return project.root


def tables_with(root, seeds):
    manifest.write(root, narrowed(manifest.read(root, "tiny"), {"seeds": seeds}))
    return fss.load_tables("tiny", root=root)


@pytest.mark.parametrize("mishap", ["", "summaries cut", "summaries gone"])
def test_fewer_seeds_and_a_purge_lose_no_seed(root, mishap):
    before = tables_with(root, 4)
    path = layout.summaries(root, "tiny")
    cut = path.read_bytes()[:999]
    if mishap:
        shutil.rmtree(root / "conditions")
        path.write_bytes(cut) if mishap == "summaries cut" else path.unlink()
    assert len(tables_with(root, 2).seeds) == 4
    shutil.rmtree(root / "conditions", ignore_errors=True)
    after = tables_with(root, 4)
    assert after.seeds.equals(before.seeds)
    assert mishap or after.curves.equals(before.curves)
    assert layout.damaged_summaries(root, "tiny", cut).exists() == (mishap == "summaries cut")


def test_a_writer_that_is_overtaken_just_before_its_write_undoes_nothing(root, monkeypatch):
    summary = next(iter(kept_results.read(root, "tiny").values()))
    fewer = summary | {"seeds": summary["seeds"][:2]}
    fsync = records.os.fsync

    def overtaken(stale, newer, saves_before):
        """Run `newer` while `stale` is frozen between its last save and its rename."""
        calls = iter([lambda: None] * saves_before + [newer])
        monkeypatch.setattr(records.os, "fsync", lambda x: next(calls, lambda: fsync(x))())
        stale()

    monkeypatch.setattr(records.time, "sleep", lambda _: None)
    overtaken(
        lambda: kept_results.add(root, "tiny", {"a": fewer, "b": fewer}),
        lambda: kept_results.add(root, "tiny", {"b": summary, "c": summary}),
        saves_before=1,
    )
    kept = kept_results.read(root, "tiny")
    assert [len(kept[key]["seeds"]) for key in "abc"] == [2, 4, 4]
    overtaken(
        lambda: measured.add(root, "tiny", {"first": Column("1", {"a": [1.0]})}),
        lambda: measured.add(root, "tiny", {"second": Column("2", {"a": [2.0]})}),
        saves_before=0,
    )
    assert measured.read(root, "tiny").keys() == {"first", "second"}
    assert not list((root / "tiny").glob(".*"))


def test_a_seed_table_that_was_cut_short_gives_only_its_whole_rows(root):
    layout.summaries(root, "tiny").unlink()
    path = layout.table(root, "tiny", "seeds")
    path.write_bytes(path.read_bytes()[:-12])
    assert [len(x["seeds"]) for x in kept_results.read(root, "tiny").values()] == [4, 3]


def test_every_stored_example_passes_the_checks():
    paths = [*DATA.rglob("summaries.json"), *(CHECKOUT / "results").rglob("summaries.json")]
    assert paths
    for folder in (path.parent for path in paths):
        assert kept_results.read_with_damage(folder.parent, folder.name)[1] == ""
        assert manifest.read(folder.parent, folder.name).entries


def test_measuring_again_keeps_what_it_cannot_measure_and_never_mixes_two_functions(root):
    def add(code, **values):
        measured.add(root, "tiny", {"score": Column(code, values)})
        return measured.read(root, "tiny")["score"].values

    add("first", a=[1, 2], b=[3])
    assert add("first", a=[5]) == {"a": [5, 2], "b": [3]}
    with pytest.raises(UserError, match="rename the function"):
        add("second", a=[7, 8])
    assert add("second", a=[7, 8], b=[9]) == {"a": [7, 8], "b": [9]}


@pytest.mark.parametrize("version", [1, 2])
def test_stored_measurements_open_and_outlast_another(root, version):
    key = manifest.read(root, "tiny").entries[0].condition.key
    stored = (DATA / "measured" / f"format-{version}.json").read_text()
    layout.measured(root, "tiny").write_text(stored.replace("KEY", key))
    measured.add(root, "tiny", {"other": Column("1", {key: [5.0]})})
    seeds = fss.load_tables("tiny", root=root).seeds
    assert seeds["score"][:3].tolist() == pytest.approx([1, 2, math.nan], nan_ok=True)
    assert seeds["other"][0] == 5


def test_no_table_holds_a_formula_and_ours_read_back(project):
    (project.folder / "=sum.py").write_text(
        "def add(p): return [(a, b, (a + b) % p) for a in range(p) for b in range(p)]"
    )
    write_synthetic_sweep(project.root, sweep.load(str(project.sweep(operations=["=sum.py:add"]))))
    before = fss.load_tables("tiny", root=project.root).seeds
    for name in ("seeds", "conditions"):
        path = layout.table(project.root, "tiny", name)
        rows = csv.DictReader(path.read_text().splitlines())
        assert {row["operation"] for row in rows} == {"'=sum.py:add"}
        assert set(next(table_reader.read(path, Wanted([["p"]])))["operation"]) == {"=sum.py:add"}
    shutil.rmtree(project.root / "conditions")
    layout.summaries(project.root, "tiny").unlink()
    assert fss.load_tables("tiny", root=project.root).seeds.equals(before)


@pytest.mark.parametrize("text", ["=a", "+a", "-a.py:f", "@a", "\t=a", "'=a"])
def test_an_escaped_cell_reads_back(text):
    assert cells.escaped(text) == f"'{text}"
    assert cells.unescaped(f"'{text}") == text


@pytest.mark.parametrize("text", ["=a", "'a", "-1.5e-3", ""])
def test_a_cell_that_was_never_escaped_reads_as_it_is(text):
    assert cells.unescaped(text) == text


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("seeds", "4"),
        ("seeds", 10**9),
        ("variant", "../../out"),
        ("keep", None),
        ("snapshots", ["end"]),
        ("scanned", ["model.nothing"]),
        ("entries", []),
        ("group", "../../x"),
        ("axes", ["p"]),
    ],
)
def test_a_manifest_that_no_sweep_could_have_is_named(project, key, value):
    asked = sweep.load(str(project.sweep()))
    manifest.write(project.root, asked)
    path = layout.manifest(project.root, "tiny")
    document = json.loads(path.read_text())
    (document if key in dataclasses.asdict(asked) else document["entries"][0])[key] = value
    path.write_text(json.dumps(document))
    with pytest.raises(UserError, match=rf"manifest\.json .*({key}|unsafe)"):
        manifest.read(project.root, "tiny")

"""Whole verdicts and the keys of sweeps, against stored ones."""

import hashlib
import json

import pytest
from helpers import CHECKOUT, DATA

from hpc.sweeps import sweep

SWEEPS = json.loads((DATA / "pinned-sweeps.json").read_text())
STUDIES = sorted(path.parent for path in CHECKOUT.glob("results/*/verdict.json"))


def fingerprint(name):
    """The conditions of a preset or a sweep file, by their count and a digest of keys and seeds."""
    entries = sweep.load(str(CHECKOUT / name) if name.endswith(".toml") else name).entries
    lines = sorted(f"{entry.condition.key} {entry.seeds}" for entry in entries)
    return f"{len(lines)} {hashlib.sha256(' '.join(lines).encode()).hexdigest()[:16]}"


def leaves(value, path=""):
    if isinstance(value, dict):
        return {k: x for key in value for k, x in leaves(value[key], f"{path}/{key}").items()}
    if isinstance(value, list):
        return leaves(dict(enumerate(value)), path)
    return {path: value}


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_asks_for_the_conditions_that_it_always_has(name):
    assert fingerprint(name) == SWEEPS[name]


@pytest.mark.system
@pytest.mark.parametrize("study", STUDIES, ids=lambda study: study.name)
def test_a_studys_seeds_give_its_stored_verdict(project, study):
    project.run("fss.report", "--table", study / "seeds.csv")
    found = leaves(json.loads((project.root / "report" / "verdict.json").read_text()))
    stored = leaves(json.loads((study / "verdict.json").read_text()))
    assert found.keys() == stored.keys()
    for path, value in stored.items():
        expected = pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value
        assert found[path] == expected, path

"""The default rules of measurement, the paper's as a choice, and what was stored before it."""

import json
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import CHECKOUT, DATA, snapshot

import fss
from hpc.sweeps import sweep
from hpc.sweeps.narrowing import narrowed
from observables import grokking
from observables.experiment import protocols
from observables.experiment.condition import Condition
from observables.store import manifest

LINE = 'protocol = "paper"'
SHORT_WINDOWS = {f"observables__{name}_logs": 2 for name in ("tail", "grok", "stop")}


def only_condition(path):
    (entry,) = sweep.load(str(path)).entries
    return entry.condition


def test_a_protocol_is_only_a_set_of_values(project):
    papers = only_condition(project.sweep(protocol="paper"))
    ours = only_condition(project.sweep())
    assert (ours.data.split, ours.training.early_stop) == ("per-seed", False)
    changed = protocols.SETTINGS["default"]
    assert only_condition(project.sweep(protocol="paper", **changed)) == ours
    undone = {path: papers.setting(path) for path in changed}
    assert only_condition(project.sweep(**undone)) == papers


@pytest.mark.parametrize("preset", ["coarse", "near-critical", "phase-map"])
def test_the_papers_presets_change_no_setting(preset):
    assert not any(entry.condition.changed_settings for entry in sweep.load(preset).entries)


@pytest.mark.parametrize("preset", ["demo", "small"])
def test_our_presets_set_no_rule_of_measurement(preset):
    document = tomllib.loads((CHECKOUT / f"hpc/sweeps/presets/{preset}.toml").read_text())
    assert not document.keys() & {"protocol", "data", "observables"}


def test_a_final_value_ignores_the_rise_and_a_collapse_and_a_seed_generalises_at_once():
    rules = Condition("add", 7, 0.5).with_settings(protocols.SETTINGS["default"]).rules
    test = np.r_[np.zeros(44), 0.99, 1, 1, 0.2, 1, 1]
    logs = {"step": np.arange(1, 51) * 10, "test_accuracy": test, "train_accuracy": np.ones(50)}
    assert grokking.final_value(test, rules) == 1
    assert grokking.grok_step(logs, rules) == 450
    assert np.flatnonzero(grokking.in_collapse(logs, rules)).tolist() == [47]


def test_a_local_run_ends_with_tables_that_follow_from_its_logs(project):
    project.train(project.sweep(training__log_every=2, fractions=[0.8]))
    seeds = pd.read_csv(project.root / "tiny" / "seeds.csv")
    logs = fss.load_curves("tiny", root=project.root)
    medians = logs.query("step > 90").groupby("seed")["htc"].median()
    assert seeds["htc"].tolist() == pytest.approx(medians.tolist())
    assert seeds["steps"].tolist() == [100] * 3
    held_out = 49 - 39
    assert np.allclose(logs["test_accuracy"] * held_out, (logs["test_accuracy"] * held_out).round())
    assert only_condition(project.root / "tiny" / "sweep.toml").protocol == "default"


def test_a_window_longer_than_the_run_is_refused_before_anything_is_stored(project):
    said = project.train(project.sweep(protocol="paper"), fails=True)
    assert "observables.grok_logs = 40" in said
    said = project.train(project.sweep(observables__tail_logs=5), "--dry-run", fails=True)
    assert "observables.tail_logs = 5" in said
    assert not (project.root / "tiny").exists()


@pytest.mark.parametrize("name", ["finished", "another"])
def test_a_file_from_before_protocols_names_the_line_and_then_trains_nothing(project, name):
    shutil.copytree(DATA / "format-2" / "root", project.root)
    project.run("fss.aggregate", "finished")
    generated = (project.root / "finished" / "sweep.toml").read_text()
    assert LINE in generated
    typed = project.folder / "old.toml"
    body = generated.partition("\n")[2].replace('"finished"', f'"{name}"')
    typed.write_text(body.replace(LINE, ""))
    before = snapshot(project.root / "conditions")
    assert LINE in project.train(typed, fails=True)
    typed.write_text(body)
    assert "0 to train" in project.train(typed)
    assert snapshot(project.root / "conditions") == before


def test_both_protocols_can_share_a_root_under_two_names(project):
    project.train(project.sweep(protocol="paper", **SHORT_WINDOWS))
    assert LINE in project.train(project.sweep(**SHORT_WINDOWS), fails=True)
    project.train(project.sweep(name="ours", **SHORT_WINDOWS))
    assert len(project.files()) == 2


def test_a_generated_file_from_before_protocols_asks_for_its_stored_conditions():
    root = CHECKOUT / "results" / "paper"
    assert "protocol" not in (root / "window" / "sweep.toml").read_text()
    asked = sweep.load(str(root / "window" / "sweep.toml"))
    assert set(asked.entries) == set(manifest.read(root, "window").entries)


def test_a_presets_name_goes_on_with_the_rules_that_it_was_submitted_with(project):
    old = project.sweep(name="demo", protocol="paper", **SHORT_WINDOWS)
    project.train(old)
    old.unlink()
    path = project.root / "demo" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"is_preset": True}))
    assert "0 to train" in project.train("demo")


def test_a_manifest_that_does_not_say_where_it_came_from_is_no_preset(project):
    part = narrowed(sweep.load("demo"), {"seeds": 1}).entries[:1]
    manifest.write(project.root, manifest.Manifest("demo", part, is_preset=None))
    assert "demo: 1 condition of 1 seed" in project.train("demo", "--dry-run")


def test_htc_from_a_probe_smaller_than_the_width_is_left_out_of_a_stored_study():
    seeds = pd.read_csv(CHECKOUT / "results" / "quadratic" / "seeds.csv")
    rules = fss.Rules(resamples=50)
    verdict = fss.run_chain(seeds, rules=rules)
    assert "for a width of 66" in verdict.audit.flags["undersized_probe"]
    without = fss.run_chain(seeds.assign(htc=0.0), rules=rules)
    assert without.paper == verdict.paper

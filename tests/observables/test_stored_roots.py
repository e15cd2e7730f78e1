"""Roots and sweeps' folders as releases wrote them, and upgrading the oldest."""

import shutil

import pandas as pd
import pytest
from helpers import DATA, LOCALLY, snapshot

import fss
from observables.store import kept_results, layout, manifest, upgrading


def copy_root(example, project):
    shutil.copytree(DATA / example / "root", project.root)
    return project.root


def assert_starts_with_stored_seeds(seeds, example, tolerance=1e-6):
    stored = pd.read_csv(DATA / example / "root" / "tiny" / "seeds.csv")
    for column in ("seed", "steps", "train_loss", "weight_norm", "htc"):
        found = seeds[column].tolist()[: len(stored)]
        assert found == pytest.approx(stored[column].tolist(), rel=tolerance)


def test_a_folder_with_a_manifest_of_format_2_opens_without_its_root(project):
    root = copy_root("manifest-2", project)
    sweep = manifest.read(root, "tiny")
    (entry,) = sweep.entries
    assert sweep.format == 2
    assert entry.condition.protocol == "default"
    assert entry.condition.key == "add-p7-f0.6-c58cbe7d8c303108"
    version, *_ = kept_results.read(root, "tiny")[entry.condition.key]["stamp"]
    assert version == 5
    tables = fss.load_tables("tiny", root=root)
    assert_starts_with_stored_seeds(tables.seeds, "manifest-2")
    assert tables.provenance["kernels"].tolist() == ["eager"]


@pytest.mark.system
def test_that_folders_sweep_file_trains_to_the_same_numbers(project):
    project.train(DATA / "manifest-2" / "root" / "tiny" / "sweep.toml")
    seeds = fss.load_tables("tiny", root=project.root).seeds
    assert_starts_with_stored_seeds(seeds, "manifest-2", tolerance=0.01)


def test_a_root_from_before_protocols_opens_with_the_papers_rules_and_its_hosts(project):
    root = copy_root("before-protocols", project)
    (entry,) = manifest.read(root, "tiny").entries
    assert entry.condition.protocol == "paper"
    shutil.rmtree(layout.conditions(root))
    tables = fss.load_tables("tiny", root=root)
    assert_starts_with_stored_seeds(tables.seeds, "before-protocols")
    assert tables.provenance["host"].tolist() == ["example-host"]


@pytest.mark.system
def test_a_sweep_file_from_before_protocols_adds_seeds_to_the_same_condition(project):
    root = copy_root("before-protocols", project)
    files = project.files()
    sweep_file = root / "tiny" / "sweep.toml"
    project.train(sweep_file, "--seeds", 3)
    assert project.files() == files
    seeds = fss.load_tables("tiny", root=root).seeds
    assert len(seeds) == 3
    assert_starts_with_stored_seeds(seeds, "before-protocols")
    assert 'protocol = "paper"' in sweep_file.read_text()


def test_upgrading_keeps_the_plan_and_the_summaries_and_happens_once(project):
    root = copy_root("format-2", project)
    plan = layout.former_plan(root, "finished").read_bytes()
    hosts = [attempt["host"] for attempt in attempts_of(root)]
    upgrading.upgrade(root, "finished")
    assert layout.plan(root, "finished").read_bytes() == plan
    assert [attempt["host"] for attempt in attempts_of(root)] == hosts
    before = snapshot(root)
    upgrading.upgrade(root, "finished")
    assert snapshot(root) == before


def attempts_of(root):
    (summary,) = kept_results.read(root, "finished").values()
    return summary["provenance"]


@pytest.mark.parametrize(
    "command",
    [
        ("hpc.submit", "finished", *LOCALLY),
        ("hpc.resume", "finished", *LOCALLY),
        ("fss.aggregate", "finished"),
        ("hpc.merge", DATA / "format-2" / "root" / "finished"),
    ],
    ids=lambda command: command[0],
)
def test_an_old_folder_loses_its_hosts_to_the_first_command_that_writes(project, command):
    root = copy_root("format-2", project)
    (host,) = {attempt["host"] for attempt in attempts_of(root)}
    project.run(*command)
    assert not layout.former_plan(root, "finished").exists()
    assert f'"{host}"' not in layout.summaries(root, "finished").read_text()


def test_an_old_folder_is_not_written_to_by_commands_that_only_read(project):
    root = copy_root("format-2", project)
    before = snapshot(root / "finished")
    project.run("hpc.status", "finished")
    project.run("hpc.submit", "finished", *LOCALLY, "--dry-run")
    assert snapshot(root / "finished") == before

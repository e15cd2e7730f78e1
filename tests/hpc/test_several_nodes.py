"""Long stories on three nodes over a network file system, whose hosts cache what they have seen."""

import json
import shlex

import nodes as several
import pytest
from cluster import wait_for
from helpers import CHECKOUT, Project, assert_same_results
from test_campaigns import QUADRATIC

import fss
from hpc.campaign.rounds import read_rounds
from hpc.campaign.spending import Ledger
from hpc.sweeps import campaign_record

pytestmark = pytest.mark.system

SITE = {
    "partition": "batch",
    "device": "cpu",
    "checkpoint_seconds": 0,
    "sbatch": {"cpus-per-task": 1},
    "report": {"cpus-per-task": 1},
}

# A worker that is about to publish a save, with all its checks behind it, first asks `should_wait`.
AT_EACH_SAVE = """
import os, pathlib, platform, sys, time

def replace(source, path, replace=os.replace):
    scratch = pathlib.Path({scratch!r})
    if str(path).endswith(".h5") and {should_wait} and not list(scratch.glob("waiting-on-*")):
        (scratch / f"waiting-on-{{platform.node()}}").touch()
        while not (scratch / "go").exists():
            time.sleep(0.01)
        try:
            return replace(source, path)
        finally:
            (scratch / "went").touch()
    return replace(source, path)

if "hpc.worker.process" in sys.orig_argv[-1]:
    os.replace = replace
"""


@pytest.fixture
def nodes(tmp_path_factory):
    if reason := several.why_unavailable():
        pytest.skip(reason)
    with several.running(tmp_path_factory.mktemp("nodes")) as started:
        yield started


def hold_one_save(nodes, should_wait):
    """Have the first save for which an expression is true wait. Returns a way to find its node."""
    hook = AT_EACH_SAVE.format(scratch=str(nodes.scratch), should_wait=should_wait)
    (nodes.scratch / "sitecustomize.py").write_text(hook)
    nodes.env["PYTHONPATH"] = f"{nodes.scratch}:{CHECKOUT}"

    def node():
        ticket, *_ = wait_for(lambda: list(nodes.scratch.glob("waiting-on-*")), what="a save")
        return ticket.name.removeprefix("waiting-on-")

    return node


def submit(nodes, sweep, site, *flags):
    for path in (sweep, site):
        nodes.run("sh", "-c", f"echo {shlex.quote(path.read_text())} >{path.name}")
    return nodes.grokfss("hpc.submit", sweep.name, "--site", site.name, "--no-compile", *flags)


def states(nodes):
    rows = json.loads(nodes.grokfss("hpc.status", "--json"))
    assert not [row for row in rows if row["state"] == "failed"]
    return [row["state"] for row in rows]


def test_a_first_sweep_with_a_node_that_freezes_in_a_save_and_comes_back(nodes, project, tmp_path):
    changes = {"primes": [7, 11], "fractions": [0.6, 0.7], "training__max_steps": 25}
    held = hold_one_save(nodes, "'p11' in path.name and path.exists()")
    submit(nodes, project.sweep(**changes), project.site(**SITE))
    frozen = held()
    # Users look for files that are not there yet, and their hosts remember that.
    nodes.run("ls", "runs/tiny/summaries.json", "runs/report", fails=True)
    nodes.freeze(frozen)
    wait_for(lambda: set(states(nodes)) == {"done"} and not nodes.jobs(), what="the report")
    assert "0 to train" in nodes.grokfss("hpc.resume")

    (nodes.scratch / "go").touch()
    nodes.thaw(frozen)
    wait_for((nodes.scratch / "went").exists, what="the stale save")
    wait_for(lambda: "hpc" not in nodes.run("ps", "-e", "-o", "args", host=frozen))
    assert set(states(nodes)) == {"done"}
    assert not nodes.jobs()

    nodes.fetch("runs", project.root)
    assert len((project.root / "tiny" / "seeds.csv").read_text().splitlines()) == 1 + 4 * 3
    assert (project.root / "report" / "verdict.json").exists()
    local = Project(tmp_path / "local")
    local.train(local.sweep(**changes))
    assert_same_results(project.files(), local.files())


def test_a_packed_campaign_loses_a_node_and_a_colleague_cannot_cancel_it(nodes, project):
    held = hold_one_save(nodes, "list(path.parents[1].glob('tiny/rounds/[3].json'))")
    site = project.site(**SITE | {"pack": True, "checkpoint_seconds": 60})
    changes = QUADRATIC | {"primes": [11, 13]}
    submit(nodes, project.sweep(**changes), site, "--budget", 5)
    lost = held()  # The closing job has settled the first round, and queued the second.

    jobs = nodes.jobs()
    nodes.grokfss("hpc.cancel", "tiny", user="bob", fails=True)
    assert nodes.jobs() == jobs
    assert "ending.json" not in nodes.run("ls", "runs/tiny")

    nodes.kill(lost)

    def has_settled_again():
        states(nodes)
        return "4.json" in nodes.run("ls", "runs/tiny/rounds")

    wait_for(has_settled_again, what="the second round")
    started = nodes.run("sh", "-c", "cat runs/launches/*/*.log").count("grokfss job on")
    nodes.grokfss("hpc.cancel", "tiny")
    assert not nodes.jobs()

    nodes.fetch("runs", project.root)
    assert campaign_record.ending(project.root, "tiny") == "cancelled"
    # Each run of a job has a record, even the one that lost its node.
    records = [json.loads(x.read_text()) for x in project.root.glob("tiny/spent/[0-9]*.json")]
    assert len(records) >= started >= 4
    assert not all(record["is_final"] for record in records)
    assert Ledger(project.root, "tiny").total() >= sum(record["hours"] for record in records) - 1e-9
    settled = read_rounds(project.root, "tiny")[4].entries
    seeds = fss.load_tables("tiny", root=project.root).seeds
    assert len(seeds) >= sum(entry.seeds for entry in settled)

"""Sweeps and campaigns that ask for both starts, from the sweep file to the report."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CHECKOUT
from simulated_campaign import ON_CPUS, User

import fss
import model
from hpc.sweeps import sweep
from hpc.sweeps.narrowing import extended, narrowed
from observables.support.errors import UserError

BOTH = {"starts": ["random", "generalised"], "start__fraction": 0.8, "start__steps": 20}
# A small quadratic network, whose first stage truly generalises.
QUADRATIC = BOTH | {
    "primes": [13],
    "fractions": [0.25, 0.45, 0.7],
    "weight_decays": [4.0],
    "seeds": 4,
    "snapshots": [0],
    "start__fraction": 0.85,
    "start__steps": 150,
    "model__kind": "quadratic",
    "model__width": 78,
    "training__learning_rate": 0.025,
    "training__betas": [0.9, 0.98],
    "training__loss": "mean_mse",
    "training__sampling": "full",
    "training__max_steps": 80,
    "training__log_every": 10,
    "observables__tail_logs": 1,
    "observables__grok_logs": 1,
}


def entries(project, **changes):
    return sweep.load(str(project.sweep(**changes))).entries


def test_a_second_start_adds_conditions_and_leaves_the_random_ones_keys(project):
    (plain,) = entries(project)
    typed = BOTH | {"starts": ["Generalized", "random"], "generalised_seeds": 2}
    random, generalised = entries(project, **typed)
    assert random == plain
    assert generalised.condition.key != plain.condition.key
    assert (generalised.label, generalised.seeds) == ("add p=7 f=0.6 start=generalised", 2)
    assert generalised.condition.split_sizes == (29, 49, 10)  # 39 of 49 pairs are trained on.


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"starts": ["warm"]}, "'warm' is not"),
        ({"starts": []}, "starts is empty"),
        ({"starts": ["generalised"]}, r"needs the table \[start\]"),
        ({"start__fraction": 0.8, "start__steps": 9}, "no effect without a generalised start"),
        (BOTH | {"start__steps": 0}, "both the first stage's fraction and its steps"),
        (BOTH | {"start__fraction": 0.6}, "must be above every fraction"),
        (BOTH | {"start__fraction": 0.97, "protocol": "paper"}, "leaves too few of the 49 pairs"),
        (BOTH | {"start__fraction": {11: 0.8}}, r"\[start.fraction\] has no number for the size 7"),
        (BOTH | {"generalised_seeds": 0}, "outside its limits"),
        (BOTH | {"scan": {'"start.steps"': [5, 9]}}, "is no numeric setting"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(project, changes, message):
    with pytest.raises(UserError, match=message):
        entries(project, **changes)


def test_sizes_with_settings_of_their_own_add_up_when_submitted_one_by_one(project):
    by_size = {"model__width": {7: 8, 11: 16}, "start__fraction": {7: 0.8, 11: 0.7}}
    path = str(project.sweep(**BOTH | by_size | {"primes": [7, 11]}))
    first, second = (sweep.load(path, {"primes": [p]}) for p in (7, 11))
    merged = extended(first, second)
    assert merged.entries == sweep.load(path).entries
    larger = narrowed(merged, {"primes": [13]}).entries
    assert [(x.condition.model.width, x.condition.start.fraction) for x in larger] == [
        (16, 0),
        (16, 0.7),
    ]
    wider = sweep.load(str(project.sweep(**BOTH, model__width=16)), {"primes": [11]})
    assert extended(first, wider).entries == wider.entries


@pytest.mark.system
def test_from_the_sweep_file_to_the_report_and_on_to_longer_training(project):
    project.train(project.sweep(**QUADRATIC))
    assert "start=generalised" in project.run("hpc.status")
    assert "The two starts" in project.run("fss.report")
    (grid,) = json.loads((project.root / "report/verdict.json").read_text())["grids"]
    (bracket,) = grid["hysteresis"]["by_size"]
    assert 0.25 < bracket["lower"]["value"] <= bracket["upper"]["value"] < 0.7
    assert [point["time"] for point in bracket["by_time"]] == [10, 20, 40, 80]
    seeds = pd.read_csv(project.root / "tiny/seeds.csv")
    assert seeds.groupby("start").size().to_dict() == {"generalised": 12, "random": 12}
    lost = seeds.query("start == 'generalised' and fraction == 0.25")
    assert lost["start_accuracy"].eq(1).all()
    assert lost["grok_step"].isna().all()

    where = {"p": 13, "fraction": 0.25, "root": project.root}
    with pytest.raises(UserError, match="2 conditions of tiny match"):
        fss.load_trajectories("tiny", **where)
    pairs = torch.cartesian_prod(torch.arange(13), torch.arange(13))
    switched = model.load("tiny", seed=0, step=0, start="generalised", **where)
    assert (switched(pairs).argmax(dim=1) == pairs.sum(dim=1) % 13).float().mean() > 0.98

    longer = project.sweep(**QUADRATIC | {"training__max_steps": 160})
    assert "go on from stored runs" in project.train(longer)
    project.train(longer, "--root", "afresh")
    continued, afresh = (
        fss.load_trajectories("tiny", start="generalised", **where | {"root": project.folder / x})
        for x in ("runs", "afresh")
    )
    for name, values in afresh.values.items():
        np.testing.assert_array_equal(continued.values[name], values, err_msg=name)

    before = fss.load_tables("tiny", root=project.root).seeds
    shutil.rmtree(project.root / "conditions")
    (project.root / "tiny/summaries.json").unlink()
    pd.testing.assert_frame_equal(fss.load_tables("tiny", root=project.root).seeds, before)


@pytest.mark.system
def test_a_users_own_task_network_and_observable_get_both_starts(project):
    (project.folder / "mine.py").write_text(
        "import torch\n"
        "def task(n):\n"
        "    return [(a, b, max(a, b)) for a in range(n) for b in range(n)]\n"
        "def examples(network, data):\n"
        "    return len(data.train) + len(data.test)\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self, tokens, classes, width):\n"
        "        super().__init__()\n"
        "        self.table = torch.nn.Embedding(tokens, width)\n"
        "        self.decoder = torch.nn.Linear(width, classes)\n"
        "    def represent(self, pairs):\n"
        "        return self.table(pairs).sum(dim=1).relu()\n"
        "    def forward(self, pairs):\n"
        "        return self.decoder(self.represent(pairs))\n"
    )
    own_code = {
        "operations": ["mine.py:task"],
        "model__kind": "mine.py:Net",
        "observables__custom": ["mine.py:examples"],
        "observables__grok_accuracy": 0.0,
        "start__steps": 200,
        "training__sampling": "full",
    }
    project.train(project.sweep(**BOTH | own_code))
    seeds = fss.load_tables("tiny", root=project.root).seeds
    assert seeds.groupby("start")["examples"].max().to_dict() == {"generalised": 39, "random": 49}


@pytest.mark.system
def test_failed_first_stages_are_flagged_and_a_generalised_start_can_stand_alone(project):
    project.train(project.sweep(**BOTH))
    said = " ".join(project.run("fss.report").split())
    assert "3 seeds did not generalise in their first stage" in said
    seeds = pd.read_csv(project.root / "tiny/seeds.csv").query("start == 'generalised'")
    assert seeds["phase"].eq("failed_start").all()
    assert seeds["test_accuracy"].isna().all()
    project.run("fss.report", "--table", "runs/tiny/seeds.csv")

    alone = project.sweep(**QUADRATIC | {"starts": ["generalised"]})
    project.train(alone)
    project.run("fss.report")
    (grid,) = json.loads((project.root / "report/verdict.json").read_text())["grids"]
    assert (grid["hysteresis"], grid["next"]) == (None, None)
    assert 'add "random" to starts' in project.train(alone, "--budget", 1, fails=True)


@pytest.mark.system
def test_a_campaign_trains_both_starts_and_keeps_them_through_edits(project):
    def counts():
        return user.seeds().groupby(["start", "p"]).size().to_dict()

    with User.of(project) as user:
        user.submit(project.sweep(**BOTH), 1_000, "--local", *ON_CPUS)
        both = {(start, p): 8 for start in ("generalised", "random") for p in (7, 11, 17)}
        assert counts() == both
        assert set(user.seeds()["steps"]) == {200}
        user.submit(project.sweep(), 1_000, "--local", *ON_CPUS)
        assert counts() == both
        with pytest.raises(UserError, match="another --name"):
            user.submit(project.sweep(**BOTH | {"start__steps": 40}), 0.1, "--local", *ON_CPUS)


@pytest.mark.parametrize("name", ["quadratic", "quadratic-wide", "transformer"])
def test_a_studys_sweep_file_asks_for_every_condition_that_it_stores(name):
    folder = CHECKOUT / "results" / name
    asked = {entry.condition.key for entry in sweep.load(str(folder / "sweep.toml")).entries}
    stored = set(json.loads((folder / "summaries.json").read_text()))
    assert stored
    assert stored <= asked

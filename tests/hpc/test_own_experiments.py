"""A user's task, network, observable and axes, through the commands."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from cluster import wait_for
from helpers import DATA, Project, assert_same_results

import fss
import model
from hpc.jobs.resources import Options, Resources
from hpc.run import prices
from hpc.sweeps import sweep
from hpc.sweeps.narrowing import extended, narrowed
from model import evaluation
from model.backends import EAGER
from model.ensemble import Ensemble, initial_checkpoint
from observables import UserError
from observables.column_names import is_reserved

OWN = {
    "operations": ["model.py:halves"],
    "model__kind": "model.py:Net",
    "observables__custom": ["model.py:held_out_right"],
    "observables__tail_logs": 1,
}
POLYNOMIAL = """
def cubic(p):
    return [(x, y, (x**3 + x * y * y + y) % p) for x in range(p) for y in range(p)]
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """Its file leaves a mark whenever it is run."""
    project = Project(tmp_path_factory.mktemp("own"))
    project.mark = project.folder / "mark"
    source = (DATA / "own" / "model.py").read_text()
    (project.folder / "model.py").write_text(
        f"{source}\nopen({str(project.mark)!r}, 'w').close()\n"
    )
    (project.folder / "observables.py").write_text("raise SystemExit('the wrong one')")
    project.train(project.sweep(**OWN))
    return project


def test_an_observable_is_logged_by_name_and_can_be_worked_out_later(own):
    run = fss.load_trajectories("tiny", 7, 0.6, root=own.root)
    np.testing.assert_allclose(run.values["held_out_right"], run.values["test_accuracy"], atol=1e-6)
    assert run.values["spectrum"].shape == (3, 4, 16)
    assert np.isnan(run.values["fourier"]).all()
    assert "--value-column again" in own.run("hpc.measure", "tiny", "model.py:again")
    seeds = fss.load_tables("tiny", root=own.root).seeds
    assert seeds["again"].tolist() == seeds["held_out_right"].tolist()
    assert "name held_out_right is taken" in own.run(
        "hpc.measure", "tiny", "model.py:held_out_right", fails=True
    )


def test_reading_and_reporting_run_none_of_it(own, monkeypatch, tmp_path):
    own.mark.unlink()
    assert own.states() == ["done"]
    assert "held_out_right" in own.run("fss.report", "--value-column", "held_out_right")
    (own.root / "tiny" / "summaries.json").unlink()
    shutil.copytree(own.root / "tiny", tmp_path / "tiny")
    assert len(fss.load_tables("tiny", root=tmp_path).seeds) == 3
    with monkeypatch.context() as somebody_else:
        somebody_else.setenv("XDG_STATE_HOME", str(tmp_path))
        with pytest.raises(UserError, match="did not submit"):
            model.load("tiny", 7, 0.6, 1, root=own.root)
    assert not own.mark.exists()
    net = model.load("tiny", 7, 0.6, 1, root=own.root)
    norm = torch.cat([w.flatten() for w in net.parameters() if w.requires_grad]).norm()
    logged = fss.load_trajectories("tiny", 7, 0.6, root=own.root).values["weight_norm"][1, -1]
    assert norm.item() == pytest.approx(logged, rel=1e-5)


def test_an_edit_makes_new_conditions(project):
    path = project.sweep(operations=["mine.py:cubic"])
    file = project.folder / "mine.py"
    file.write_text(POLYNOMIAL)
    first = sweep.load(str(path))
    assert first == sweep.load(str(path))
    assert narrowed(first, {"fractions": [0.5]}).entries[0].condition.task.count == 49
    with pytest.raises(UserError, match="submit the sweep's file"):
        narrowed(first, {"primes": [11]})
    file.write_text(POLYNOMIAL + "# A remark.")
    second = sweep.load(str(path))
    assert first.entries[0].condition.key != second.entries[0].condition.key
    assert extended(first, second) == second


NET = """import torch
class Net(torch.nn.Module):
    def __init__(self, tokens, classes, width):
        super().__init__()
        self.table, self.out = torch.nn.Embedding(tokens, width), torch.nn.Linear(width, classes)
        self.extra = {}
    def represent(self, pairs):
        x = self.extra(self.table(pairs).sum(1))
        return {}
    def forward(self, pairs):
        return self.out(self.represent(pairs))
"""


@pytest.mark.parametrize(
    ("use", "source", "message"),
    [
        (
            "task",
            "def it(n):\n    return 1 / 0",
            r"mine.py, line 2, at size 7: ZeroDiv.*\n    return 1 / 0",
        ),
        ("task", "def it(n:\n", "mine.py, line 1, on loading: SyntaxError"),
        ("task", "import helper", "cannot import its neighbours"),
        ("task", "def other(n): pass", "no function or class it; it has: other"),
        ("task", "def it(n): return [(0.5, 1, 2)] * 9", "integer rows"),
        ("task", "def it(n): return [(0, 1, k) for k in range(9)]", "8 examples .* are repeats"),
        ("task", "def it(n): return [(k, -k, k) for k in range(9)]", "between 0 and"),
        (
            "task",
            "import random\ndef it(n): return [(k, 1, random.randrange(99)) for k in range(50)]",
            "seed its random",
        ),
        ("net", NET.format("abs", "x[:, None]"), "forward gave the shape"),
        ("observable", "def it(network, data): return data.train * 1j", "one real number"),
    ],
)
def test_a_mistake_in_the_file_is_shown_before_anything_is_queued(project, use, source, message):
    (project.folder / "mine.py").write_text(source)
    changes = {
        "task": {"operations": ["mine.py:it"]},
        "net": {"model__kind": "mine.py:Net"},
        "observable": {"observables__custom": ["mine.py:it"]},
    }
    with pytest.raises(UserError, match=message):
        sweep.load(str(project.sweep(**changes[use])))


@pytest.mark.parametrize(
    ("extra", "result", "message"),
    [
        (
            "abs; self.out.bias.data += numpy.random.default_rng().random()",
            "x",
            "different values of out.bias.*global generators",
        ),
        (
            "abs; self.n = numpy.ones(1)",
            "x * float(numpy.add(self.n, 1, self.n)[0])",
            "in a buffer",
        ),
        ("torch.nn.BatchNorm1d(width)", "x + (0 * x).sqrt()", "NaN in its first steps"),
        ("abs", "(-x).log()", "NaN before any training"),
        ("abs; self.out.bias.data /= torch.nan", "x", "NaN before any training"),
        ("abs", "x + (0 * x).sqrt()", "NaN in its first steps"),
    ],
)
def test_a_network_is_refused_for_its_own_reason(project, extra, result, message):
    (project.folder / "mine.py").write_text("import numpy\n" + NET.format(extra, result))
    with pytest.raises(UserError, match=message) as refusal:
        sweep.load(str(project.sweep(model__kind="mine.py:Net")))
    assert "dropout" not in str(refusal.value)


@pytest.mark.parametrize(
    ("extra", "result", "reason"),
    [
        ("abs", "x", ""),
        ("torch.nn.functional.dropout", "x", "draws random numbers"),
        ("abs", "x if x.sum() > 0 else -x", "vmap cannot batch"),
        ("torch.nn.BatchNorm1d(width)", "x", "changes extra.running_mean"),
        ("abs; self.noise = torch.randn(width)", "x + self.noise", "more than its weights"),
        ("abs", "x + numpy.random.rand()", "draws random numbers"),
        ("abs", "x - x.mean(0)", "more than its weights and one example"),
    ],
)
def test_what_cannot_be_batched_takes_the_plain_path_at_a_timed_price(
    project, extra, result, reason
):
    (project.folder / "mine.py").write_text("import numpy\n" + NET.format(extra, result))
    (entry,) = sweep.load(str(project.sweep(model__kind="mine.py:Net"))).entries
    assert entry.condition.is_plain == bool(reason) == (entry.core_seconds > 0)
    on_cpus = Resources(None, Options(device="cpu"))
    assert reason in "".join(prices.remarks(project.root, {entry: 1}, on_cpus))
    if reason:
        hours = prices.estimate(project.root, {entry: 1}, on_cpus).total
        assert hours * 3600 == pytest.approx(3 * 100 * entry.core_seconds)


def test_an_optimisers_options_reach_it_and_can_be_scanned(project):
    source = "import torch\ndef it(ps, rate, decay, Factor): return torch.optim.SGD(ps, Factor)"
    (project.folder / "mine.py").write_text(source)
    scan = {"training.options.Factor": [0.0, 0.5]}
    project.train(project.sweep(training__optimiser="mine.py:it", scan=scan))
    logs = fss.load_curves("tiny", root=project.root).query("seed == 0")
    assert logs.groupby("training.options.Factor")["weight_norm"].nunique().tolist() == [1, 4]


def test_steps_are_taken_in_training_mode_and_logs_in_evaluation_mode(project):
    """torch's own layer takes another path in evaluation mode, which must batch too."""
    layer = "torch.nn.TransformerEncoderLayer(width, 2, 8, 0.0, batch_first=True)"
    source = NET.format(layer, "x * self.training").replace("pairs).sum(1))", "pairs)).sum(1)")
    (project.folder / "mine.py").write_text(source)
    condition = sweep.load(str(project.sweep(model__kind="mine.py:Net"))).entries[0].condition
    cpu = torch.device("cpu")
    start = initial_checkpoint(condition, [0, 1])
    ensemble = Ensemble(condition, start, EAGER.build(condition, cpu), cpu)
    for step in (1, 2):
        list(ensemble.steps(step))
        assert not evaluation.measure(ensemble)["covariance"].any()
        assert ensemble.optimiser_state["second_moment"]["table.weight"].any()


def test_a_size_over_the_limit_is_refused_before_the_task_runs(project):
    (project.folder / "mine.py").write_text("raise SystemExit('it ran')")
    (path := project.folder / "big.toml").write_text(
        'operations = ["mine.py:it"]\nsizes = [7, 100000]'
    )
    with pytest.raises(UserError, match="100000 is outside the limits"):
        sweep.load(str(path))


def test_no_observable_can_take_the_name_of_a_column(own, project):
    tables = fss.load_tables("tiny", root=own.root)
    columns = {*tables.seeds, *tables.conditions, *tables.curves, *tables.single_seeds}
    assert {x for x in columns if not is_reserved(x)} <= {"held_out_right", "again"}
    (project.folder / "mine.py").write_text("def Campaign(network, data): return 1")
    with pytest.raises(UserError, match="name campaign is taken"):
        sweep.load(str(project.sweep(observables__custom=["mine.py:Campaign"])))
    function = f"{project.folder}/mine.py:Campaign"
    assert "name campaign is taken" in own.run("hpc.measure", "tiny", function, fails=True)


def test_an_observable_that_fails_later_fails_the_task_with_its_line(project):
    source = (
        "calls = []\ndef it(network, data):\n    calls.append(1)\n    return 1 / (3 - len(calls))"
    )
    (project.folder / "mine.py").write_text(source)
    output = project.train(project.sweep(observables__custom=["mine.py:it"]), fails=True)
    assert "mine.py, line 4, for seed 2 at step 25" in output


@pytest.mark.system
def test_any_column_can_be_an_axis(project):
    grid = {"weight_decays": [0.1, 1, 3], "scan__model__width": [8, 12, 16], "seeds": 4}
    project.train(project.sweep(model__kind="quadratic", fractions=[0.5, 0.6], **grid))
    assert {row["model.width"] for row in project.status()} == {8, 12, 16}
    axes = (
        "--size-column",
        "model.width",
        "--control-column",
        "Weight_Decay",
        "--rule",
        "resamples=50",
    )

    def grids(*source):
        project.run("fss.report", *source, *axes)
        written = json.loads((project.root / "report" / "verdict.json").read_text())["grids"]
        # Only a sweep knows the speeds with which the next step is priced.
        return [grid | {"next": None} for grid in written]

    found = grids()
    assert [judged["name"] for judged in found] == ["tiny/f=0.5", "tiny/f=0.6"]
    assert [x["size"] for x in found[0]["threshold"]["by_size"]] == [8, 12, 16]
    assert found == grids("--table", project.root / "tiny" / "seeds.csv")
    assert "no numeric column 'decay'" in project.run(
        "fss.report", "--control-column", "decay", fails=True
    )

    seeds = pd.read_csv(project.root / "tiny" / "seeds.csv").query("fraction == 0.5")
    seeds = seeds.assign(weights=21 * seeds["model.width"])
    curves = fss.run_chain(seeds, size="weights", control="weight_decay").curves
    means = seeds.groupby(["weights", "weight_decay"]).htc.mean()
    np.testing.assert_allclose(curves["mean"], means)
    with pytest.raises(UserError, match="differs between the seeds"):
        fss.run_chain(seeds, control="weight_norm")
    net = model.load("tiny", 7, 0.5, 0, weight_decay=1, scan={"model.width": 12}, root=project.root)
    assert net.decoder.in_features == 12


def test_through_slurm_with_an_interruption_and_an_edit_it_ends_the_same(
    slurm, project, gate, tmp_path_factory
):
    unbroken = Project(tmp_path_factory.mktemp("unbroken"))
    long = OWN | {"training__max_steps": 300, "training__log_every": 50}
    for trained in (project, unbroken):
        shutil.copy(DATA / "own" / "model.py", trained.folder)
    local = unbroken.start("hpc.submit", unbroken.sweep(**long), "--local", "--device", "cpu")
    flags = ("--partition", "a100", "--device", "cpu")
    gate.close()
    project.run("hpc.submit", project.sweep(**long), *flags)
    (project.folder / "model.py").write_text("raise SystemExit('edited')")
    gate.wait()
    project.run("hpc.cancel", "tiny")
    assert 0 < project.saved_step() < 300
    gate.open()
    project.run("hpc.resume")
    wait_for(lambda: not slurm.jobs())
    local.communicate()
    assert_same_results(project.files(), unbroken.files())
    assert (project.root / "report" / "report.md").exists()

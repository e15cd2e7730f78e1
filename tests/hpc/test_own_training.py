"""Options, variants, stopping and the spectrum through the commands, and what is refused."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import DATA, SAVING_RARELY, Project, assert_same_results

import fss
import model
from hpc.sweeps import sweep
from observables import UserError

EVERYTHING = {
    "operations": ["research.py:images"],
    "model__kind": "research.py:Net",
    "model__dropout": 0.1,
    "data__label_noise": 0.1,
    "observables__spectrum": False,
    "training__optimiser": "research.py:Window",
    "training__loss": "research.py:hinge",
    "training__schedule": "research.py:halving",
    "training__precision": "fp64",
}


@pytest.fixture
def project(project):
    shutil.copy(DATA / "own" / "research.py", project.folder)
    return project


def conditions(project, **changes):
    return [entry.condition for entry in sweep.load(str(project.sweep(**changes))).entries]


@pytest.mark.system
def test_a_scan_of_options_without_a_spectrum_is_trained_and_judged_by_accuracy(project):
    project.train(project.sweep(scan__model__options__nLayers=[1, 2], **EVERYTHING))
    scan = {"model.options.nLayers": 2}
    net = model.load("tiny", 7, 0.6, 0, scan=scan, root=project.root)
    assert len(net.hidden) == 4
    assert net(torch.zeros(1, 14, dtype=torch.float64)).shape == (1, 3)
    run = fss.load_trajectories("tiny", 7, 0.6, scan=scan, root=project.root)
    assert run.values["spectrum"].size == 0
    assert np.isnan(run.values["htc"]).all()
    assert (run.state == 1).all()
    for source in ((), ("--table", project.root / "tiny" / "seeds.csv")):
        assert "HTC" not in project.run("fss.report", *source, "--rule", "resamples=50")
        grids = json.loads((project.root / "report" / "verdict.json").read_text())["grids"]
        assert [x["name"].lower() for x in grids] == [
            f"tiny/model.options.nlayers={n}" for n in "12"
        ]


def test_stop_at_ends_each_seed_at_its_first_log_that_reaches_the_accuracy(project):
    common = {"operations": ["research.py:images"], "model__kind": "mlp", "training__log_every": 2}
    common |= {"seeds": 6, "data__probe_share": 0.1}
    project.train(project.sweep(name="whole", **common))
    whole = fss.load_trajectories("whole", 7, 0.6, root=project.root).values["test_accuracy"]
    level = float(np.median(whole.max(axis=1)))
    level = float(whole[whole >= level].min())  # One that is reached exactly.
    reaches = whole >= level
    expected = np.where(reaches.any(axis=1), reaches.argmax(axis=1) + 1, 50)
    assert expected.min() < 50
    # In the first root it is read off the longer run, and in the second it is trained.
    for root in (project.root, project.folder / "other"):
        project.train(project.sweep(training__stop_at=level, **common), "--root", root)
        seeds = fss.load_tables("tiny", root=root).seeds
        assert seeds["steps"].tolist() == (2 * expected).tolist()
        assert seeds["grok_step"].notna().tolist() == reaches.any(axis=1).tolist()
        np.testing.assert_allclose(seeds["test_accuracy"], whole[range(6), expected - 1])


def test_a_variant_has_its_own_weight_decays_and_options(project):
    variants = {
        "a": {"weight_decays": [0, 0.1], "model": {"options": {"nLayers": 3}}},
        "b": {"model": {"kind": "mlp"}},
    }
    model = {"model__kind": "research.py:Net", "model__options": {"nLayers": 2, "dropout": 0.5}}
    made = conditions(project, variants=variants, **model)
    assert [(x.weight_decay, x.model.options, x.is_plain) for x in made] == [
        (0, {"nLayers": 3, "dropout": 0.5}, True),
        (0.1, {"nLayers": 3, "dropout": 0.5}, True),
        (1, {}, False),
    ]


def test_a_width_is_limited_by_its_memory(project):
    wide = {"model__kind": "mlp", "model__width": 50_000}
    assert conditions(project, observables__spectrum=False, **wide)[0].features == 50_000
    with pytest.raises(UserError, match=r"GB of memory.*spectrum = false"):
        conditions(project, **wide)
    with pytest.raises(UserError, match="would need a file of"):
        conditions(
            project, model__kind="research.py:Net", model__width=10**6, model__options__nLayers=2
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"operations": ["research.py:three"]}, 'takes two tokens.* 3 tokens.*"decoder"'),
        ({"operations": ["research.py:images"], "model__kind": "decoder"}, "real numbers.*mlp"),
        ({"model__kind": "quadratic", "model__dropout": 0.1}, "has no dropout"),
        ({"model__layer_norm": False}, "cannot go without LayerNorm"),
        ({"model__options__depth": 2}, "for a class of your own"),
        ({"model__kind": "research.py:Net", "model__options__deep": 2}, "argument 'deep'"),
        ({"scan__model__options__depth": [1]}, "for a class of your own"),
        ({"model__kind": "research.py:Net", "scan__model__options__act": ["a"]}, r"\[variants\]"),
        ({"training__optimiser": "research.py:hooked", "scan__training__eps": [1]}, "no effect"),
        ({"training__optimiser": "muon"}, "not one of adamw, adam, sgd or FILE.py:NAME"),
        ({"training__stop_at": 98}, "outside its limits, 0 to 1"),
        ({"variants__a__weight_decays": []}, "variant a, weight_decays is empty"),
        ({"variants__a__seeds": 3}, "may hold weight_decays"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_its_cause(project, changes, message):
    with pytest.raises(UserError, match=message):
        conditions(project, **changes)


GLOBAL = """steps = []
class it(torch.optim.SGD):
    def __init__(self, parameters, rate, decay): super().__init__(parameters, rate)
    def step(self):
        steps.append(1)
        self.param_groups[0]["lr"] = 1 / len(steps)
        super().step()"""
CLASS = """class it(torch.nn.Linear):
    def __init__(self, inputs, classes, width, dropout=0.5): super().__init__(2, classes)"""


@pytest.mark.parametrize(
    ("setting", "source", "message"),
    [
        ("optimiser", "def it(ps, rate, decay):\n    return torch.optim.Foo(ps)", "line 3, when"),
        ("optimiser", "def it(ps, rate, decay): return ps", "must return a torch.optim"),
        ("optimiser", GLOBAL, "resumed run differed.*globals"),
        ("optimiser", GLOBAL.replace("1 / len(steps)", "1 / 0"), "line 7, in step 1: ZeroDiv"),
        ("loss", "def it(x, y): return torch.nn.functional.cross_entropy(x, y)", "reduction="),
        ("loss", "def it(x, y): return (x.argmax(1) != y).float()", "no gradient"),
        ("loss", "def it(x, y): return x[:, 0] - x.mean()", "only on its own logits"),
        ("loss", "def it(x, y): return x[:, 0].log()", "NaN"),
        ("schedule", "def it(step, last): return 1 / (last - step)", "line 2, at step 100 of"),
        ("schedule", "def it(step, last): return 1 - step / 50", "at least 0"),
        ("schedule", "def it(step, last): return torch.rand(())", "two calls"),
        (
            "operations",
            "def it(n): return torch.rand(9, 2), torch.zeros(8)",
            "a label or a row of them",
        ),
        ("operations", "def it(n): return torch.eye(9), torch.arange(9) / 0", "finite"),
        ("operations", "def it(n): return torch.eye(9).log(), torch.arange(9)", "finite"),
        ("operations", "def it(n): return torch.eye(9), torch.arange(9) - 1", "between 0 and"),
        ("kind", CLASS, "needs represent.*spectrum = false"),
        ("dropout", CLASS, "its own default, dropout = 0.5"),
    ],
)
def test_a_mistake_is_shown_before_anything_is_queued(project, setting, source, message):
    (project.folder / "mine.py").write_text(f"import torch\n{source}")
    changes = {
        "operations": {"operations": ["mine.py:it"], "model__kind": "mlp"},
        "kind": {"model__kind": "mine.py:it"},
        "dropout": {"model__kind": "mine.py:it", "model__dropout": 0},
    }.get(setting, {f"training__{setting}": "mine.py:it"})
    with pytest.raises(UserError, match=message):
        conditions(project, **changes)


@pytest.mark.system
def test_all_of_it_ends_the_same_after_a_signal(project, gate, tmp_path_factory):
    unbroken = Project(tmp_path_factory.mktemp("unbroken"))
    shutil.copy(project.folder / "research.py", unbroken.folder)
    long = EVERYTHING | {"training__max_steps": 300}
    unbroken.train(unbroken.sweep(**long))
    gate.close()
    running = project.start("hpc.submit", project.sweep(**long), "--local", "--device", "cpu")
    gate.wait()
    running.terminate()
    running.communicate()
    assert 0 < project.saved_step() < 300
    gate.open()
    (project.folder / "research.py").unlink()
    project.run("hpc.resume", "--local", *SAVING_RARELY)
    assert_same_results(project.files(), unbroken.files())


AS_STORED = [
    "--set",
    "protocol=paper",
    "--set",
    "observables={tail_logs=1,grok_logs=1,stop_logs=1}",
]


def test_the_stored_state_of_a_users_optimiser_trains_on(project):
    """The root holds 10 steps, and the expected loss is that of an unbroken run of 20."""
    shutil.copytree(DATA / "own-optimiser", project.folder, dirs_exist_ok=True)
    (project.folder / "root").rename(project.root)
    project.train("own.toml", *AS_STORED, "--set", "training.max_steps=20")
    assert fss.load_tables("own", root=project.root).provenance["first_step"].tolist() == [0, 10]
    run = fss.load_trajectories("own", 3, 0.5, root=project.root)
    assert run.values["train_loss"][1, -1] == pytest.approx(0.5902752954690191, rel=1e-9)

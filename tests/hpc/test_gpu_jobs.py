"""What submit and the workers do with a GPU, tried without a real one."""

import re

import pytest

from hpc.campaign import next_round
from hpc.jobs.resources import Options, Resources
from hpc.run import prices, profiles
from hpc.sweeps.sweep import load
from hpc.worker import pool, probe
from observables.experiment.axes import Axes
from observables.store import condition_file, manifest

ON_A_GPU = ("--local", "--device", "cuda", "--no-compile")
SHORT = {"model__kind": "mlp", "training__max_steps": 4, "training__log_every": 2}
LOSSES = """
import torch
from torch.nn.functional import cross_entropy

def indexed(logits, labels):
    return -logits.log_softmax(dim=1)[torch.arange(len(labels)), labels]

captured = []

def printing_now_and_then(logits, labels):
    losses = cross_entropy(logits, labels, reduction="none")
    if logits.is_cuda and torch.cuda.is_current_stream_capturing():
        captured.append(1)
        if len(captured) > 2:  # The self-check's two seeds are past.
            print(losses.mean().item())
    return losses

def wrong_on_a_gpu(logits, labels):
    assert not logits.is_cuda, "a mistake"
    return cross_entropy(logits, labels, reduction="none")
"""


@pytest.fixture
def gpu(project, on_a_pretend_gpu):
    """Give the workers of `project` a pretend GPU, which must load before torch does."""
    project.env |= on_a_pretend_gpu | {"GROKFSS_NO_FORKS": "1"}


def sweep_with(project, source, **changes):
    (project.folder / "mine.py").write_text(source)
    path = project.sweep(**SHORT | changes)
    lines = path.read_text().splitlines(keepends=True)
    unused = ("model.heads", "model.feedforward", "model.layers")
    path.write_text("".join(line for line in lines if not line.startswith(unused)))
    return path


def last_attempt(project):
    return condition_file.read_provenance(project.files()[0])[-1]


@pytest.mark.parametrize("loss", ["indexed", "printing_now_and_then"])
def test_a_loss_that_only_a_capture_refuses_trains_without_the_graph(project, gpu, loss):
    sweep = sweep_with(project, LOSSES, training__loss=f"mine.py:{loss}")
    assert "running without CUDA graphs" in project.run("hpc.submit", sweep, *ON_A_GPU)
    attempt = last_attempt(project)
    assert attempt["device"] == "Pretend A100"
    assert attempt["last_step"] == 4
    assert not attempt["cuda_graphs"]


def test_a_loss_that_also_fails_outside_a_graph_is_blamed(project, gpu):
    sweep = sweep_with(project, LOSSES, training__loss="mine.py:wrong_on_a_gpu")
    output = project.run("hpc.submit", sweep, *ON_A_GPU, fails=True)
    assert "mine.py, line 19, as the loss: AssertionError: a mistake" in " ".join(output.split())


WHOLE = "GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-d)"
DIVIDED = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-a)
  MIG 3g.20gb     Device  0: (UUID: MIG-b)
  MIG 3g.20gb     Device  1: (UUID: MIG-c)"""


@pytest.mark.parametrize(
    ("visible", "listing", "count", "expected"),
    [
        ("MIG-b,MIG-c", DIVIDED, 1, ["MIG-b", "MIG-c"]),
        ("MIG-c", DIVIDED, 1, ["MIG-c"]),
        (None, f"{DIVIDED}\n{WHOLE}", 2, ["MIG-b", "MIG-c", "GPU-d"]),
        (None, WHOLE, 1, ["0"]),
        ("2,5,99", WHOLE, 2, ["2", "5"]),
    ],
)
def test_each_mig_slice_gets_a_worker(project, monkeypatch, visible, listing, count, expected):
    project.stand_in("nvidia-smi", f"echo '{listing}'")
    monkeypatch.setenv("PATH", project.env["PATH"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(probe, "machine", lambda _: probe.Machine("cuda", "A100", count, True, ""))
    assert [slot.gpus for slot in pool.slots("auto", [], cores=4)] == expected


PRECISE = """
import torch
torch.backends.cuda.matmul.allow_tf32 = True

def uses_tf32(network, data):
    return torch.backends.cuda.matmul.allow_tf32 + 2 * torch.backends.cudnn.allow_tf32
"""


@pytest.mark.parametrize(("precision", "flags"), [("fp32", 0), ("tf32", 3)])
def test_products_and_convolutions_have_the_recorded_precision_whatever_a_file_sets(
    project, gpu, precision, flags
):
    changes = {"training__precision": precision, "observables__custom": ["mine.py:uses_tf32"]}
    project.run("hpc.submit", sweep_with(project, PRECISE, **changes), *ON_A_GPU)
    (path,) = project.files()
    logs = condition_file.read(path, condition_file.read_condition(path)).trajectories.values
    assert last_attempt(project)["precision"] == precision
    assert (logs["uses_tf32"] == flags).all()


@pytest.mark.system
def test_dropout_in_bf16_is_recorded_as_the_fp32_in_which_it_runs(project):
    sweep = project.sweep(model__dropout=0.1, training__precision="bf16", training__max_steps=25)
    assert "bf16 was asked for, but fp32 is in force" in project.train(sweep)
    assert last_attempt(project)["precision"] == "fp32"


DEVICES = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, tokens, classes, width):
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.decoder = nn.Linear(width, classes)
        self.plain = torch.eye(width)
        self.scalar = torch.tensor(2.0)
        self.register_buffer("kept", torch.eye(width))

    def represent(self, pairs):
        x = self.embedding(pairs).sum(dim=1)
        return EXPRESSION

    def forward(self, pairs):
        return self.decoder(self.represent(pairs))

def weighted(logits, labels):
    weights = torch.ones(logits.shape[1])
    return nn.functional.cross_entropy(logits, labels, weights, reduction="none")

def adamw(parameters, learning_rate, weight_decay):
    return torch.optim.AdamW(parameters, learning_rate, weight_decay=weight_decay)

class Noisy(torch.optim.SGD):
    def __init__(self, parameters, learning_rate, weight_decay):
        super().__init__(parameters, learning_rate)

    def step(self):
        for x in self.param_groups[0]["params"]:
            x.grad += torch.randn(x.shape)
        super().step()
"""
OWN_CLASS = {"model__kind": "mine.py:Net"}


@pytest.mark.parametrize(
    ("expression", "changes", "line"),
    [
        ("x * self.plain[0]", {}, 16),
        ("x @ self.plain", {}, 16),
        ("x + self.plain[pairs[:, 0]]", {}, 16),
        ("x + torch.arange(8)", {}, 16),
        ("x @ self.kept * self.scalar", {}, None),
        ("x @ self.plain.to(x.device)", {}, None),
        ("x[:, torch.arange(8)]", {}, None),
        ("x * torch.ones(1, device=x.device).item()", {}, None),  # `meta` has no values.
        ("x", {"training__loss": "mine.py:weighted"}, 23),
        ("x", {"training__optimiser": "mine.py:Noisy"}, 34),
        ("x", {"training__optimiser": "mine.py:adamw"}, None),
    ],
)
def test_a_tensor_that_stays_on_the_cpu_is_found_with_its_line(project, expression, changes, line):
    source = DEVICES.replace("EXPRESSION", expression)
    (entry,) = load(str(sweep_with(project, source, **OWN_CLASS, **changes))).entries
    assert entry.gpu_obstacle.startswith(f"mine.py, line {line},") == bool(line)
    assert bool(entry.gpu_obstacle) == bool(line)


@pytest.mark.system
def test_such_a_class_trains_on_cpus_and_is_never_sent_to_a_gpu(project):
    sweep = sweep_with(project, DEVICES.replace("EXPRESSION", "x @ self.plain"), **OWN_CLASS)
    for place in (("--partition", "a100"), ("--local", "--device", "cuda")):
        assert "register_buffer" in project.run("hpc.submit", sweep, *place, fails=True)
    assert not project.root.exists()
    project.run("hpc.submit", sweep, "--site", "cpu", "--dry-run")
    project.train(sweep)
    assert project.states() == ["done"]
    assert "x @ self.plain" in project.run("hpc.resume", "--site", "a100", fails=True)


ONE_BY_ONE = """
import time
import torch

def adamw(parameters, learning_rate, weight_decay):
    return torch.optim.AdamW(parameters, learning_rate, weight_decay=weight_decay)

def slow(network, data):
    time.sleep(0.1)
    return 0
"""
ON_AN_A100 = Resources(profiles.load("a100"), Options())


def papers_model(project, line):
    (project.folder / "mine.py").write_text(ONE_BY_ONE)
    path = project.folder / "one.toml"
    path.write_text(f"primes = [53]\nfractions = [0.5]\n{line}\n")
    return path


@pytest.mark.parametrize(
    ("line", "least", "most"),
    [
        # For 50 seeds the host took 265 ms on gradients, and 93 ms on optimisers. A plain loop
        # does both, and may be priced at half or twice their sum.
        ("model.dropout = 0.1", 0.18, 0.72),
        ('training.optimiser = "mine.py:adamw"', 0.18, 0.72),
        ('observables.custom = ["mine.py:slow"]', 50 * 0.1 / 25, float("inf")),
        ("", 0, 0.005),
    ],
)
def test_the_hosts_time_is_in_the_price_of_a_sweep_and_of_a_campaign(project, line, least, most):
    manifest.write(project.root, load(str(papers_model(project, line))))
    (entry,) = manifest.read(project.root, "one").entries
    steps = entry.condition.training.max_steps
    price = prices.estimate(project.root, {entry: 1}, ON_AN_A100)
    assert least < 3600 * price.total / steps < most
    rates = next_round._assumed_rates(project.root, [entry], Axes(), ON_AN_A100)
    in_a_campaign = rates.hours(53, entry.condition, entry.seeds * steps) - rates.start_up
    assert in_a_campaign == pytest.approx(price.total)
    remarks = prices.remarks(project.root, {entry: 1}, ON_AN_A100)
    assert bool(re.search("mostly idle", "".join(remarks))) == bool(line)


@pytest.mark.parametrize("flags", [["--dry-run"], []])
def test_submit_advises_cpus_where_a_gpu_would_wait(project, any_slurm, flags):
    sweep = papers_model(project, "model.dropout = 0.1")
    output = project.run("hpc.submit", sweep, "--partition", "closed", *flags)
    assert re.search(r"mostly idle.* GPU-hours, or .* core-hours .* --site cpu", output)
    assert "idle" not in project.run("hpc.submit", sweep, "--site", "cpu", "--dry-run")

"""Each kind of task, network and training against a plain loop, and across an interruption."""

import math
import runpy
import shutil

import numpy as np
import pytest
import torch
from helpers import DATA, dotted, tiny_condition
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from hpc.sweeps import sweep
from model import plain, task
from model.backends import EAGER, in_groups, self_check
from model.backends.choice import Chooser
from model.ensemble import initial_checkpoint
from model.reference import initial_network, tensors_of
from model.trainer import Trainer
from model.weights import unstack
from observables.experiment.condition import Condition
from observables.store import condition_file
from observables.store.condition_file import Contents
from observables.trajectory import Trajectories

CPU = torch.device("cpu")
STEPS = 12
SOURCE = DATA / "own" / "research.py"
OWN = runpy.run_path(str(SOURCE))
COMMON = {"max_steps": STEPS, "log_every": 4, "eps": 1e-3}
CASES = [
    "kind=decoder layers=2",
    "kind=decoder task=three layers=3 layer_norm=false activation=relu",
    "kind=decoder task=four final_norm=false sampling=full",
    "kind=decoder task=squares layers=2",
    "kind=decoder dropout=0.2 optimiser=Window",
    "kind=decoder precision=fp64 schedule=cosine warmup_steps=3",
    "kind=mlp layers=2 width=10 label_noise=0.3",
    "kind=mlp task=images loss=hinge optimiser=sgd sampling=epochs",
    "kind=mlp task=images precision=fp64 spectrum=false label_noise=0.3 split=per-seed",
    "kind=mlp task=three dropout=0.5 schedule=linear",
    "kind=mlp layers=2 optimiser=Both schedule=halving",
    "kind=Net task=images dropout=0.3",
    "kind=Net task=three optimiser=hooked clip_norm=0.1 spectrum=false",
    "kind=Net optimiser=Noisy precision=fp64",
    "kind=transformer dropout=0.1",
    "kind=transformer loss=hinge",
    "kind=transformer optimiser=rmsprop schedule=cosine precision=fp64",
    "kind=quadratic loss=hinge schedule=halving",
    "kind=quadratic optimiser=hooked precision=fp64",
    "kind=Recurrent schedule=cosine",
    "kind=Normalised optimiser=sgd momentum=0.9",
    "kind=Branching",
    "kind=Complex clip_norm=0.5",
    "kind=Complex precision=fp64",
    "kind=Normalised optimiser=Sharp",
    "kind=mlp optimiser=lbfgs sampling=full",
    "kind=transformer optimiser=Late",
    "kind=mlp task=teacher tolerance=1.0",
    "kind=Net task=teacher loss=huber tolerance=1.0",
    "kind=quadratic task=angles loss=mse tolerance=1.0",
    "kind=decoder task=digits",
    "kind=Recurrent task=digits",
    "kind=mlp task=one_class",
]


def condition_of(project, case):
    """Load a tiny sweep with the case's settings, in which a name from `OWN` is the user's."""
    shutil.copy(SOURCE, project.folder)
    values = dict(pair.split("=") for pair in case.split())
    changes = {"weight_decays": [0.1], "operations": [values.pop("task", "div")]}
    changes["operations"] = [f"research.py:{x}" if x in OWN else x for x in changes["operations"]]
    tiny = tiny_condition()
    for key, text in (COMMON | values).items():
        (section,) = (
            x for x in ("data", "model", "training", "observables") if key in vars(getattr(tiny, x))
        )
        value = f"research.py:{text}" if text in OWN else {"false": False}.get(text, text)
        kind = type(tiny.setting(f"{section}.{key}"))
        changes[f"{section}__{key}"] = kind(value)
    return sweep.load(str(project.sweep(**changes))).entries[0].condition


def own_definition(setting):
    return OWN.get(setting.partition(":")[2].partition("@")[0])


def plain_loop(condition, seed):
    """Train one seed as a researcher would, and return the network and its last log."""
    training = condition.training
    network = initial_network(condition, seed)
    rows = torch.from_numpy(task.examples(condition)[task.split_order(condition, seed)])
    names, parameters = map(list, zip(*network.named_parameters(), strict=True))
    rate = training.learning_rate
    decay = condition.weight_decay
    if make := own_definition(training.optimiser):
        optimiser = make(parameters, rate, decay, *[names] * (make is OWN["Both"]))
    elif training.optimiser == "sgd":
        optimiser = torch.optim.SGD(parameters, rate, training.momentum, weight_decay=decay)
    else:
        optimiser = torch.optim.AdamW(parameters, rate, eps=training.eps, weight_decay=decay)
    factor = {
        "constant": lambda taken: 1,
        "cosine": lambda taken: math.cos(math.pi * taken / STEPS / 2) ** 2,
        "linear": lambda taken: 1 - taken / STEPS,
    }.get(training.schedule, lambda taken: own_definition(training.schedule)(taken + 1, STEPS))
    warm_up = training.warmup_steps or 1
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda taken: factor(taken) * min(1, (taken + 1) / warm_up)
    )
    inputs = rows[:, : condition.inputs]
    inputs = inputs.long() if condition.tokens else inputs
    labels = rows[:, condition.inputs :]
    labels = labels if condition.is_regression else labels.long().squeeze(1)

    def outputs_of(chosen):
        outputs = network(inputs[chosen])
        return outputs.view(len(outputs), *labels.shape[1:], -1) if "digits" in name else outputs

    def loss_of(chosen):
        outputs = outputs_of(chosen)
        if loss := own_definition(training.loss):
            return loss(outputs, labels[chosen]).mean()
        if not condition.is_regression:
            return functional.cross_entropy(outputs.movedim(-1, 1), labels[chosen])
        squares = (outputs - labels[chosen]).square()
        return squares.sum(dim=1).mean() if training.loss == "mse" else squares.mean()

    def accuracy_of(chosen):
        if condition.is_regression:
            spread = (labels - labels.mean(dim=0)).norm(dim=1).square().mean().sqrt()
            errors = (outputs_of(chosen) - labels[chosen]).norm(dim=1)
            return (errors < condition.observables.tolerance * spread).double().mean()
        are_right = outputs_of(chosen).argmax(dim=-1) == labels[chosen]
        return are_right.view(len(are_right), -1).all(dim=1).double().mean()

    name = condition.operation
    needs_closure = make in (OWN["Sharp"], OWN["lbfgs"])
    for step, indices in enumerate(task.batch_indices(condition, seed, 0, STEPS), start=1):

        def closure(indices=indices):
            optimiser.zero_grad()
            with torch.enable_grad():
                loss = loss_of(indices)
            loss.backward()
            if training.clip_norm:
                torch.nn.utils.clip_grad_norm_(parameters, training.clip_norm)
            return loss

        torch.manual_seed(int(task.draw(seed, task.DROPOUT, step, 1)[0]))
        closure()
        torch.manual_seed(int(task.draw(seed, task.OPTIMISER, step, 1)[0]))
        optimiser.step(*[closure] * needs_closure)
        scheduler.step()
    network.eval()
    log = {}
    train, _, test = condition.split_sizes
    for examples, part in (("train", slice(train)), ("test", slice(-test, None))):
        log[f"{examples}_loss"] = loss_of(part).item()
        log[f"{examples}_accuracy"] = accuracy_of(part).item()
    return network, log


def finish(trajectories, checkpoint, kernels, **options):
    trainer = Trainer(trajectories, checkpoint, kernels, CPU, keep="all", **options)
    while not trainer.finished:
        trainer.advance()
    (final,) = trainer.take_kept()
    trainer.close()
    return final


def bits(arrays, row=slice(None)):
    return {name: x[row].tobytes() for name, x in arrays.items()}


@pytest.mark.parametrize("case", CASES)
def test_it_matches_a_plain_loop_and_ends_the_same_after_an_interruption(project, case):
    condition = condition_of(project, case)
    kernels = Chooser(condition, CPU, compile=False).choose().kernels
    unbroken = Trajectories.empty(condition, 3)
    final = finish(unbroken, None, kernels)

    network, log = plain_loop(condition, 2)
    stacked = {name: torch.from_numpy(x) for name, x in final.weights.items()}
    ours = unstack(stacked, 2, condition.model.architecture)
    # Muon works in bf16.
    tolerance = 1e-3 if "Both" in case else 1e-5
    if "fp64" in case:
        tolerance = 1e-10
    torch.testing.assert_close(ours, tensors_of(network), rtol=tolerance, atol=tolerance)
    assert {name: unbroken.values[name][2, -1] for name in log} == pytest.approx(
        log, 10 * tolerance
    )
    assert sum(weight.numel() for weight in ours.values()) == condition.parameters
    assert kernels.backend == ("plain" if condition.is_plain else "eager")
    assert kernels.precision == ("fp64" if "fp64" in case else "fp32")

    broken = Trajectories.empty(condition, 3)
    trainer = Trainer(broken, None, kernels, CPU)
    while trainer.step < 6:
        trainer.advance(lambda: trainer.step == 6)
    path = project.folder / "x.h5"
    condition_file.write(path, Contents(broken, [trainer.checkpoint()], []))
    trainer.close()
    stored = condition_file.read(path, condition)
    resumed = finish(stored.trajectories, *stored.checkpoints, kernels)
    assert bits(stored.trajectories.values) == bits(unbroken.values)
    assert bits(resumed.arrays) == bits(final.arrays)


@pytest.mark.parametrize("case", [CASES[0], CASES[4], CASES[6], CASES[11], CASES[13], CASES[20]])
def test_a_seed_does_not_depend_on_the_others(project, case):
    condition = condition_of(project, case)
    kernels = EAGER.build(condition, CPU)
    many, few = (
        plain.in_this_process(condition, initial_checkpoint(condition, seeds), kernels, CPU)
        for seeds in ([4, 0, 9], [9])
    )
    for ensemble in (many, few):
        list(ensemble.steps(4))
    many.keep([9, 4])
    for ensemble in (many, few):
        list(ensemble.steps(STEPS))
    assert bits(many.checkpoint().weights, 0) == bits(few.checkpoint().weights, 0)


def test_several_cores_share_the_seeds_of_a_users_optimiser(project, monkeypatch):
    condition = condition_of(project, "kind=mlp optimiser=Window dropout=0.1")
    monkeypatch.setattr(type(condition), "useful_cores", lambda *_: 2)
    kernels = EAGER.build(condition, CPU)
    alone, shared = (
        finish(Trajectories.empty(condition, 4), None, kernels, cores=cores) for cores in (1, 2)
    )
    assert bits(alone.arrays) == bits(shared.arrays)


@pytest.mark.parametrize("kind", ["decoder", "mlp"])
def test_seeds_that_pass_one_by_one_match_the_reference(kind, monkeypatch):
    monkeypatch.setattr(in_groups, "_NUMBERS_AT_ONCE", 1)
    condition = tiny_condition(model__kind=kind, model__layers=2, training__max_steps=5)
    kernels = EAGER.build(condition, CPU)
    self_check.verify(condition, kernels, CPU)
    pair, lone = (finish(Trajectories.empty(condition, n), None, kernels) for n in (2, 1))
    assert bits(pair.arrays, 0) == bits(lone.arrays, 0)


@given(st.integers(1, 99), st.integers(10, 80), st.sampled_from(["shared", "per-seed"]))
def test_label_noise_redraws_its_share_of_the_training_labels_and_no_others(noise, percent, split):
    clean = tiny_condition(101, percent / 100, data__split=split)
    noisy = clean.with_settings(dotted({"data__label_noise": noise / 100}))
    true, given_rows = (task.examples(x)[task.split_order(x, 3)] for x in (clean, noisy))
    train, _, _ = clean.split_sizes
    np.testing.assert_array_equal(true[:, :2], given_rows[:, :2])
    np.testing.assert_array_equal(true[train:], given_rows[train:])
    # One redrawn label in 101 comes out as it was.
    redrawn = train * noise // 100
    wrong = (true != given_rows).sum()
    assert redrawn * 0.97 - 3 <= wrong <= redrawn


@pytest.mark.parametrize("name", ["batched-moments", "steps-taken"])
def test_a_stored_checkpoint_with_dropout_trains_on(name):
    """Each holds 10 steps. The expected loss is that of 20 unbroken ones, by batched AdamW."""
    settings = {"model.kind": "mlp", "model.width": 6, "model.layers": 1, "model.dropout": 0.2}
    settings |= {"training.precision": "fp64", "training.batch_size": 8, "training.max_steps": 20}
    settings |= {"training.log_every": 10, "training.learning_rate": 0.01}
    condition = Condition("add", 5, 0.6).with_settings(settings | {"observables.spectrum": False})
    stored = condition_file.read(DATA / "plain-path" / f"{name}.h5", condition)
    finish(stored.trajectories, *stored.checkpoints, EAGER.build(condition, CPU))
    assert stored.trajectories.values["train_loss"][1, -1] == pytest.approx(1.50386335651, 1e-9)

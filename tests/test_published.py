"""The published experiments of docs/experiments.md reproduce the results they are known for."""

import re

import numpy as np
import pytest
from helpers import CHECKOUT

import fss


@pytest.fixture
def project(project):
    page = (CHECKOUT / "docs" / "experiments.md").read_text()
    for name, text in re.findall(r"```\w+ \w+:(\S+)\n(.*?)```", page, re.DOTALL):
        (project.folder / name).write_text(text)
    return project


def first_steps_above(run, name, level=0.98):
    passed = run.values[name] >= level
    assert passed.any(axis=1).all()
    return run.steps[passed.argmax(axis=1)]


@pytest.mark.system
def test_the_decoders_sweep_file_starts_to_learn(project):
    """CI runs this in place of the whole reproduction below."""
    project.train("division.toml", "--seeds", 1, "--set", "training.max_steps=50")
    run = fss.load_trajectories("division", 97, 0.5, root=project.root)
    assert run.values["train_loss"][0, -1] < np.log(97)


@pytest.mark.evidence
def test_the_decoder_groks_modular_division(project):
    project.train("division.toml", "--seeds", 1)
    run = fss.load_trajectories("division", 97, 0.5, root=project.root)
    (fitted,) = first_steps_above(run, "train_accuracy")
    (generalised,) = first_steps_above(run, "test_accuracy")
    assert run.values["test_accuracy"][0, run.steps <= fitted].max() < 0.2
    assert generalised > 3 * fitted


@pytest.mark.evidence
def test_nandas_network_generalises_when_it_does_in_their_code(project):
    """There the test loss falls below 0.1 near step 440."""
    project.train("nanda", "--seeds", 1, "--set", "training.max_steps=600")
    run = fss.load_trajectories("nanda", 113, 0.6, root=project.root)
    (test_loss,) = run.values["test_loss"]
    assert test_loss[-1] < 0.1
    assert run.steps[test_loss < 0.1][0] == pytest.approx(440, rel=0.25)


@pytest.mark.evidence
def test_sparse_parity_groks_when_it_does_in_a_separate_implementation(project):
    """That passed 98% in training at steps 740 to 1,090, and held out at 4,030 to 4,380."""
    project.train("parity.toml")
    run = fss.load_trajectories("parity", 40, 0.5, root=project.root)
    fitted = first_steps_above(run, "train_accuracy")
    generalised = first_steps_above(run, "test_accuracy")
    assert 740 <= np.median(fitted) <= 1090
    assert np.median(generalised) == pytest.approx(4200, rel=0.15)
    assert run.values["test_accuracy"][:, run.steps <= fitted.min()].max() < 0.6


@pytest.mark.system
def test_the_quadratic_network_and_the_polynomial_that_does_not_generalise(project):
    """Doshi passes 98% at step 40, and Power et al. found that this cubic never generalises."""
    project.train("doshi.toml", "--operations", "add", "tasks.py:cubic")
    add = fss.load_trajectories("doshi", 97, 0.5, operation="add", root=project.root)
    cubic = fss.load_trajectories("doshi", 97, 0.5, operation="tasks.py:cubic", root=project.root)
    assert first_steps_above(add, "test_accuracy") == pytest.approx([40, 40], abs=4)
    assert cubic.values["train_accuracy"][:, -1].min() > 0.5
    assert cubic.values["test_accuracy"].max() < 0.05

"""`pytest --noconftest tests/model/test_cuda.py` needs only torch, numpy, scipy, h5py, pytest."""

import dataclasses
import gc
from functools import partial

import numpy as np
import pytest
import torch

from model import device as devices
from model.backends import COMPILED, EAGER, TRITON, self_check
from model.backends.choice import Chooser
from model.ensemble import initial_checkpoint
from model.plain import PlainEnsemble
from model.trainer import Trainer
from observables.experiment.condition import Condition
from observables.trajectory import SeedState, Trajectories

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda")


def paper(p, precision):
    settings = {"training.precision": precision, "training.max_steps": 50}
    return Condition("add", p, 0.4).with_settings(settings)


def trainer_of(trajectories, checkpoint=None, backend="triton", device=CUDA):
    choice = Chooser(trajectories.condition, device).choose(backend)
    assert (choice.kernels.backend, choice.warnings) == (backend, ())
    assert choice.kernels.replayed == (device == CUDA)
    return Trainer(trajectories, checkpoint, choice.kernels, device)


def finish(trainer):
    while not trainer.finished:
        trainer.advance()
    return trainer.trajectories


def assert_close(first, second, tolerance, seeds=slice(None)):
    for name in ("train_loss", "test_loss", "weight_norm", "htc"):
        actual = first.values[name][seeds]
        expected = second.values[name][seeds]
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.fixture(scope="module")
def on_cpu():
    empty = Trajectories.empty(paper(53, "fp32"), 3)
    return finish(trainer_of(empty, None, "eager", torch.device("cpu")))


@pytest.mark.parametrize(
    ("backend", "precision", "tolerance"),
    [
        ("triton", "tf32", 0.02),
        ("triton", "bf16", 0.1),
        ("eager", "fp32", 2e-3),
        ("compiled", "fp32", 2e-3),
        ("compiled", "tf32", 0.02),
        ("compiled", "bf16", 0.1),
    ],
)
def test_graph_replay_agrees_with_the_cpu(on_cpu, backend, precision, tolerance):
    trainer = trainer_of(Trajectories.empty(paper(53, precision), 3), None, backend)
    assert_close(finish(trainer), on_cpu, tolerance)


@pytest.mark.parametrize(
    ("backend", "precision", "tolerance"),
    [("triton", "tf32", 0), ("triton", "bf16", 0), ("compiled", "fp32", 2e-3)],
)
def test_resuming_and_dropping_a_seed_leave_the_others_alone(backend, precision, tolerance):
    condition = paper(53, precision).with_settings({"training.max_steps": 150})
    unbroken = finish(trainer_of(Trajectories.empty(condition, 3), None, backend))
    first = trainer_of(Trajectories.empty(condition, 3), None, backend)
    first.advance(lambda: first.step == 10)
    checkpoint = first.checkpoint()
    checkpoint.arrays["weights/position"][1] = np.inf
    resumed = finish(trainer_of(first.trajectories, checkpoint, backend))
    assert resumed.state[1] == SeedState.DIVERGED
    assert_close(resumed, unbroken, max(tolerance, 1e-12), [0, 2])


@pytest.mark.parametrize("sampling", ["replacement", "full"])
def test_a_generalised_start_captures_a_new_graph_at_its_switch(sampling):
    settings = {"start.fraction": 0.6, "start.steps": 10, "training.sampling": sampling}
    condition = paper(53, "tf32").with_settings(settings | {"training.max_steps": 25})
    on_card = finish(trainer_of(Trajectories.empty(condition, 3)))
    on_host = trainer_of(Trajectories.empty(condition, 3), None, "eager", torch.device("cpu"))
    assert_close(on_card, finish(on_host), 0.02)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_fifty_seeds_that_fall_to_five_keep_their_bits(precision):
    """torch's reductions order their sums by the number of seeds, so a log's last digits vary."""
    condition = paper(53, precision)
    kept = [3, 10, 11, 30, 49]
    trainers = [trainer_of(Trajectories.empty(condition, 50)) for _ in range(2)]
    for trainer in trainers:
        trainer.advance(lambda trainer=trainer: trainer.step == 10)
    trainers[1] = trainer_of(trainers[1].trajectories, trainers[1].checkpoint().only(kept))
    for trainer in trainers:
        trainer.advance()
    fifty, five = (trainer.checkpoint().only(kept) for trainer in trainers)
    for name, array in fifty.arrays.items():
        np.testing.assert_array_equal(array, five.arrays[name], err_msg=name)
    assert_close(*(trainer.trajectories for trainer in trainers), 1e-6, kept)


SMALL = {"model.width": 32, "model.layers": 1, "model.feedforward": 128}


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize(
    ("backend", "changes"),
    [
        (TRITON, {}),
        (TRITON, {"training.sampling": "full"}),
        (TRITON, {"model.final_norm": False}),
        (TRITON, SMALL),
        (TRITON, SMALL | {"model.activation": "relu", "training.loss": "mse"}),
        (COMPILED, {}),
        (EAGER, {}),
        (EAGER, {"model.kind": "quadratic", "training.sampling": "full"}),
    ],
    ids=lambda value: getattr(value, "name", None) or ",".join(value),
)
def test_a_healthy_backend_is_far_inside_the_self_checks_limits(backend, changes, precision):
    condition = self_check.stand_in(paper(53, precision).with_settings(changes))
    devices.set_precision(precision, CUDA)
    kernels = backend.build(condition, CUDA)
    share = max(error / limit for _, error, limit in self_check.errors(condition, kernels, CUDA, 4))
    print(f"The worst error is {share:.0%} of its limit.")
    assert share < 0.5
    self_check.verify(condition, dataclasses.replace(kernels, replayed=True), CUDA, 20)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("fault", ["a warp's rows", "the last class", "sums in any order"])
def test_the_self_check_catches_a_planted_fault(fault, precision):
    condition = self_check.stand_in(paper(53, precision))
    good = TRITON.build(condition, CUDA)

    def step(weights, first, second, batch, rates):
        batch = batch.clone()
        if fault == "a warp's rows":
            batch[:, :8] = batch[:, 8:16]
        elif fault == "the last class":  # It lies in the last turn of the loop over classes.
            batch[..., 2].clamp_(max=127)
        else:
            batch = batch[:, torch.randperm(batch.shape[1])].contiguous()
        return good.step(weights, first, second, batch, rates)

    message = "two runs" if fault == "sums in any order" else "the gradient of"
    with pytest.raises(self_check.DisagreementError, match=message):
        self_check.verify(condition, dataclasses.replace(good, step=step), CUDA, 20)


@pytest.mark.parametrize(("p", "seeds"), [(23, 50), (53, 50), (113, 8), (397, 50)])
def test_the_self_check_needs_no_more_memory_than_the_task(p, seeds):
    def peak_bytes(work):
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before

    condition = paper(p, "tf32")
    kernels = Chooser(condition, CUDA).choose().kernels
    stand_in = self_check.stand_in(condition)
    checked = self_check.affordable_seeds(condition, seeds, CUDA)
    training = peak_bytes(lambda: finish(trainer_of(Trajectories.empty(condition, seeds))))
    for variant in (kernels, dataclasses.replace(kernels, replayed=False)):
        assert peak_bytes(partial(self_check.verify, stand_in, variant, CUDA, checked)) <= training


@pytest.mark.parametrize("sampling", ["replacement", "epochs"])
def test_nothing_between_logs_waits_for_the_card(sampling):
    settings = {"training.max_steps": 500, "training.sampling": sampling}
    trainer = trainer_of(Trajectories.empty(paper(113, "tf32").with_settings(settings), 50))
    trainer.advance()
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        for _ in range(5):
            trainer.advance()
    calls = [event.name for event in profile.events()]
    assert calls.count("cudaGraphLaunch") == 125
    assert "cudaStreamSynchronize" not in calls


@pytest.mark.parametrize("p", [397, 1259])
def test_fifty_seeds_fit_a_40_gb_card(p):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    trained = finish(trainer_of(Trajectories.empty(paper(p, "tf32"), 50)))
    assert (trained.state == SeedState.COMPLETED).all()
    assert torch.cuda.max_memory_reserved() < 36e9


@pytest.mark.parametrize("kind", ["decoder", "mlp", "quadratic"])
@pytest.mark.parametrize("changes", [{}, {"training.precision": "fp64"}], ids=str)
def test_the_other_networks_pass_their_self_check_in_a_graph(kind, changes):
    condition = paper(53, "tf32").with_settings({"model.kind": kind} | changes)
    assert Chooser(condition, CUDA).choose().kernels.replayed


def test_dropout_depends_only_on_the_seed_and_the_step():
    condition = paper(53, "fp64").with_settings({"model.kind": "mlp", "model.dropout": 0.5})
    kernels = Chooser(condition, CUDA).choose().kernels
    weights = []
    for seeds in ([0, 1, 2], [2]):
        ensemble = PlainEnsemble(condition, initial_checkpoint(condition, seeds), kernels, CUDA)
        list(ensemble.steps(5))
        weights.append(ensemble.judged_weights["decoder.weight"][-1])
    torch.testing.assert_close(*weights)

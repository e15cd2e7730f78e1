"""`pytest --noconftest tests/model/test_cuda.py` needs only torch, numpy, scipy, h5py, pytest."""

import numpy as np
import pytest
import torch

from model.backends.choice import Chooser
from model.trainer import Trainer
from observables.condition import Condition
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


def assert_close(ours, theirs, tolerance, seeds=slice(None)):
    for name in ("train_loss", "test_loss", "weight_norm", "htc"):
        found, expected = ours.values[name][seeds], theirs.values[name][seeds]
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=name)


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

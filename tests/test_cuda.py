"""`pytest --noconftest tests/test_cuda.py` needs only torch, numpy, scipy, h5py and pytest."""

import numpy as np
import pytest
import torch

from model import fast_path
from model.trainer import Trainer
from observables.settings import Condition
from observables.trajectory import SeedState, Trajectories

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda")


def paper(p, precision):
    settings = {"training.precision": precision, "training.max_steps": 50}
    return Condition("add", p, 0.4).with_settings(settings)


def trainer_of(trajectories, checkpoint=None, device=CUDA):
    cuda = device == CUDA
    path = fast_path.choose(trajectories.condition, device, compiled=cuda)
    assert path.warnings == ()
    assert path.kernels.replayed == cuda
    return Trainer(trajectories, checkpoint, path.kernels, device, overlap=cuda)


def finish(trainer):
    while not trainer.finished:
        trainer.advance()
    return trainer.trajectories


def assert_close(ours, theirs, tolerance, seeds=slice(None)):
    for name in ("train_loss", "test_loss", "weight_norm", "htc"):
        found, expected = ours.values[name][seeds], theirs.values[name][seeds]
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 2e-3), ("tf32", 0.02), ("bf16", 0.1)]
)
def test_compiled_graph_replay_agrees_with_the_cpu(precision, tolerance):
    on_cpu = finish(trainer_of(Trajectories.empty(paper(53, "fp32"), 3), None, torch.device("cpu")))
    assert_close(finish(trainer_of(Trajectories.empty(paper(53, precision), 3))), on_cpu, tolerance)


def test_resuming_and_dropping_a_seed_leave_the_others_alone():
    unbroken = finish(trainer_of(Trajectories.empty(paper(53, "fp32"), 3)))
    first = trainer_of(Trajectories.empty(paper(53, "fp32"), 3))
    first.advance(lambda: first.step == 10)
    checkpoint = first.checkpoint()
    checkpoint.arrays["weights/position"][1] = np.inf
    resumed = finish(trainer_of(first.trajectories, checkpoint))
    assert resumed.state[1] == SeedState.DIVERGED
    assert_close(resumed, unbroken, 2e-3, [0, 2])


@pytest.mark.parametrize("p", [397, 1259])
def test_fifty_seeds_fit_a_40_gb_card(p):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    trained = finish(trainer_of(Trajectories.empty(paper(p, "tf32"), 50)))
    assert (trained.state == SeedState.COMPLETED).all()
    assert torch.cuda.max_memory_reserved() < 36e9

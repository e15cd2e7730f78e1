"""The self-check and the kernels on a pretend GPU. Each `check_` function runs in its process."""

import dataclasses

import pretend_gpu
import pytest
import torch

from hpc.sweeps import sweep
from model import device as devices
from model import evaluation
from model.backends import EAGER, self_check
from model.backends.choice import Chooser
from model.backends.self_check import DisagreementError
from model.ensemble import Ensemble, initial_checkpoint
from model.own.trials.on_a_gpu import Recorder
from model.trainer import Trainer
from observables.experiment import cost
from observables.experiment.condition import Condition
from observables.trajectory import Trajectories

CUDA = torch.device("cuda")
DEEP_RELU = {"model.kind": "mlp", "model.width": 32, "model.layers": 8, "model.activation": "relu"}


def deep_relu():
    condition = self_check.stand_in(Condition("add", 53, 0.5).with_settings(DEEP_RELU))
    kernels = EAGER.build(condition, CUDA)
    assert kernels.precision == "tf32"
    return condition, kernels


def check_healthy_relu():
    condition, kernels = deep_relu()
    for seeds in range(2, 9):
        comparisons = self_check.errors(condition, kernels, CUDA, seeds)
        assert max(error / limit for _, error, limit in comparisons) < 0.5
    self_check.verify(condition, dataclasses.replace(kernels, replayed=True), CUDA)
    assert devices.precision_in_force(torch.float32, CUDA) == "tf32"


def check_faulty_relu():
    import pretend_cuda

    condition, kernels = deep_relu()

    def losing_one_pair(weights, first, second, batch, rates):
        return kernels.step(weights, first, second, batch[:, 1:], rates)

    with pytest.raises(DisagreementError, match="the gradient of"):
        self_check.verify(condition, dataclasses.replace(kernels, step=losing_one_pair), CUDA)

    # Tensor cores that go wrong only in tf32, and only for the shapes of a weight's gradient.
    rounded = pretend_cuda.tf32
    pretend_cuda.tf32 = lambda x: rounded(x) * (1.02 if x.shape[-1] == 512 else 1)
    with pytest.raises(DisagreementError, match="the gradient of"):
        self_check.verify(condition, kernels, CUDA)


def test_a_deep_relu_network_passes_the_self_check_in_tf32(on_a_pretend_gpu):
    pretend_gpu.run(on_a_pretend_gpu, check_healthy_relu)


def test_its_small_faults_are_still_caught(on_a_pretend_gpu):
    pretend_gpu.run(on_a_pretend_gpu, check_faulty_relu)


def check_plain_loop():
    # The pretend device cannot take over a parameter in place, as a real one does.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    settings = {"model.kind": "mlp", "model.dropout": 0.5, "training.max_steps": 50}
    condition = Condition("add", 11, 0.5).with_settings(settings)
    kernels = Chooser(condition, CUDA).choose().kernels
    assert (kernels.backend, kernels.replayed) == ("plain", False)
    losses = []
    for resumes in (False, True):
        logs = Trajectories.empty(condition, 2)
        trainer = Trainer(logs, None, kernels, CUDA)
        trainer.advance()
        if resumes:
            trainer = Trainer(logs, trainer.checkpoint(), kernels, CUDA)
        trainer.advance()
        assert trainer.finished
        losses.append(logs.values["train_loss"].tolist())
    assert losses[0] == losses[1]
    assert all(last < first for first, last in losses[0])


def test_a_plain_loop_trains_and_resumes(on_a_pretend_gpu):
    pretend_gpu.run(on_a_pretend_gpu, check_plain_loop)


PARITY = """
import numpy as np
from torch import nn

def parity(bits):
    inputs = np.random.default_rng(0).integers(2, size=(1_500, bits))
    return inputs, inputs[:, :3].sum(axis=1) % 2

class Bag(nn.Module):
    def __init__(self, tokens, classes, width):
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.decoder = nn.Linear(width, classes)

    def represent(self, inputs):
        return self.embedding(inputs).sum(dim=1)

    def forward(self, inputs):
        return self.decoder(self.represent(inputs))
"""


def check_memory(path):
    (entry,) = sweep.load(path).entries
    condition = entry.condition
    kernels = dataclasses.replace(EAGER.build(condition, CUDA), chunk_numbers=2**20)
    ensemble = Ensemble(condition, initial_checkpoint(condition, [0, 1]), kernels, CUDA)
    with Recorder() as step:
        list(ensemble.steps(1))
    with Recorder() as log:
        evaluation.measure(ensemble)
    assert 4 * max(step.sizes) < cost.activation_bytes(entry)
    assert max(log.sizes) < 1.5 * entry.seeds * kernels.chunk_numbers
    self_check.verify(condition, kernels, CUDA)


@pytest.mark.parametrize(
    "model",
    [
        'kind = "mlp", width = 128',
        'kind = "decoder", width = 16, feedforward = 64',
        'kind = "mine.py:Bag", width = 128',
    ],
)
def test_many_inputs_stay_within_a_logs_chunks_and_the_estimate_of_memory(
    on_a_pretend_gpu, tmp_path, model
):
    (tmp_path / "mine.py").write_text(PARITY)
    path = tmp_path / "parity.toml"
    path.write_text(
        'operations = ["mine.py:parity"]\nsizes = [40]\nfractions = [0.5]\nseeds = 2\n'
        f"model = {{ {model} }}\ntraining.batch_size = 64\n"
    )
    pretend_gpu.run(on_a_pretend_gpu, check_memory, str(path))

"""Comparing a backend's steps and log with the reference network, tensor by tensor."""

import dataclasses
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from model import evaluation, network, task
from model.backends import triton
from model.ensemble import Ensemble, initial_checkpoint
from model.kernels import Kernels
from model.network import Weights
from model.reference import Reference, decay_of, initial_network, reference_loss
from observables.settings import Condition, ObservableSettings

# Relative errors. Rounding stays well below them, and a halved gradient gives 0.5.
TOLERANCE = {"fp32": 0.05, "tf32": 0.15, "bf16": 0.3}
_UPDATE_TOLERANCE = 0.05  # AdamW works in fp32 in every precision.
_STEPS = 2  # The second shows a replayed step that ignores its new batch.
_NEGLIGIBLE = 1e-4
"""A gradient below this share of the whole one is rounding noise, as in a network of width 2."""
_CLEAR_LEAD = 0.1
"""Rounding does not change which class is ahead by this much."""

Tensors = list[Tensor]


class DisagreementError(RuntimeError):
    pass


def stand_in(condition: Condition) -> Condition:
    """A fixed task that runs the same kernels as `condition`.

    torch's compiler tunes its code to the first shapes it sees. If those depended on the condition
    a process happened to start with, a resumed run could round differently from an unbroken one.
    """
    model = dataclasses.replace(condition.model, init_scale=1.0)
    training = dataclasses.replace(
        condition.training, learning_rate=1e-3, warmup_steps=0, max_steps=1, log_every=1
    )
    rules = ObservableSettings(head=1)
    return Condition("add", 53, 0.5, model=model, training=training, observables=rules)


def vet(condition: Condition, kernels: Kernels, device: torch.device) -> None:
    """Raise `DisagreementError` unless the kernels, built for `condition`, are right."""
    for name, error, limit in errors(condition, kernels, device):
        if not error < limit:
            raise DisagreementError(f"{name} differs from the reference by {error:.2g}")


def errors(
    condition: Condition, kernels: Kernels, device: torch.device
) -> Iterator[tuple[str, float, float]]:
    """What is compared, its relative error and the limit, for an ensemble's first and last seed."""
    if kernels.backend == "triton" and triton.is_interpreted():  # Full size would take minutes.
        size = min(condition.training.batch_size, 64)
        condition = dataclasses.replace(condition, p=7).with_settings({"training.batch_size": size})
    seeds = range(50 if device.type == "cuda" else 2)  # On a GPU, tune for a full ensemble.
    ensemble = uneven_ensemble(condition, seeds, kernels, device)
    followers = [_Follower(ensemble, seed) for seed in (seeds[0], seeds[-1])]
    for _ in ensemble.steps(_STEPS):
        for follower in followers:
            yield from follower.compare_step()
    for follower in followers:
        yield from follower.compare_log()


def uneven_network(condition: Condition, seed: int) -> Reference:
    """At first every gain is 1 and many biases are 0, which would hide a mistake in using them."""
    net, noise = initial_network(condition, seed), torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in net.parameters():
            if weight.ndim == 1:
                weight.add_(0.3 * torch.randn(weight.shape, generator=noise))
    return net


def uneven_ensemble(
    condition: Condition, seeds: Sequence[int], kernels: Kernels, device: torch.device
) -> Ensemble:
    checkpoint = initial_checkpoint(condition, seeds, uneven_network)
    return Ensemble(condition, checkpoint, kernels, device)


class _Follower:
    """One seed's reference network, which follows the ensemble.

    A step's gradient is read off the change in Adam's first moment. The reference is then updated
    with that gradient, so that gradient and update are each checked alone.
    """

    def __init__(self, ensemble: Ensemble, seed: int) -> None:
        self._ensemble, self._seed, self._condition = ensemble, seed, ensemble.condition
        self._net = uneven_network(self._condition, seed)
        # Both moments, AMSGrad's maxima and the step.
        self._adam: dict[str, tuple[Tensors, Tensors, Tensors, Tensors]] = {
            name: ([torch.zeros_like(w)], [torch.zeros_like(w)], [], [torch.zeros(())])
            for name, w in self._net.state_dict().items()
        }
        self._moment = self._own(ensemble.first_moment)
        self._limit = TOLERANCE[ensemble.kernels.precision]

    def compare_step(self) -> Iterator[tuple[str, float, float]]:
        ensemble, beta = self._ensemble, self._condition.training.betas[0]
        earlier, self._moment = self._moment, self._own(ensemble.first_moment)
        ours = {name: (x - beta * earlier[name]) / (1 - beta) for name, x in self._moment.items()}
        true, true_norm = self._true_gradients()
        floor = _NEGLIGIBLE * float(nn.utils.get_total_norm(true.values()))
        for name, gradient in true.items():
            # Query, key and value are compared apart, or the value's gradient would hide the rest.
            parts = 3 if name.endswith("in_proj_weight") else 1
            for part, true_part in zip(ours[name].chunk(parts), gradient.chunk(parts), strict=True):
                yield f"the gradient of {name}", _error(part, true_part, floor), self._limit
        yield "the gradient norm", _error(ensemble.grad_norm[self._seed], true_norm), self._limit

        before = {name: w.clone() for name, w in self._net.state_dict().items()}
        self._update(ours)
        after = self._own(ensemble.weights)
        for name, weight in self._net.state_dict().items():
            start, floor = before[name], _NEGLIGIBLE * float(weight.norm())
            error = _error(after[name] - start, weight - start, floor)
            yield f"the update of {name}", error, _UPDATE_TOLERANCE

    def compare_log(self) -> Iterator[tuple[str, float, float]]:
        ensemble, training = self._ensemble, self._condition.training
        rows = ensemble.examples.cpu()
        # Only here: kernels first called without gradients would be compiled again for training.
        with torch.no_grad():
            pooled = self._net.represent(rows[:, :2])
            logits = self._net.decoder(pooled)
        # An untrained network is hardly ever right, so the labels are chosen to suit it.
        best = logits.topk(2)
        right = best.values[:, 0] - best.values[:, 1] > _CLEAR_LEAD
        labels = torch.where(right, best.indices[:, 0], logits.argmin(dim=1))
        ensemble.examples[:, 2] = labels.to(ensemble.device)

        train, probe, test = torch.arange(len(rows)).split(list(self._condition.split_sizes))
        true = {"covariance": pooled[probe].T.cov()}
        for name, chosen in (("train", train), ("test", test)):
            true[f"{name}_loss"] = reference_loss(logits[chosen], labels[chosen], training)
            true[f"{name}_accuracy"] = right[chosen].float().mean()
        measured = evaluation.measure(ensemble)
        assert measured is not None
        for name, value in true.items():
            error = _error(measured[name][self._seed], value, _NEGLIGIBLE)
            yield f"the log's {name}", error, self._limit

    def _update(self, gradients: Weights) -> None:
        """By torch's AdamW as a function: its class loads the compiler, which takes seconds."""
        training = self._condition.training
        beta1, beta2 = training.betas
        for name, weight in self._net.state_dict().items():
            adamw(
                [weight],
                [gradients[name].contiguous()],
                *self._adam[name],
                foreach=False,
                amsgrad=False,
                maximize=False,
                beta1=beta1,
                beta2=beta2,
                lr=training.learning_rate,
                weight_decay=decay_of(weight, self._condition),
                eps=training.eps,
            )

    def _true_gradients(self) -> tuple[Weights, Tensor]:
        """After clipping, and their norm before it."""
        training, step = self._condition.training, self._ensemble.step
        indices = task.batch_indices(self._condition, self._seed, step - 1, step)[0]
        batch = self._ensemble.examples.cpu()[indices]
        weights = dict(self._net.named_parameters())
        loss = reference_loss(self._net(batch[:, :2]), batch[:, 2], training)
        found = torch.autograd.grad(loss, list(weights.values()))
        norm = nn.utils.get_total_norm(found)
        scale = min(1, training.clip_norm / (float(norm) + 1e-6)) if training.clip_norm else 1
        return {name: scale * x for name, x in zip(weights, found, strict=True)}, norm

    def _own(self, stacked: Weights) -> Weights:
        own = network.unstack(stacked, self._seed)
        return {name: x.to("cpu", copy=True) for name, x in own.items()}


def _error(ours: Tensor, true: Tensor, floor: float = 0) -> float:
    return float((ours.cpu() - true).norm() / true.norm().clamp(min=floor + 1e-30))

"""Comparing a backend's steps and log with the reference network, tensor by tensor."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from model import evaluation, network, task
from model.backends import triton
from model.ensemble import Ensemble, initial_checkpoint
from model.kernels import Kernels, trained
from model.network import Weights
from model.reference import Network, decay_of, initial_network, reference_loss, tensors_of
from observables.condition import Condition
from observables.settings import ObservableSettings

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
    if model.own_class:  # It is never compiled, and may be written for its own task alone.
        data = dataclasses.replace(condition.data, split="shared")
        return dataclasses.replace(
            condition,
            weight_decay=1.0,
            data=data,
            model=model,
            training=training,
            observables=rules,
        )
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


def uneven_network(condition: Condition, seed: int) -> Network:
    """At first every gain is 1 and many biases are 0, which would hide a mistake in using them."""
    net, noise = initial_network(condition, seed), torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in net.parameters():
            if weight.ndim == 1 and not condition.model.own_class:
                weight.add_(0.3 * torch.randn(weight.shape, generator=noise))
    return net


def uneven_ensemble(
    condition: Condition, seeds: Sequence[int], kernels: Kernels, device: torch.device
) -> Ensemble:
    checkpoint = initial_checkpoint(condition, seeds, uneven_network)
    return Ensemble(condition, checkpoint, kernels, device)


class _Follower:
    """One seed's reference network, which follows the ensemble.

    A step's gradient is read off the change in the optimiser's first moment. The reference is then
    updated with that gradient, so that gradient and update are each checked alone.
    """

    def __init__(self, ensemble: Ensemble, seed: int) -> None:
        self._ensemble, self._seed, self._condition = ensemble, seed, ensemble.condition
        self._net = uneven_network(self._condition, seed)
        self._weights = trained(tensors_of(self._net))
        # Both moments, AMSGrad's maxima and the step.
        self._adam: dict[str, tuple[Tensors, Tensors, Tensors, Tensors]] = {
            name: ([torch.zeros_like(w)], [torch.zeros_like(w)], [], [torch.zeros(())])
            for name, w in self._weights.items()
        }
        self._moment = self._own(ensemble.first_moment)
        self._limit = TOLERANCE[ensemble.kernels.precision]

    def compare_step(self) -> Iterator[tuple[str, float, float]]:
        ensemble, (true, true_norm) = self._ensemble, self._true_gradients()
        ours = {name: x for name, x in self._our_gradients().items() if name in true}
        floor = _NEGLIGIBLE * float(nn.utils.get_total_norm(true.values()))
        for name, gradient in true.items():
            # Query, key and value are compared apart, or the value's gradient would hide the rest.
            parts = 3 if name.endswith("in_proj_weight") else 1
            pieces = (x.flatten().chunk(parts) for x in (ours[name], gradient))
            for part, true_part in zip(*pieces, strict=True):
                yield f"the gradient of {name}", _error(part, true_part, floor), self._limit
        yield "the gradient norm", _error(ensemble.grad_norm[self._seed], true_norm), self._limit

        before = {name: w.clone() for name, w in self._weights.items()}
        self._update(ours)
        after = self._own(ensemble.weights)
        for name, weight in self._weights.items():
            start, floor = before[name], _NEGLIGIBLE * float(weight.norm())
            error = _error(after[name] - start, weight - start, floor)
            yield f"the update of {name}", error, _UPDATE_TOLERANCE

    def compare_log(self) -> Iterator[tuple[str, float, float]]:
        ensemble, training = self._ensemble, self._condition.training
        rows = ensemble.examples.cpu()
        # Only here: kernels first called without gradients would be compiled again for training.
        with torch.no_grad():
            pooled = self._net.represent(rows[:, :2])
            logits = self._net(rows[:, :2])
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

    def _our_gradients(self) -> Weights:
        training, found = self._condition.training, {}
        earlier, self._moment = self._moment, self._own(self._ensemble.first_moment)
        beta, _ = training.betas
        kept, taken = (training.momentum, 1) if training.optimiser == "sgd" else (beta, 1 - beta)
        for name, weight in self._weights.items():
            found[name] = (self._moment[name] - kept * earlier[name]) / taken
            if training.optimiser != "adamw":
                found[name] -= decay_of(weight, self._condition) * weight
        return found

    def _update(self, gradients: Weights) -> None:
        """By torch's optimisers as functions: their classes load the compiler, which is slow."""
        training = self._condition.training
        beta1, beta2 = training.betas
        for name, gradient in gradients.items():
            weight, (first, second, maxima, steps) = self._weights[name], self._adam[name]
            tensors = ([weight], [gradient.contiguous()], first)
            decay = decay_of(weight, self._condition)
            shared: dict[str, Any] = {
                "lr": training.learning_rate,
                "weight_decay": decay,
                "foreach": False,
                "maximize": False,
            }
            if training.optimiser == "sgd":
                sgd(*tensors, momentum=training.momentum, dampening=0, nesterov=False, **shared)  # type: ignore[arg-type]
            else:
                adam(
                    *tensors,
                    second,
                    maxima,
                    steps,
                    amsgrad=False,
                    beta1=beta1,
                    beta2=beta2,
                    eps=training.eps,
                    decoupled_weight_decay=training.optimiser == "adamw",
                    **shared,
                )

    def _true_gradients(self) -> tuple[Weights, Tensor]:
        """After clipping, and their norm before it."""
        training, step = self._condition.training, self._ensemble.step
        indices = task.batch_indices(self._condition, self._seed, step - 1, step)[0]
        batch = self._ensemble.examples.cpu()[indices]
        weights = {name: w for name, w in self._net.named_parameters() if w.requires_grad}
        loss = reference_loss(self._net(batch[:, :2]), batch[:, 2], training)
        gradients = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
        found = {name: x for name, x in zip(weights, gradients, strict=True) if x is not None}
        norm = nn.utils.get_total_norm(found.values())
        scale = min(1, training.clip_norm / (float(norm) + 1e-6)) if training.clip_norm else 1
        return {name: scale * x for name, x in found.items()}, norm

    def _own(self, stacked: Weights) -> Weights:
        own = network.unstack(stacked, self._seed, self._condition.model.is_transformer)
        return {name: x.to("cpu", copy=True) for name, x in own.items()}


def _error(ours: Tensor, true: Tensor, floor: float = 0) -> float:
    return float((ours.cpu() - true).norm() / true.norm().clamp(min=floor + 1e-30))

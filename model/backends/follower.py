"""The comparison of one seed of an ensemble with the reference, on which the self-check rests."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from model import evaluation, logged_sets, schedule, task
from model.ensemble import Ensemble
from model.kernels import GPU_CHUNK_NUMBERS
from model.reference import Network, decay_of, reference_loss, tensors_of
from model.weights import Weights, trained, unstack

_UPDATE_LIMIT = 0.05  # The optimiser works in fp32 in every precision.
_NEGLIGIBLE = 1e-4
"""A gradient below this share of the whole one is rounding noise, as in a network of width 2."""
_CLEAR_LEAD = 0.1
"""Rounding does not change which class is ahead by this much."""

Comparison = tuple[str, float, float]
"""What was compared, its relative error, and the limit for that error."""


class _OptimiserState(NamedTuple):
    """What torch's optimisers keep for one weight of the reference."""

    first_moment: Tensor
    second_moment: Tensor
    step: Tensor


class Follower:
    """Steps a reference network alongside one seed of an ensemble, and measures the differences.

    Call `compare_step` after every step of the ensemble, from its first, and `compare_log` after
    the last. A step's gradient is read off the change in the optimiser's first moment. The
    reference is then updated with that gradient, so that the gradient and the update are each
    checked alone.
    """

    def __init__(self, ensemble: Ensemble, seed: int, network: Network, limit: float) -> None:
        """Start from the seed's `network`. `limit` is for the gradients and the log."""
        self._ensemble = ensemble
        self._seed = seed
        self._condition = ensemble.condition
        self._network = network
        self._limit = limit
        self._weights = trained(tensors_of(self._network))
        self._states = {
            name: _OptimiserState(
                torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros(())
            )
            for name, weight in self._weights.items()
        }
        self._moment = self._of_this_seed(ensemble.optimiser_state["first_moment"])
        """The ensemble's first moment, as it was after the step that was last compared."""

    def compare_step(self) -> Iterator[Comparison]:
        """Compare the gradients and the update of the step that the ensemble has just taken."""
        ensemble = self._ensemble
        true, true_norm = self._true_gradients()
        actual = {name: grad for name, grad in self._backend_gradients().items() if name in true}
        total = nn.utils.get_total_norm(true.values())
        for name, gradient in true.items():
            # A gradient that is read off a sum with the decay has that sum's rounding error.
            floor = _NEGLIGIBLE * float(total + 2 * self._decay_in_gradient(name).norm())
            # Query, key and value are compared apart, or the value's gradient would hide the rest.
            parts = 3 if name.endswith("in_proj_weight") else 1
            actual_parts = actual[name].flatten().chunk(parts)
            true_parts = gradient.flatten().chunk(parts)
            for part, true_part in zip(actual_parts, true_parts, strict=True):
                yield f"the gradient of {name}", _error(part, true_part, floor), self._limit
        yield "the gradient norm", _error(ensemble.grad_norm[self._seed], true_norm), self._limit

        before = {name: weight.clone() for name, weight in self._weights.items()}
        self._update(actual)
        after = self._of_this_seed(ensemble.weights)
        for name, weight in self._weights.items():
            start = before[name]
            floor = _NEGLIGIBLE * float(weight.norm())
            error = _error(after[name] - start, weight - start, floor)
            yield f"the update of {name}", error, _UPDATE_LIMIT

    def compare_log(self) -> Iterator[Comparison]:
        """Compare a log with the reference's. This overwrites the ensemble's labels."""
        ensemble = self._ensemble
        condition = self._condition
        inputs, _ = task.inputs_and_labels(ensemble.examples.cpu())
        train, probe, test = logged_sets.logged_sets(condition, ensemble.seeds[self._seed])
        if condition.model.own_class:  # Others have only one mode.
            self._network.eval()
        # Only here: kernels first called without gradients would be compiled again for training.
        with torch.no_grad():
            chunk = evaluation.chunk_edges(condition, len(inputs), GPU_CHUNK_NUMBERS)[1]
            true = {}
            if condition.observables.spectrum:
                represented = [self._network.represent(part) for part in inputs[probe].split(chunk)]
                true["covariance"] = torch.cat(represented).T.cov()
            logits = torch.cat([self._network(part) for part in inputs.split(chunk)])
        # An untrained network is hardly ever right, so the labels are chosen to suit it.
        best = logits.topk(2)
        right = best.values[:, 0] - best.values[:, 1] > _CLEAR_LEAD
        labels = torch.where(right, best.indices[:, 0], logits.argmin(dim=1))
        ensemble.examples[:, -1].copy_(labels)

        for name, chosen in (("train", train), ("test", test)):
            true[f"{name}_loss"] = reference_loss(logits[chosen], labels[chosen], condition)
            true[f"{name}_accuracy"] = right[chosen].float().mean()
        measured = evaluation.measure(ensemble)
        assert measured is not None
        for name, value in true.items():
            error = _error(measured[name][self._seed], value, _NEGLIGIBLE)
            yield f"the log's {name}", error, self._limit

    def _backend_gradients(self) -> Weights:
        """Recover the backend's gradients from the change in the first moment."""
        training = self._condition.training
        earlier = self._moment
        self._moment = self._of_this_seed(self._ensemble.optimiser_state["first_moment"])
        if training.optimiser == "sgd":
            share_kept = training.momentum
            share_of_gradient = 1.0
        else:
            share_kept = training.betas[0]
            share_of_gradient = 1 - share_kept
        gradients = {}
        for name in self._weights:
            gradients[name] = (self._moment[name] - share_kept * earlier[name]) / share_of_gradient
            gradients[name] -= self._decay_in_gradient(name)
        return gradients

    def _decay_in_gradient(self, name: str) -> Tensor:
        """Return what the optimiser adds to this weight's gradient. AdamW adds nothing."""
        weight = self._weights[name]
        is_coupled = self._condition.training.optimiser != "adamw"
        return is_coupled * decay_of(weight, self._condition) * weight

    def _update(self, gradients: Weights) -> None:
        """Update the reference by torch's optimisers.

        They are called as functions, because their classes load the compiler, which is slow.
        """
        training = self._condition.training
        beta1, beta2 = training.betas
        for name, gradient in gradients.items():
            weight = self._weights[name]
            state = self._states[name]
            tensors = ([weight], [gradient.contiguous()], [state.first_moment])
            decay = decay_of(weight, self._condition)
            shared: dict[str, Any] = {
                "lr": schedule.learning_rate_at(self._condition, self._ensemble.step),
                "weight_decay": decay,
                "foreach": False,
                "maximize": False,
            }
            if training.optimiser == "sgd":
                sgd(*tensors, momentum=training.momentum, dampening=0, nesterov=False, **shared)  # type: ignore[arg-type]
            else:
                adam(
                    *tensors,
                    [state.second_moment],
                    [],  # Only AMSGrad keeps maxima.
                    [state.step],
                    amsgrad=False,
                    beta1=beta1,
                    beta2=beta2,
                    eps=training.eps,
                    decoupled_weight_decay=training.optimiser == "adamw",
                    **shared,
                )

    def _true_gradients(self) -> tuple[Weights, Tensor]:
        """Return the reference's gradients after clipping, and their norm before it."""
        training = self._condition.training
        step = self._ensemble.step
        indices = task.batch_indices(self._condition, self._seed, step - 1, step)[0]
        rows = task.split_order(self._condition, self._seed)[indices]
        inputs, labels = task.inputs_and_labels(self._ensemble.examples.cpu()[rows])
        weights = {
            name: weight
            for name, weight in self._network.named_parameters()
            if weight.requires_grad
        }
        loss = reference_loss(self._network(inputs), labels, self._condition)
        gradients = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
        used = {
            name: grad for name, grad in zip(weights, gradients, strict=True) if grad is not None
        }
        norm = nn.utils.get_total_norm(used.values())
        scale = min(1, training.clip_norm / (float(norm) + 1e-6)) if training.clip_norm else 1
        return {name: scale * grad for name, grad in used.items()}, norm

    def _of_this_seed(self, stacked: Weights) -> Weights:
        """Copy this seed's part of stacked tensors to the CPU, in the reference's layout."""
        tensors = unstack(stacked, self._seed, self._condition.model.architecture)
        return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}


def _error(actual: Tensor, true: Tensor, floor: float = 0) -> float:
    """Return the error relative to the true norm, or to `floor` if that is larger."""
    return float((actual.cpu() - true).norm() / true.norm().clamp(min=floor + 1e-30))

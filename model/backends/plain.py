"""The logs of the plain path, whose steps `model.plain` takes with each seed's own module."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from model import device as devices
from model import seeding, task
from model.backends import autograd_kernels, losses
from model.kernels import Kernels, Scores
from model.own.user_code import UserCodeError, blamed
from model.reference import Network, has_diverged, shaped
from model.weights import Weights
from observables.experiment.condition import Condition

Judge = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Takes one seed's outputs and the labels, and returns each example's loss and if it is right."""


def build(condition: Condition, device: torch.device) -> Kernels:
    precision = condition.training.precision
    devices.set_precision(precision, device, condition)
    judge = partial(_of_classes, losses.choose_loss(condition))
    if condition.is_regression:
        reach = condition.observables.tolerance * task.spread_of_targets(condition)
        judge = partial(_of_regression, condition, reach)
    return Kernels(
        backend="plain",
        precision=devices.precision_in_force(devices.weight_type(precision), device),
        step=_not_batched,
        prepare=_not_batched,
        evaluate=partial(_evaluate, condition, judge),
        chunk_numbers=autograd_kernels.chunk_numbers(device),
        takes_a_lone_seed=True,
    )


def _not_batched(*_: Any) -> Any:
    raise TypeError("only a PlainEnsemble can train a condition that is not batched")


@torch.no_grad()
def _evaluate(
    condition: Condition, judge: Judge, _: Weights, networks: list[Network], rows: Tensor
) -> Scores:
    by_seed = []
    pointer = condition.model.own_class
    for network in networks:
        inputs, labels = task.divide(condition, rows)
        seeding.seed_torch(0, rows.device)  # A network may draw in evaluation mode too.
        seeding.seed_others(0)
        try:
            with blamed(pointer, "in a log") if pointer else nullcontext():
                outputs, represented = _run(network, inputs, condition.observables.spectrum)
            by_seed.append((*judge(shaped(condition, outputs), labels), represented))
        except UserCodeError:
            if not has_diverged(network):
                raise
            by_seed.append(_of_a_diverged_seed(condition, rows))
    return Scores(*(torch.stack(part) for part in zip(*by_seed, strict=True)))


def _of_a_diverged_seed(condition: Condition, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the scores that NaN weights give, for code that raises an error on them."""
    dtype = devices.weight_type(condition.training.precision)
    loss = rows.new_full((len(rows),), torch.nan, dtype=dtype)
    features = condition.features if condition.observables.spectrum else 0
    return loss, loss.isfinite(), loss[:, None].expand(-1, features)


def _run(network: Network, inputs: Tensor, with_spectrum: bool) -> tuple[Tensor, Tensor]:
    """Return the outputs and the representations, in one pass if `forward` calls `represent`."""
    if not with_spectrum:
        return network(inputs), inputs[:, :0]
    represent = network.represent
    results = []

    def recording(*arguments: Any, **options: Any) -> Any:
        result = represent(*arguments, **options)
        if len(arguments) == 1 and arguments[0] is inputs and not options:
            results.append(result.clone())
        return result

    attributes = network.__dict__  # A module would refuse a function in place of a submodule.
    attributes["represent"] = recording
    try:
        outputs = network(inputs)
    finally:
        attributes["represent"] = represent
    return outputs, as_real(results[0] if results else represent(inputs))


def as_real(represented: Tensor) -> Tensor:
    """Count a complex feature as two."""
    if not represented.is_complex():
        return represented
    return torch.view_as_real(represented.resolve_conj()).flatten(1)


def _of_classes(loss: losses.Loss, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """An example with several labels has their mean loss, and is right only if all are."""
    of_labels = loss(logits[None], labels[None]).reshape(len(labels), -1)
    is_right = losses.is_correct(logits, labels).reshape(len(labels), -1)
    return of_labels.mean(dim=1), is_right.all(dim=1)


def _of_regression(
    condition: Condition, reach: float, outputs: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    squares = (outputs - targets).square().sum(dim=1)
    loss = squares if condition.training.loss == "mse" else squares / condition.classes
    if condition.training.own_loss:
        of_targets = losses.choose_loss(condition)(outputs[None], targets[None])
        loss = of_targets.reshape(len(targets), -1).mean(dim=1)
    return loss, squares < reach**2

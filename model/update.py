"""The built-in optimisers' update, in torch's operations, for all seeds at once."""

import torch
from torch import Tensor

from model import schedule
from model.kernels import OptimiserState
from model.weights import Weights, norms
from observables.experiment.condition import Condition
from observables.experiment.settings import TrainingSettings


def rates_at(condition: Condition, step: int) -> tuple[float, float, float]:
    """Return the three numbers that the update needs at step number `step`, counted from 1.

    They are the weight decay (for AdamW, the factor by which the weights shrink), the step size,
    and the correction of the second moment's bias. Kernels take them as a tensor, so a learning
    rate that changes from step to step needs no change to any kernel.
    """
    training = condition.training
    decay = condition.weight_decay
    rate = schedule.learning_rate_at(condition, step)
    if training.optimiser == "sgd":
        return decay, rate, 1
    if training.optimiser == "adamw":
        decay = 1 - rate * decay
    beta1, beta2 = training.betas
    return decay, rate / (1 - beta1**step), (1 - beta2**step) ** -0.5


def decays(training: TrainingSettings, weight: Tensor) -> bool:
    """Tell whether weight decay applies to a stacked weight, in which a matrix has three axes."""
    return training.decay == "all" or weight.ndim == 3


def clip_scales(training: TrainingSettings, gradient_norms: Tensor) -> Tensor:
    """Return the factor by which clipping scales each seed's gradient."""
    return (training.clip_norm / (gradient_norms + 1e-6)).clamp(max=1)


def update(
    training: TrainingSettings,
    weights: Weights,
    state: OptimiserState,
    grads: Weights,
    rates: Tensor,
) -> Tensor:
    """Clip the gradients and take the optimiser's step in place. Return the unclipped norms."""
    norm = norms(grads)
    decay, step_size, unbias = rates.unbind()
    beta1, beta2 = training.betas
    for name, grad in grads.items():
        if training.clip_norm:
            grad = grad * clip_scales(training, norm).view(-1, *[1] * (grad.ndim - 1))
        if training.optimiser != "adamw" and decays(training, weights[name]):
            grad = grad + decay * weights[name]
        if training.optimiser == "sgd":
            velocity = state["first_moment"][name].mul_(training.momentum).add_(grad)
            weights[name].sub_(step_size * velocity)
            continue
        first = state["first_moment"][name]
        second = state["second_moment"][name]
        first.mul_(beta1).add_(grad, alpha=1 - beta1)
        second.mul_(beta2).add_(grad * grad, alpha=1 - beta2)
        if training.optimiser == "adamw" and decays(training, weights[name]):
            weights[name].mul_(decay)
        weights[name].sub_(step_size * first / (second.sqrt() * unbias + training.eps))
    return norm


def fused_update(
    training: TrainingSettings,
    weights: Weights,
    state: OptimiserState,
    grads: Weights,
    rates: Tensor,
) -> Tensor:
    """Do the same as `update`. For plain AdamW on a CPU, it takes one pass over the memory."""
    is_plain = training.optimiser == "adamw" and training.decay == "all" and not training.clip_norm
    if not (is_plain and rates.is_cpu):
        return update(training, weights, state, grads, rates)
    shrink, step_size, unbias = rates.tolist()
    dense = {name: grad.contiguous() for name, grad in grads.items()}

    def pieces_of(tensors: Weights) -> list[Tensor]:
        return [piece for name in grads for piece in _in_whole_vectors(tensors[name])]

    parameters = pieces_of(weights)
    # The rates already correct the moments' bias, which torch leaves alone after endless steps.
    steps = [torch.tensor(1e30)] * len(parameters)
    rate = step_size / unbias
    beta1, beta2 = training.betas
    torch._fused_adamw_(
        parameters,
        pieces_of(dense),
        pieces_of(state["first_moment"]),
        pieces_of(state["second_moment"]),
        [],  # Only AMSGrad keeps maxima.
        steps,
        lr=rate,
        beta1=beta1,
        beta2=beta2,
        weight_decay=(1 - shrink) / rate if rate else 0.0,
        eps=training.eps / unbias,
        amsgrad=False,
        maximize=False,
    )
    return norms(grads)


def _in_whole_vectors(stacked: Tensor) -> tuple[Tensor, ...]:
    """Split a tensor by seed if its last numbers would otherwise round unlike the other seeds'."""
    numbers_per_seed = stacked.numel() // len(stacked)
    return stacked.unbind() if numbers_per_seed % 32 else (stacked,)

"""The built-in optimisers' update, in torch's operations, for all seeds at once."""

import torch
from torch import Tensor

from model.kernels import OptimiserState, clip_scales, decays, norms
from model.network import Weights
from observables.experiment.settings import TrainingSettings


def update(
    training: TrainingSettings,
    w: Weights,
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
        if training.optimiser != "adamw" and decays(training, w[name]):
            grad = grad + decay * w[name]
        if training.optimiser == "sgd":
            velocity = state["first_moment"][name].mul_(training.momentum).add_(grad)
            w[name].sub_(step_size * velocity)
            continue
        first, second = state["first_moment"][name], state["second_moment"][name]
        first.mul_(beta1).add_(grad, alpha=1 - beta1)
        second.mul_(beta2).add_(grad * grad, alpha=1 - beta2)
        if training.optimiser == "adamw" and decays(training, w[name]):
            w[name].mul_(decay)
        w[name].sub_(step_size * first / (second.sqrt() * unbias + training.eps))
    return norm


def fused_update(
    training: TrainingSettings,
    w: Weights,
    state: OptimiserState,
    grads: Weights,
    rates: Tensor,
) -> Tensor:
    """Do the same as `update`. For plain AdamW on a CPU, it takes one pass over the memory."""
    is_plain = training.optimiser == "adamw" and training.decay == "all" and not training.clip_norm
    if not (is_plain and rates.is_cpu):
        return update(training, w, state, grads, rates)
    shrink, step_size, unbias = rates.tolist()
    dense = {name: grad.contiguous() for name, grad in grads.items()}
    tensors = [
        [piece for name in grads for piece in _in_whole_vectors(each[name])]
        for each in (w, dense, state["first_moment"], state["second_moment"])
    ]
    # The rates already correct the moments' bias, which torch leaves alone after endless steps.
    steps, rate = [torch.tensor(1e30)] * len(tensors[0]), step_size / unbias
    beta1, beta2 = training.betas
    torch._fused_adamw_(
        *(tensors[0], tensors[1], tensors[2], tensors[3], [], steps),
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
    return stacked.unbind() if stacked.numel() // len(stacked) % 32 else (stacked,)

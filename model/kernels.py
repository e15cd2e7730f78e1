"""The two computations that take the time, a training step and an evaluation, and compiling them.

Seeds, tokens and evaluated pairs are dynamic axes and all rates are tensors, so one compilation
serves every prime, fraction and weight decay, however many seeds are still training.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import torch
from torch import Tensor

from model import network
from model.network import Weights
from observables.settings import Condition, ModelSettings, TrainingSettings


@dataclass(frozen=True)
class Kernels:
    step: Callable[[Weights, Weights, Weights, Tensor, Tensor], Tensor]
    evaluate: Callable[[Weights, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
    dtype: torch.dtype
    compiled: bool
    replayed: bool
    """Whether steps are replayed as a CUDA graph."""
    native: bool = False
    """Whether these are the C++ kernels of `model.native`."""


def build(condition: Condition, dtype: torch.dtype, compiled: bool, replayed: bool) -> Kernels:
    arguments = (condition.model, condition.training, dtype)
    step, evaluate = partial(_step, *arguments), partial(_evaluate, *arguments)
    if compiled:
        torch._dynamo.config.recompile_limit = 1_000  # Each variant of the model counts as one.
        options = {"cpp.enable_floating_point_contract_flag": "fast"}  # Fused multiply-adds.
        compiler = partial(torch.compile, fullgraph=True, dynamic=False, options=options)
        return Kernels(compiler(step), compiler(evaluate), dtype, compiled, replayed)
    return Kernels(step, evaluate, dtype, compiled, replayed)


def dynamic(tensor: Tensor, *axes: int) -> Tensor:
    """Tell the compiler not to specialise on these axes. Each must be longer than 1."""
    torch._dynamo.maybe_mark_dynamic(tensor, list(axes))
    return tensor


def adamw_rates(condition: Condition, step: int) -> tuple[float, float, float]:
    """What AdamW's update depends on at step number `step`, counted from 1."""
    training = condition.training
    rate = training.learning_rate * min(1, step / max(1, training.warmup_steps))
    beta1, beta2 = training.betas
    return 1 - rate * condition.weight_decay, rate / (1 - beta1**step), (1 - beta2**step) ** -0.5


def decays(training: TrainingSettings, weight: Tensor) -> bool:
    """Whether weight decay applies. With its seed axis, a matrix has three."""
    return training.decay == "all" or weight.ndim == 3


def norms(w: Weights) -> Tensor:
    """Each seed's Euclidean norm over all its tensors."""
    # Added one by one: a sum over a stack would round by a seed's place in the ensemble.
    return reduce(torch.add, (x.square().flatten(1).sum(dim=1) for x in w.values())).sqrt()


def gradients(
    model: ModelSettings, training: TrainingSettings, dtype: torch.dtype, w: Weights, batch: Tensor
) -> Weights:
    """Each seed's gradient of its own mean loss, on rows (a, b, label) of shape [S, B, 3]."""

    def total_loss(w: Weights) -> Tensor:
        pooled = network.represent(w, network.token_table(w, dtype), batch[..., :2], model, dtype)
        return _losses(network.decode(w, pooled, dtype), batch[..., 2], training).mean(dim=1).sum()

    return torch.func.grad(total_loss)(w)


def _step(
    model: ModelSettings,
    training: TrainingSettings,
    dtype: torch.dtype,
    w: Weights,
    first: Weights,
    second: Weights,
    batch: Tensor,
    rates: Tensor,
) -> Tensor:
    """Update the weights and Adam's two moments in place. Returns the gradient norms."""
    grads = gradients(model, training, dtype, w, batch)
    norm = norms(grads)
    shrink, step_size, unbias = rates.unbind()
    beta1, beta2 = training.betas
    for name, grad in grads.items():
        if training.clip_norm:
            scale = (training.clip_norm / (norm + 1e-6)).clamp(max=1)
            grad = grad * scale.view(-1, *[1] * (grad.ndim - 1))
        first[name].mul_(beta1).add_(grad, alpha=1 - beta1)
        second[name].mul_(beta2).add_(grad * grad, alpha=1 - beta2)
        if decays(training, w[name]):
            w[name].mul_(shrink)
        w[name].sub_(step_size * first[name] / (second[name].sqrt() * unbias + training.eps))
    return norm


def _evaluate(
    model: ModelSettings,
    training: TrainingSettings,
    dtype: torch.dtype,
    w: Weights,
    table: Tensor,
    rows: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Loss [S, B], correctness [S, B] and representation [S, B, d] of rows [B, 3]."""
    batch = rows.expand(table.shape[0], -1, -1)
    pooled = network.represent(w, table, batch[..., :2], model, dtype)
    logits = network.decode(w, pooled, dtype)
    # Correct means strictly ahead: no other class scores as high as the label.
    correct = (logits >= logits.gather(-1, batch[..., 2:])).to(logits.dtype).sum(dim=-1) == 1
    return _losses(logits, batch[..., 2], training), correct, pooled


def _losses(logits: Tensor, labels: Tensor, training: TrainingSettings) -> Tensor:
    is_label = labels[..., None] == torch.arange(logits.shape[-1], device=logits.device)
    if training.loss == "mse":
        return (logits - is_label.to(logits.dtype)).square().sum(dim=-1)
    return -torch.where(is_label, logits.log_softmax(dim=-1), 0).sum(dim=-1)

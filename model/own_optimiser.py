"""A user's optimiser, of which each seed has one of its own."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from model import network, optimiser_bytes, schedule, seeding, task
from model.kernels import clip_scales, norms, trained
from model.network import Weights
from model.reference import initial_network, tensors_of
from observables.condition import Condition
from observables.user_code import Code, Pointer


@dataclass(frozen=True)
class _OfOneSeed:
    parameters: dict[str, nn.Parameter]
    """Copies of the seed's trained weights, as its `nn.Module` would hold and list them."""
    optimiser: torch.optim.Optimizer
    learning_rates: list[float]
    """The rate with which each of its groups was built, which the schedule multiplies."""


class OwnOptimisers:
    """Steps each seed of an ensemble with its own optimiser, which sees that seed's network alone.

    The ensemble calls `step` with the gradients of all seeds, `keep` when its rows change, and
    `saved` for a checkpoint. Each raises `UserCodeError` if the user's code fails.
    """

    def __init__(
        self, condition: Condition, seeds: Sequence[int], w: Weights, saved: np.ndarray | None
    ) -> None:
        """Build an optimiser for each row of `w`, in its `saved` state if there is one."""
        self._condition, self._device = condition, next(iter(w.values())).device
        self._code = Code(Pointer.parse(condition.training.optimiser), condition.files)
        self._names = list(trained(tensors_of(initial_network(condition, 0))))
        self._by_seed: dict[int, _OfOneSeed] = {}
        self._code.fetch()  # The file may seed torch as it loads.
        with seeding.for_step(self._device, task.OPTIMISER, 0) as begin:
            for row, seed in enumerate(seeds):
                begin(seed)
                views = self._of_row(w, row)
                own = self._by_seed[seed] = self._build(views)
                if saved is None:  # Building it may have changed the weights.
                    _copy(own.parameters, views)
                    continue
                with self._code.running("when its saved state was restored"):
                    optimiser_bytes.restore(own.optimiser, own.parameters, saved[row])
                _copy(views, own.parameters)

    def keep(self, seeds: Sequence[int]) -> None:
        """Drop every seed but these, and put them in this order."""
        self._by_seed = {seed: self._by_seed[seed] for seed in seeds}

    def saved(self) -> np.ndarray:
        """Return the state of every seed's optimiser, as a row of bytes."""
        with self._code.running("when its state was saved"):
            rows = [optimiser_bytes.save(x.optimiser, x.parameters) for x in self._by_seed.values()]
        return optimiser_bytes.rows_of([row[None] for row in rows])

    def step(self, w: Weights, grads: Weights, number: int) -> Tensor:
        """Clip the gradients and update `w` in place. Return the norms before clipping."""
        training, norm = self._condition.training, norms(grads)
        scales = clip_scales(training, norm) if training.clip_norm else None
        # Without a schedule the rates are left alone, since an optimiser may adapt them itself.
        is_scheduled = training.schedule != "constant" or number <= training.warmup_steps
        factor = schedule.factor_at(self._condition, number)
        with (
            seeding.for_step(self._device, task.OPTIMISER, number) as begin,
            self._code.running(f"in step {number}"),
        ):
            for row, (seed, own) in enumerate(self._by_seed.items()):
                own_grads = self._of_row(grads, row)
                for name, parameter in own.parameters.items():
                    parameter.grad = _dense(own_grads[name]) if name in own_grads else None
                    if parameter.grad is not None and scales is not None:
                        parameter.grad.mul_(scales[row])
                if is_scheduled:
                    for group, rate in zip(
                        own.optimiser.param_groups, own.learning_rates, strict=True
                    ):
                        group["lr"] = rate * factor
                begin(seed)
                own.optimiser.step()
                _copy(own.parameters, self._of_row(w, row))
        return norm

    def _build(self, views: Weights) -> _OfOneSeed:
        parameters = {name: nn.Parameter(_dense(views[name])) for name in self._names}
        rate, decay = self._condition.training.learning_rate, self._condition.weight_decay
        with self._code.running(f"when called with (parameters, {rate}, {decay})"):
            function = self._code.fetch()
            takes_names = "names" in inspect.signature(function).parameters
            named = {"names": list(parameters)} if takes_names else {}
            optimiser = function(list(parameters.values()), rate, decay, **named)
            if not isinstance(optimiser, torch.optim.Optimizer):
                kind = type(optimiser).__name__
                raise TypeError(f"it must return a torch.optim.Optimizer, not {kind}")
            closure = inspect.signature(optimiser.step).parameters.get("closure")
            if closure and closure.default is closure.empty:
                raise TypeError(
                    "its step needs a closure, and each step has only one gradient to give it"
                )
            rates = [float(group.get("lr") or 0) for group in optimiser.param_groups]
        return _OfOneSeed(parameters, optimiser, rates)

    def _of_row(self, stacked: Weights, row: int) -> Weights:
        return network.unstack(trained(stacked), row, self._condition.model.architecture)


def _dense(view: Tensor) -> Tensor:
    return view.clone(memory_format=torch.contiguous_format)


@torch.no_grad()
def _copy(source: Mapping[str, Tensor], destination: Mapping[str, Tensor]) -> None:
    for name, tensor in source.items():
        destination[name].copy_(tensor)

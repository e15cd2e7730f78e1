"""A user's optimiser, of which each seed has one of its own."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from model import schedule, seeding, task
from model.own import optimiser_bytes
from model.own.user_code import Code
from model.reference import initial_network, tensors_of
from model.update import clip_scales
from model.weights import Weights, norms, trained, unstack
from observables.experiment.condition import Condition
from observables.experiment.pointers import Pointer


@dataclass(frozen=True)
class _OfOneSeed:
    parameters: dict[str, nn.Parameter]
    """Copies of the seed's trained weights, as its `nn.Module` would hold and list them."""
    optimiser: torch.optim.Optimizer
    learning_rates: list[float]
    """The rate with which each of its groups was built, which the schedule multiplies."""

    @property
    def has_modes(self) -> bool:
        """Whether it trains one set of weights and is judged on another, as schedule-free does."""
        return all(callable(getattr(self.optimiser, name, None)) for name in ("train", "eval"))

    def switch_to(self, mode: Literal["train", "eval"]) -> None:
        if self.has_modes:
            getattr(self.optimiser, mode)()

    def save(self) -> np.ndarray:
        """With modes, a checkpoint's weights are the judged ones, so the trained ones go here."""
        return optimiser_bytes.save(self.optimiser, self.parameters, with_weights=self.has_modes)


class OwnOptimisers:
    """Steps each seed of an ensemble with its own optimiser, which sees that seed's network alone.

    The ensemble calls `step` with the gradients of all seeds, `keep` when its rows change, `judged`
    for a log, and `saved` for a checkpoint. Each raises `UserCodeError` if the user's code fails.
    """

    def __init__(
        self, condition: Condition, seeds: Sequence[int], weights: Weights, saved: np.ndarray | None
    ) -> None:
        """Build an optimiser for each row of `weights`, in its `saved` state if there is one."""
        self._condition = condition
        self._device = next(iter(weights.values())).device
        self._code = Code(Pointer.parse(condition.training.optimiser), condition.files)
        self._names = list(trained(tensors_of(initial_network(condition, 0))))
        self._by_seed: dict[int, _OfOneSeed] = {}
        self._code.fetch()  # The file may seed torch as it loads.
        with self._seeded(0) as begin:
            for row, seed in enumerate(seeds):
                begin(seed)
                views = self._of_row(weights, row)
                of_seed = self._build(views)
                self._by_seed[seed] = of_seed
                if saved is not None:
                    _copy(views, of_seed.parameters)
                    with self._code.running("when its saved state was restored"):
                        optimiser_bytes.restore(of_seed.optimiser, of_seed.parameters, saved[row])
                # Building it or restoring it may have changed the weights.
                _copy(of_seed.parameters, views)

    def keep(self, seeds: Sequence[int]) -> None:
        """Drop every seed but these, and put them in this order."""
        self._by_seed = {seed: self._by_seed[seed] for seed in seeds}

    def saved(self) -> np.ndarray:
        """Return the state of every seed's optimiser, as a row of bytes."""
        with self._code.running("when its state was saved"):
            rows = [of_seed.save() for of_seed in self._by_seed.values()]
        return optimiser_bytes.rows_of([row[None] for row in rows])

    def judged(self, weights: Weights, number: int) -> Weights:
        """Return the weights of the evaluation mode after this step, or without modes `weights`.

        Going back with `train` may round. So the state is also put back exactly, and a run is the
        same wherever its logs and saves fall.
        """
        if not any(of_seed.has_modes for of_seed in self._by_seed.values()):
            return weights
        judged = {name: weight.clone() for name, weight in weights.items()}
        with self._seeded(number) as begin, self._code.running("in eval() or train()"):
            for row, (seed, of_seed) in enumerate(self._by_seed.items()):
                before = of_seed.save()
                begin(seed)
                of_seed.switch_to("eval")
                _copy(of_seed.parameters, self._of_row(judged, row))
                of_seed.switch_to("train")
                optimiser_bytes.restore(of_seed.optimiser, of_seed.parameters, before)
        return judged

    def step(self, weights: Weights, grads: Weights, number: int) -> Tensor:
        """Clip the gradients and update `weights` in place. Return the norms before clipping."""
        training = self._condition.training
        norm = norms(grads)
        scales = clip_scales(training, norm) if training.clip_norm else None
        # Without a schedule the rates are left alone, since an optimiser may adapt them itself.
        is_scheduled = training.schedule != "constant" or number <= training.warmup_steps
        factor = schedule.factor_at(self._condition, number)
        with (
            self._seeded(number) as begin,
            self._code.running(f"in step {number}"),
        ):
            for row, (seed, of_seed) in enumerate(self._by_seed.items()):
                seed_grads = self._of_row(grads, row)
                for name, parameter in of_seed.parameters.items():
                    parameter.grad = _dense(seed_grads[name]) if name in seed_grads else None
                    if parameter.grad is not None and scales is not None:
                        parameter.grad.mul_(scales[row])
                if is_scheduled:
                    for group, rate in zip(
                        of_seed.optimiser.param_groups, of_seed.learning_rates, strict=True
                    ):
                        group["lr"] = rate * factor
                begin(seed)
                of_seed.optimiser.step()
                _copy(of_seed.parameters, self._of_row(weights, row))
        return norm

    def _build(self, views: Weights) -> _OfOneSeed:
        parameters = {name: nn.Parameter(_dense(views[name])) for name in self._names}
        rate = self._condition.training.learning_rate
        decay = self._condition.weight_decay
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
            built = _OfOneSeed(parameters, optimiser, rates)
            built.switch_to("train")
        return built

    @contextmanager
    def _seeded(self, number: int) -> Iterator[Callable[[int], None]]:
        """Do as `seeding.for_step` does, and also for the global generators of numpy and Python.

        No checkpoint holds those, and a trial would miss an optimiser that draws only rarely.
        """
        of_numpy = np.random.get_state()
        of_python = random.getstate()
        with seeding.for_step(self._device, task.OPTIMISER, number) as seed_torch:

            def begin(seed: int) -> None:
                seed_torch(seed)
                value = torch.initial_seed()
                np.random.seed(value % 2**32)
                random.seed(value)

            try:
                yield begin
            finally:
                np.random.set_state(of_numpy)
                random.setstate(of_python)

    def _of_row(self, stacked: Weights, row: int) -> Weights:
        return unstack(trained(stacked), row, self._condition.model.architecture)


def _dense(view: Tensor) -> Tensor:
    return view.clone(memory_format=torch.contiguous_format)


@torch.no_grad()
def _copy(source: Mapping[str, Tensor], destination: Mapping[str, Tensor]) -> None:
    for name, tensor in source.items():
        destination[name].copy_(tensor)

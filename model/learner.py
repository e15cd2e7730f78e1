"""One seed of a plain loop: an ordinary module with an ordinary optimiser."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from model import seeding, task
from model.own.optimisers import OwnOptimiser
from model.reference import initial_network, make_loss, make_optimiser, put_tensors, tensors_of
from model.weights import FIXED, Weights, stack, unstack
from observables.experiment.condition import Condition
from observables.trajectory import OWN_OPTIMISER, WEIGHTS

_STEPS_TAKEN = "steps_taken"
"""The name in a checkpoint of each weight's count of updates. One without a gradient gets none."""
_ADAM_SLOTS = {"first_moment": "exp_avg", "second_moment": "exp_avg_sq"}
_SEEDS_DRAWN_AT_ONCE = 256


class Learner:
    """Trains one seed. Its state comes from a checkpoint's arrays, and goes back into them."""

    def __init__(
        self,
        condition: Condition,
        seed: int,
        arrays: dict[str, np.ndarray],
        taken: int,
        device: torch.device,
    ) -> None:
        """Go on from `arrays`, which have one row and were saved after this many steps."""
        self._condition = condition
        self._seed = seed
        self._device = device
        self._loss = make_loss(condition)
        self._runs_own_code = bool(condition.pointers)
        self._drawn: tuple[int, list[int], list[int]] = (-1, [], [])
        self.network = initial_network(condition, seed).to(device)
        self._names = list(tensors_of(self.network))
        self._parameters = {
            name: weight for name, weight in self.network.named_parameters() if weight.requires_grad
        }
        weights = self._unstacked(arrays, WEIGHTS)
        put_tensors(self.network, weights)
        self._own = None
        if condition.training.own_optimiser:
            self._seed_optimiser(number=0)
            self._own = OwnOptimiser(condition, self._parameters)
        else:
            _make_gradients_dense(self.network)
        self.optimiser = (
            self._own.optimiser if self._own else make_optimiser(self.network, condition)
        )
        self._rates = [float(group.get("lr") or 0) for group in self.optimiser.param_groups]
        """The rate with which each group was built, which the schedule multiplies."""
        if self._own is None:
            self._restore_slots(arrays, taken)
        elif OWN_OPTIMISER in arrays:
            put_tensors(self.network, weights)  # Building the optimiser may have changed them.
            self._own.restore(arrays[OWN_OPTIMISER][0])

    def step(
        self, rows: Tensor, number: int, factor: float | None, with_closure: bool, with_norm: bool
    ) -> Tensor | None:
        """Take the step of this number, with the learning rates times `factor` if that is given.

        With `with_norm`, return the norm of the first gradient, before any clipping.
        """
        inputs, labels = task.divide(self._condition, rows)
        clip_norm = self._condition.training.clip_norm
        parameters = self._parameters.values()

        def differentiate() -> Tensor:
            for weight in parameters:
                weight.grad = None
            loss = self._loss(self.network(inputs), labels)
            loss.backward()
            return loss

        def closure() -> Tensor:
            with torch.enable_grad():
                loss = differentiate()
            if clip_norm:
                nn.utils.clip_grad_norm_(parameters, clip_norm)
            return loss

        of_network, of_optimiser = self._seeds_of_step(number)
        seeding.seed_torch(of_network, self._device)
        if self._runs_own_code:
            seeding.seed_others(of_optimiser)
        differentiate()
        norm = None
        if clip_norm:
            norm = nn.utils.clip_grad_norm_(parameters, clip_norm)
        elif with_norm:
            grads = [weight.grad for weight in parameters if weight.grad is not None]
            norm = nn.utils.get_total_norm([grad.to_dense() for grad in grads])
        if factor is not None:
            for group, rate in zip(self.optimiser.param_groups, self._rates, strict=False):
                group["lr"] = rate * factor
        seeding.seed_torch(of_optimiser, self._device)
        take_step: Callable[..., object] = self.optimiser.step
        if with_closure:
            take_step(closure)
        else:
            take_step()
        return norm if with_norm else None

    def give_up(self) -> None:
        """Make the weights NaN, so that the next log ends this seed as diverged."""
        for weight in self._parameters.values():
            weight.detach().fill_(torch.nan)

    def judged_tensors(self, number: int) -> Weights:
        """Return the tensors that are logged and kept after this step, which may be no copies."""
        if not (self._own and self._own.has_modes):
            return self._tensors()
        self._seed_optimiser(number)
        with self._own.evaluation_mode():
            return {name: tensor.clone() for name, tensor in self._tensors().items()}

    def optimiser_arrays(self) -> dict[str, np.ndarray]:
        """Return the optimiser's state as a checkpoint's arrays, with one row."""
        if self._own:
            return {OWN_OPTIMISER: self._own.save()[None]}
        states = {name: self.optimiser.state[weight] for name, weight in self._parameters.items()}
        arrays = {_STEPS_TAKEN: np.array([[float(state["step"]) for state in states.values()]])}
        for slot, key in self._slots.items():
            tensors = {name: state[key] for name, state in states.items()}
            for name, tensor in stack([tensors], self._condition.model.architecture).items():
                arrays[f"{slot}/{name}"] = tensor.cpu().numpy()
        return arrays

    @property
    def _slots(self) -> dict[str, str]:
        """The key in torch's state of each of a checkpoint's slots. SGD never uses its second."""
        is_sgd = self._condition.training.optimiser == "sgd"
        return _ADAM_SLOTS | {"first_moment": "momentum_buffer"} if is_sgd else _ADAM_SLOTS

    def _restore_slots(self, arrays: dict[str, np.ndarray], taken: int) -> None:
        counts = arrays.get(_STEPS_TAKEN, np.full((1, len(self._parameters)), taken))[0]
        moments = {key: self._unstacked(arrays, f"{slot}/") for slot, key in self._slots.items()}
        for (name, weight), count in zip(self._parameters.items(), counts, strict=True):
            state = {key: torch.empty_like(weight).copy_(moments[key][name]) for key in moments}
            self.optimiser.state[weight] = state | {"step": torch.tensor(float(count))}

    def _tensors(self) -> Weights:
        """Return the tensors under the names that they had when built, even if frozen since."""
        now = {
            name.removeprefix(FIXED): tensor for name, tensor in tensors_of(self.network).items()
        }
        return {name: now[name.removeprefix(FIXED)] for name in self._names}

    def _unstacked(self, arrays: dict[str, np.ndarray], prefix: str) -> Weights:
        stacked = {
            name.removeprefix(prefix): torch.from_numpy(array)
            for name, array in arrays.items()
            if name.startswith(prefix)
        }
        return unstack(stacked, 0, self._condition.model.architecture)

    def _seed_optimiser(self, number: int) -> None:
        _, value = self._seeds_of_step(number)
        seeding.seed_torch(value, self._device)
        seeding.seed_others(value)

    def _seeds_of_step(self, number: int) -> tuple[int, int]:
        """Return the values that seed the network's draws in this step, and the optimiser's."""
        block, place = divmod(number, _SEEDS_DRAWN_AT_ONCE)
        if self._drawn[0] != block:
            span = (block * _SEEDS_DRAWN_AT_ONCE, _SEEDS_DRAWN_AT_ONCE)
            of_network = task.draw(self._seed, task.DROPOUT, *span).tolist()
            of_optimiser = task.draw(self._seed, task.OPTIMISER, *span).tolist()
            self._drawn = (block, of_network, of_optimiser)
        _, of_network, of_optimiser = self._drawn
        return of_network[place], of_optimiser[place]


def _make_gradients_dense(network: nn.Module) -> None:
    """The built-in optimisers update every row of an embedding, and take no sparse gradient."""
    for module in network.modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag):
            module.sparse = False

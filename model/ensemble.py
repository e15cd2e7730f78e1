"""The ensemble: several seeds of one condition, which are stepped together on one device."""

import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from model import logged_sets, task
from model.batches import Batches
from model.device import upload
from model.kernels import Kernels, OptimiserState, dynamic
from model.reference import Network, initial_network, tensors_of
from model.update import rates_at
from model.weights import Weights, stack, token_axes, trained
from observables import fourier
from observables.column_names import START_ACCURACY
from observables.experiment.condition import Condition
from observables.trajectory import WEIGHTS, Checkpoint

_STEPS_DRAWN_AT_ONCE = 25


class CaptureError(RuntimeError):
    """A step that has just run without a CUDA graph could not be recorded as one."""


def initial_checkpoint(
    condition: Condition,
    seeds: Sequence[int],
    draw: Callable[[Condition, int], Network] = initial_network,
) -> Checkpoint:
    """Return the checkpoint before any step, with weights from `draw` and all else zero."""
    networks = [tensors_of(draw(condition, seed)) for seed in seeds]
    weights = stack(networks, condition.model.architecture)
    del networks  # Or they would be held beside the optimiser's slots.
    real = np.float64 if condition.training.precision == "fp64" else np.float32
    arrays: dict[str, np.ndarray] = {"grad_norm": np.zeros(len(seeds), real)}
    if condition.start.steps:
        arrays[START_ACCURACY] = np.zeros(len(seeds))
    arrays |= {WEIGHTS + name: weight.numpy() for name, weight in weights.items()}
    slots = condition.training.optimiser_slots
    for name, weight in trained(weights).items():
        arrays |= {f"{slot}/{name}": np.zeros_like(weight.numpy()) for slot in slots}
    return Checkpoint(condition.first_step, np.array(seeds), arrays)


class LogTensors:
    """A `LogPass`, on the device."""

    def __init__(self, plan: logged_sets.LogPass, device: torch.device) -> None:
        self.rows = upload(torch.from_numpy(plan.rows), device)
        self.train = upload(torch.from_numpy(plan.train), device)
        self.test = upload(torch.from_numpy(plan.test), device)
        self.probe: Tensor | slice
        if isinstance(plan.probe, slice):
            self.probe = plan.probe
        else:
            self.probe = upload(torch.from_numpy(plan.probe), device)


class Ensemble:
    """Owns the weights, the optimiser's state and the batches of some seeds, and steps them.

    Every tensor has a first axis of seeds. The `kernels` do the arithmetic, and on a GPU a step may
    be captured once as a CUDA graph and then replayed.
    """

    def __init__(
        self, condition: Condition, checkpoint: Checkpoint, kernels: Kernels, device: torch.device
    ) -> None:
        self.condition = condition
        self.kernels = kernels
        self.device = device
        self.step = checkpoint.step
        self.seeds: list[int] = checkpoint.seeds.tolist()
        self.examples = torch.from_numpy(task.examples(condition)).to(device)
        self.cyclic_order = torch.tensor(fourier.cyclic_order(condition), device=device)
        # Sorted, because the order of tensors is the order of sums, and must survive a resume.
        self._state = {
            name: torch.from_numpy(checkpoint.arrays[name]).to(device)
            for name in sorted(checkpoint.arrays)
        }
        self.keep(self.seeds)

    @property
    def grad_norm(self) -> Tensor:
        """Each seed's gradient norm in the latest step, before any clipping."""
        return self._state["grad_norm"]

    @property
    def start_accuracy(self) -> Tensor:
        """Each seed's held-out accuracy at the end of its first stage, if it has one."""
        return self._state[START_ACCURACY]

    @property
    def judged_weights(self) -> Weights:
        """The weights that are logged and kept."""
        return self.weights

    def prepare_log(self) -> Any:
        """Return what `Kernels.evaluate` needs besides the weights."""
        return self.kernels.prepare(self.weights)

    def keep(self, seeds: list[int]) -> None:
        """Drop every seed but these, and put them in this order."""
        rows = [self.seeds.index(seed) for seed in seeds]
        if len(rows) == 1 and not self.kernels.takes_a_lone_seed:
            rows *= 2  # torch rounds differently on an axis of length 1, and compiles anew for it.
        carried = [self.seeds[row] for row in rows]
        self._stage = self.condition.stage_at(self.step)
        self._batches = Batches(self._stage, carried, self.device)
        self.orders: Tensor | None = None
        """[seed, example]: each seed's `task.split_order`. None if they share one split."""
        if self.condition.data.split == "per-seed":
            orders = np.stack([task.split_order(self.condition, seed) for seed in carried])
            self.orders = upload(torch.from_numpy(orders), self.device)
        self.log_pass = LogTensors(logged_sets.plan_pass(self.condition, carried), self.device)
        self._full_batch: Tensor | None = None
        self.seeds = seeds
        self._state = {name: tensor[rows] for name, tensor in self._state.items()}
        self.weights, self.optimiser_state = self._grouped(self._state)
        self._replay: Callable[[Tensor, Tensor], Tensor] | None = None

    def checkpoint(self) -> Checkpoint:
        """Copy the weights and the optimiser's state to the host."""
        return _to_host(self.step, self.seeds, self._state)

    def hold_weights(self, copy: bool) -> Callable[[], Checkpoint]:
        """Return a function that fetches the weights of the present step.

        Without `copy`, it must be called before the next step.
        """
        judged = self.judged_weights
        held = {
            WEIGHTS + name: weight.clone() if copy else weight for name, weight in judged.items()
        }
        return partial(_to_host, self.step, self.seeds, held)

    def steps(self, until: int) -> Iterator[None]:
        """Train up to step `until`, yielding after each step. Nothing here waits for a GPU."""
        while self.step < until:
            stop = min(until, self.step + _STEPS_DRAWN_AT_ONCE)
            if self.step < 0:  # A first stage has batches of its own, and ends at step 0.
                stop = min(stop, 0)
            # The optimiser and the batches count their steps through both stages.
            taken = self.step - self.condition.first_step
            numbers = range(taken + 1, taken + 1 + stop - self.step)
            values = [rates_at(self.condition, number) for number in numbers]
            rates = torch.tensor(values, dtype=self.grad_norm.dtype)
            batches = self._next_batches(taken, len(numbers))
            for batch, rate in zip(batches, upload(rates, self.device), strict=True):
                self.grad_norm.copy_(self._step(batch, rate.clone()))
                self.step += 1
                if self.step == 0:
                    self.end_first_stage()
                yield

    def end_first_stage(self) -> None:
        """Switch to the condition's own training set. The optimiser keeps its state."""
        self.keep(self.seeds)

    def _next_batches(self, taken: int, count: int) -> Iterator[Tensor]:
        """Yield each step's rows [seed, batch, column]. A full batch is always the same tensor."""
        if self.condition.training.sampling != "full":
            indices = self._batches.indices(taken, taken + count)
            if self.orders is not None:
                indices = self.orders.expand(len(indices), -1, -1).gather(2, indices)
            return (dynamic(self.examples[index], 0) for index in indices)
        if self._full_batch is None:
            size = self._stage.batch
            shared = torch.arange(size, device=self.device).repeat(len(self.grad_norm), 1)
            rows = shared if self.orders is None else self.orders[:, :size]
            self._full_batch = dynamic(self.examples[rows], 0, 1)
        return itertools.repeat(self._full_batch, count)

    def _grouped(self, tensors: dict[str, Tensor]) -> tuple[Weights, OptimiserState]:
        """Sort tensors that have a checkpoint's names into weights and the optimiser's state."""
        slots = self.condition.training.optimiser_slots
        weights = _group(tensors, WEIGHTS)
        state = {slot: _group(tensors, f"{slot}/") for slot in slots}
        return weights, state

    def _step_directly(self, batch: Tensor, rates: Tensor) -> Tensor:
        return self.kernels.step(self.weights, *self.optimiser_state.values(), batch, rates)

    def _step(self, batch: Tensor, rates: Tensor) -> Tensor:
        """Take one step of every seed, and return the norms of their gradients."""
        if not self.kernels.replayed:
            return self._step_directly(batch, rates)
        if self._replay is None:
            self._replay = self._capture(batch, rates)
        return self._replay(batch, rates)

    def _capture(
        self, batch_buffer: Tensor, rates_buffer: Tensor
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """Record a step as a CUDA graph, and return the function that replays it on new inputs."""
        # Compiling, autotuning and cuBLAS set-up cannot be captured, so they run first, on a copy.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            copies = {name: tensor.clone() for name, tensor in self._state.items()}
            weights, state = self._grouped(copies)
            self.kernels.step(weights, *state.values(), batch_buffer, rates_buffer)
        side.synchronize()
        graph = torch.cuda.CUDAGraph()
        # Other threads go on waiting for earlier logs meanwhile, which the default mode forbids.
        try:
            with (
                _no_collection(),
                torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"),
            ):
                norm = self._step_directly(batch_buffer, rates_buffer)
        except Exception as error:
            raise CaptureError(str(error)) from error

        def replay(batch: Tensor, rates: Tensor) -> Tensor:
            batch_buffer.copy_(batch)
            rates_buffer.copy_(rates)
            graph.replay()
            return norm

        return replay


@contextmanager
def _no_collection() -> Iterator[None]:
    """Hold off the garbage collector, which would break a capture by freeing an earlier graph."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _to_host(step: int, seeds: list[int], state: dict[str, Tensor]) -> Checkpoint:
    arrays = {
        name: tensor[: len(seeds)].to("cpu", copy=True).numpy() for name, tensor in state.items()
    }
    return Checkpoint(step, np.array(seeds), arrays)


def _group(tensors: dict[str, Tensor], prefix: str) -> Weights:
    """Return the tensors whose names start with `prefix`, under the rest of their names."""
    group = {}
    for full_name, tensor in tensors.items():
        if full_name.startswith(prefix):
            name = full_name.removeprefix(prefix)
            group[name] = dynamic(tensor, 0, *token_axes(name))
    return group

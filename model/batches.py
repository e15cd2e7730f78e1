"""Drawing the batches of all an ensemble's seeds on its device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from model import task
from model.device import upload
from observables.experiment.condition import Condition


class Batches:
    """Draws the same batches as `task.batch_indices`, for several seeds at once.

    The host only draws raw random numbers, and the device turns them into rows. Nothing here waits
    for the device.
    """

    def __init__(self, condition: Condition, seeds: Sequence[int], device: torch.device) -> None:
        self._training = condition.training
        self._train_size = condition.split_sizes[0]
        self._seeds = seeds
        self._device = device
        self._orders: dict[int, Tensor] = {}
        """[seed, example]: the order of the training set in each epoch that is under way."""

    def indices(self, start: int, stop: int) -> Tensor:
        """Return rows of the training set, [step, seed, batch], for steps `start` to `stop` - 1."""
        size = self._training.batch_size
        first = start * size
        count = (stop - start) * size
        if self._training.sampling == "replacement":
            drawn = self._with_replacement(first, count)
        else:
            drawn = self._from_epochs(first, count)
        return drawn.unflatten(1, (-1, size)).transpose(0, 1).contiguous()

    def _with_replacement(self, first: int, count: int) -> Tensor:
        raw = self._raw(task.BATCHES, first, count)
        train_size = self._train_size
        # A number that reads as negative stands for itself plus 2^64.
        return torch.where(
            raw < 0, (raw % train_size + 2**64 % train_size) % train_size, raw % train_size
        )

    def _from_epochs(self, first: int, count: int) -> Tensor:
        train_size = self._train_size
        epochs = range(first // train_size, (first + count - 1) // train_size + 1)
        # An epoch can outlast many calls, so its order is kept.
        self._orders = {epoch: self._orders[epoch] for epoch in epochs if epoch in self._orders}
        if new := [epoch for epoch in epochs if epoch not in self._orders]:
            raw = self._raw(task.EPOCHS, new[0] * train_size, (new[-1] + 1 - new[0]) * train_size)
            # With the top bit flipped, signed numbers sort as the unsigned ones do.
            orders = (raw ^ -(2**63)).unflatten(1, (-1, train_size)).argsort(dim=2, stable=True)
            self._orders |= {epoch: orders[:, epoch - new[0]] for epoch in new}
        joined = torch.cat([self._orders[epoch] for epoch in epochs], dim=1)
        return joined[:, first % train_size :][:, :count]

    def _raw(self, stream: int, first: int, count: int) -> Tensor:
        """Draw [seed, count] random 64-bit numbers, as signed ones since torch has no others."""
        drawn = np.stack([task.draw(seed, stream, first, count) for seed in self._seeds])
        return upload(torch.from_numpy(drawn.view(np.int64)), self._device)

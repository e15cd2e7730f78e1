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
        self._training, self._pool = condition.training, condition.split_sizes[0]
        self._seeds, self._device = seeds, device
        self._epochs: dict[int, Tensor] = {}

    def indices(self, start: int, stop: int) -> Tensor:
        """Return rows of the training set, [step, seed, batch], for steps `start` to `stop` - 1."""
        size = self._training.batch_size
        first, count = start * size, (stop - start) * size
        if self._training.sampling == "replacement":
            drawn = self._with_replacement(first, count)
        else:
            drawn = self._from_epochs(first, count)
        return drawn.unflatten(1, (-1, size)).transpose(0, 1).contiguous()

    def _with_replacement(self, first: int, count: int) -> Tensor:
        raw, pool = self._raw(task.BATCHES, first, count), self._pool
        # A number that reads as negative stands for itself plus 2^64.
        return torch.where(raw < 0, (raw % pool + 2**64 % pool) % pool, raw % pool)

    def _from_epochs(self, first: int, count: int) -> Tensor:
        pool = self._pool
        numbers = range(first // pool, (first + count - 1) // pool + 1)
        # An epoch can outlast many calls, so its order is kept.
        self._epochs = {n: self._epochs[n] for n in numbers if n in self._epochs}
        if new := [n for n in numbers if n not in self._epochs]:
            raw = self._raw(task.EPOCHS, new[0] * pool, (new[-1] + 1 - new[0]) * pool)
            # With the top bit flipped, signed numbers sort as the unsigned ones do.
            orders = (raw ^ -(2**63)).unflatten(1, (-1, pool)).argsort(dim=2, stable=True)
            self._epochs |= {n: orders[:, n - new[0]] for n in new}
        joined = torch.cat([self._epochs[n] for n in numbers], dim=1)
        return joined[:, first % pool :][:, :count]

    def _raw(self, stream: int, first: int, count: int) -> Tensor:
        """Draw [seed, count] random 64-bit numbers, as signed ones since torch has no others."""
        drawn = np.stack([task.draw(seed, stream, first, count) for seed in self._seeds])
        return upload(torch.from_numpy(drawn.view(np.int64)), self._device)

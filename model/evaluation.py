"""One log: a pass over all examples, in chunks whose memory does not grow with their number."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from model.ensemble import Ensemble
from model.kernels import dynamic, norms, trained
from observables import fourier, spectrum
from observables.condition import Condition

# Chunks are padded to whole vectors, or the last seed's last pairs would round differently.
_BLOCK = 32


class _Covariance:
    """In float64 in every precision: the tail of the spectrum is a small difference."""

    def __init__(self, seeds: int, width: int, device: torch.device) -> None:
        self._total = torch.zeros(seeds, width, 1, dtype=torch.float64, device=device)
        self._products = self._total.new_zeros(seeds, width, width)

    def add(self, pooled: Tensor) -> None:
        pooled = pooled.double()
        self._total += pooled.sum(dim=1)[..., None]
        self._products.baddbmm_(pooled.mT, pooled)

    def over(self, count: int) -> Tensor:
        return (self._products - self._total * self._total.mT / count) / (count - 1)


class _OwnProbes:
    """Each seed's probe, picked out of a pass that all seeds make in one order.

    So a split per seed asks nothing new of a backend.
    """

    pooled: Tensor
    """[seed, place in its probe, width], with one last place for all other examples."""

    def __init__(self, probes: Tensor, examples: int) -> None:
        seeds, self._size = probes.shape
        places = torch.arange(self._size, device=probes.device).expand(seeds, -1)
        self._places = probes.new_full((seeds, examples), self._size).scatter_(1, probes, places)

    def collect(self, pooled: Tensor, start: int) -> None:
        seeds, count, width = pooled.shape
        if start == 0:
            self.pooled = pooled.new_empty(seeds, self._size + 1, width)
        rows = torch.arange(seeds, device=pooled.device)[:, None]
        self.pooled[rows, self._places[:, start : start + count]] = pooled


def measure(
    ensemble: Ensemble, interrupted: Callable[[], bool] = lambda: False
) -> dict[str, Tensor] | None:
    """Queue the device's part of a log, a row per seed. None if interrupted on the way."""
    condition, w, kernels = ensemble.condition, ensemble.weights, ensemble.kernels
    train, probe, _ = condition.split_sizes
    prepared, seeds, pairs = kernels.prepare(w), len(ensemble.grad_norm), len(ensemble.examples)
    edges = chunk_edges(condition, pairs, kernels.chunk_numbers)
    padded = ensemble.examples[torch.arange(edges[-1], device=ensemble.device) % pairs]
    scores = ensemble.grad_norm.new_empty(2, seeds, edges[-1])
    orders = ensemble.orders
    covariance = _Covariance(seeds, condition.features, ensemble.device)
    own_probes = None if orders is None else _OwnProbes(orders[:, train : train + probe], edges[-1])
    for start, stop in pairwise(edges):
        if interrupted():
            return None
        rows = dynamic(padded[start:stop].clone(), 0)
        loss, correct, pooled = kernels.evaluate(w, prepared, rows)
        scores[0, :, start:stop], scores[1, :, start:stop] = loss, correct
        if own_probes:
            own_probes.collect(pooled, start)
        elif start < train + probe and stop > train:
            covariance.add(pooled[:, max(train - start, 0) : train + probe - start])
    if orders is not None and own_probes:
        scores = scores.gather(2, orders.expand(2, -1, -1))
        for part in own_probes.pooled[:, :probe].split(edges[1], dim=1):
            covariance.add(part)
    on_train = scores[..., :train].double().mean(dim=-1)
    on_test = scores[..., train + probe : pairs].double().mean(dim=-1)
    measured = {
        "train_loss": on_train[0],
        "train_accuracy": on_train[1],
        "test_loss": on_test[0],
        "test_accuracy": on_test[1],
        "weight_norm": norms(trained(w)),
        "grad_norm": ensemble.grad_norm,
        "covariance": covariance.over(probe),
    }
    if len(ensemble.cyclic_order) and (embedding := condition.model.architecture.fourier_weight):
        measured["power"] = _power(w[embedding][:, ensemble.cyclic_order])
    return {name: values[: len(ensemble.seeds)] for name, values in measured.items()}


def finish(condition: Condition, measured: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The host's part of a log: from covariances and power to the stored observables."""
    rules, log = condition.observables, dict(measured)
    log["spectrum"] = spectrum.normalised_spectrum(log.pop("covariance"), rules.ridge)
    log["htc"] = spectrum.head_tail_contrast(log["spectrum"], rules.head, rules.htc_eps)
    if order := len(fourier.cyclic_order(condition)):
        log["fourier"] = fourier.top_frequency_share(log.pop("power"), order, rules.fourier_modes)
    return log


def chunk_edges(condition: Condition, pairs: int, numbers: int) -> list[int]:
    """Cut a log's pairs into nearly equal chunks. See `Kernels.chunk_numbers` for `numbers`."""
    blocks = -(-pairs // _BLOCK)
    widest = max(condition.model.architecture.widest_activation(condition), condition.classes)
    chunks = -(-blocks // max(1, numbers // widest // _BLOCK))
    return [blocks * index // chunks * _BLOCK for index in range(chunks + 1)]


def _power(embedding: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.rfft(embedding.double(), dim=1)).square().sum(dim=(2, 3))

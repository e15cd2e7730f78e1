"""Taking one log, by a pass over the examples that `logged_sets.py` chooses.

`measure` queues the device's part, and `finish` does the rest on the host. The pass goes in chunks,
so that the activations' memory does not grow with the number of examples.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from model.ensemble import Ensemble
from model.kernels import dynamic
from model.weights import norms, trained
from observables import fourier, spectrum
from observables.column_names import START_ACCURACY
from observables.experiment.condition import Condition

# Chunks are padded to whole vectors, or the last seed's last pairs would round differently.
_BLOCK = 32


class _Covariance:
    """Accumulates each seed's covariance of representations, chunk by chunk.

    It works in float64 in every precision, because the tail of the spectrum is a small difference
    of large sums.
    """

    def __init__(self, seeds: int, width: int, device: torch.device) -> None:
        self._total = torch.zeros(seeds, width, 1, dtype=torch.float64, device=device)
        self._products = self._total.new_zeros(seeds, width, width)

    def add(self, pooled: Tensor) -> None:
        pooled = pooled.double()
        self._total += pooled.sum(dim=1)[..., None]
        self._products.baddbmm_(pooled.mT, pooled)

    def over(self, count: int) -> Tensor:
        return (self._products - self._total * self._total.mT / count) / (count - 1)


class _PerSeedProbes:
    """Collects the representations of each seed's probe set, where those differ."""

    pooled: Tensor
    """[seed, place in its probe, width], with one last place for all other examples."""

    def __init__(self, probes: Tensor, examples: int) -> None:
        seeds, self._size = probes.shape
        places = torch.arange(self._size, device=probes.device).expand(seeds, -1)
        self._places = probes.new_full((seeds, examples), self._size).scatter_(1, probes, places)

    def collect(self, pooled: Tensor, start: int) -> None:
        """Take the representations of the chunk that begins at example `start`."""
        seeds, count, width = pooled.shape
        if start == 0:
            self.pooled = pooled.new_empty(seeds, self._size + 1, width)
        rows = torch.arange(seeds, device=pooled.device)[:, None]
        self.pooled[rows, self._places[:, start : start + count]] = pooled


def measure(
    ensemble: Ensemble, interrupted: Callable[[], bool] = lambda: False
) -> dict[str, Tensor] | None:
    """Queue the device's part of a log, and return its tensors with a row for each seed.

    It returns None if `interrupted`, which it asks before each chunk, becomes true.
    """
    condition = ensemble.condition
    weights = ensemble.judged_weights
    kernels = ensemble.kernels
    log_pass = ensemble.log_pass
    probe = log_pass.probe
    _, probe_size, _ = condition.split_sizes
    prepared = ensemble.prepare_log()
    seeds = len(ensemble.grad_norm)
    edges = chunk_edges(condition, len(log_pass.rows), kernels.chunk_numbers)
    padded = ensemble.examples[first_rows(log_pass.rows, edges[-1])]
    scores = ensemble.grad_norm.new_empty(2, seeds, edges[-1])
    covariance = _Covariance(seeds, condition.spectrum_length, ensemble.device)
    seed_probes = _PerSeedProbes(probe, edges[-1]) if isinstance(probe, Tensor) else None
    for start, stop in pairwise(edges):
        if interrupted():
            return None
        rows = dynamic(padded[start:stop].clone(), 0)
        loss, correct, pooled = kernels.evaluate(weights, prepared, rows)
        scores[0, :, start:stop] = loss
        scores[1, :, start:stop] = correct
        pooled = pooled[..., : condition.spectrum_length]
        if seed_probes:
            seed_probes.collect(pooled, start)
        elif isinstance(probe, slice) and start < probe.stop and stop > probe.start:
            covariance.add(pooled[:, max(probe.start - start, 0) : probe.stop - start])
    if seed_probes:
        for part in seed_probes.pooled[:, :probe_size].split(edges[1], dim=1):
            covariance.add(part)
    train_loss, train_accuracy = _mean_over(scores, log_pass.train)
    test_loss, test_accuracy = _mean_over(scores, log_pass.test)
    measured = {
        "train_loss": train_loss,
        "train_accuracy": train_accuracy,
        "test_loss": test_loss,
        "test_accuracy": test_accuracy,
        "weight_norm": norms(trained(weights)),
        "grad_norm": ensemble.grad_norm,
        "covariance": covariance.over(probe_size),
    }
    if condition.start.steps:
        measured[START_ACCURACY] = ensemble.start_accuracy
    architecture = condition.model.architecture
    if len(ensemble.cyclic_order) and architecture.fourier_weight:
        embedding = weights[architecture.fourier_weight][:, ensemble.cyclic_order]
        measured["power"] = _power(embedding, architecture.fourier_by_neuron)
    return {name: values[: len(ensemble.seeds)] for name, values in measured.items()}


def finish(condition: Condition, measured: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Turn the covariances and Fourier powers from `measure` into the stored observables."""
    rules = condition.observables
    log = dict(measured)
    covariance = log.pop("covariance")
    if rules.spectrum:
        log["spectrum"] = spectrum.normalised_spectrum(covariance, rules.ridge)
        log["htc"] = spectrum.head_tail_contrast(log["spectrum"], rules.head, rules.htc_eps)
    if order := len(fourier.cyclic_order(condition)):
        log["fourier"] = fourier.top_frequency_share(log.pop("power"), order, rules.fourier_modes)
    return log


def chunk_edges(condition: Condition, examples: int, numbers: int) -> list[int]:
    """Return the edges of a log's nearly equal chunks. `numbers` is `Kernels.chunk_numbers`."""
    hidden = condition.model.architecture.widest_activation(condition.dimensions)
    widest = max(condition.inputs, hidden, condition.outputs)
    blocks_per_chunk = max(1, numbers // widest // _BLOCK)
    blocks = math.ceil(examples / _BLOCK)
    chunks = math.ceil(blocks / blocks_per_chunk)
    return [blocks * index // chunks * _BLOCK for index in range(chunks + 1)]


def first_rows(examples: Tensor, count: int) -> Tensor:
    """Copy this many examples, starting again from the first if there are too few."""
    return examples[torch.arange(count, device=examples.device) % len(examples)]


def _mean_over(scores: Tensor, places: Tensor) -> Tensor:
    """Average the scores [loss or correct, seed, example] over each seed's places in the pass."""
    return scores.gather(2, places.expand(*scores.shape[:2], -1)).double().mean(dim=-1)


def _power(embedding: Tensor, by_neuron: bool) -> Tensor:
    """Return the power at each frequency along the tokens, of each column or of all together."""
    squares = torch.view_as_real(torch.fft.rfft(embedding.double(), dim=1)).square()
    return squares.sum(dim=3).mT if by_neuron else squares.sum(dim=(2, 3))

"""The paper's model as a jitted and vmapped JAX ensemble, the fastest peer that we know.

It takes the same steps and full logs as our trainer. Only the benchmark imports this module, and
only where JAX is installed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from model import task
from model.reference import initial_network, tensors_of
from model.update import rates_at
from observables import fourier, spectrum
from observables.experiment.condition import Condition

Weights = dict[str, jax.Array]
"""One seed's tensors under the reference network's names, or all seeds' along a first axis."""
State = tuple[Weights, Weights, Weights]
"""The weights and Adam's two moments."""

_CHUNK = {"cpu": 1_024, "cuda": 8_192}
_MATMUL_PRECISION = {"fp32": "highest", "tf32": "tensorfloat32", "bf16": "default"}


def runs_on(device: str) -> bool:
    """Tell whether this installation of JAX can use `cpu` or `cuda`."""
    return device == "cpu" or jax.default_backend() == "gpu"


def peak_bytes() -> int:
    """Return the most memory that JAX has used on the card."""
    return jax.devices()[0].memory_stats()["peak_bytes_in_use"]


def ensemble(condition: Condition, seeds: int, device: str) -> Callable[[], Any]:
    """Return a function that takes every seed through `log_every` steps and one log."""
    jax.config.update("jax_platforms", device)
    state = initial_state(condition, seeds)
    examples = jnp.asarray(task.examples(condition))
    training = condition.training
    generator = np.random.default_rng(0)
    steps = 0
    advance = jax.jit(jax.vmap(partial(step, condition), (0, 0, None)), donate_argnums=0)
    score = jax.jit(jax.vmap(partial(_score, condition), (0, None)))

    def interval() -> Any:
        nonlocal state, steps
        for _ in range(training.log_every):
            steps += 1
            rows = generator.integers(condition.split_sizes[0], size=(seeds, training.batch_size))
            state = advance(state, examples[rows], jnp.array(rates_at(condition, steps)))
        return _log(condition, state[0], examples, score, _CHUNK[device])

    return interval


def initial_state(condition: Condition, seeds: int) -> State:
    networks = [tensors_of(initial_network(condition, seed)) for seed in range(seeds)]
    weights = {}
    for name in networks[0]:
        weights[name] = jnp.asarray(np.stack([tensors[name] for tensors in networks]))
    return weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights)


def step(condition: Condition, state: State, batch: jax.Array, rates: jax.Array) -> State:
    """Take one AdamW step of one seed, on rows (a, b, label). `rates` come from `rates_at`."""
    weights, first, second = state
    shrink, step_size, unbias = rates
    beta1, beta2 = condition.training.betas
    eps = condition.training.eps
    grads = jax.grad(lambda weights: _score(condition, weights, batch)[0].mean())(weights)
    first = {name: beta1 * first[name] + (1 - beta1) * grad for name, grad in grads.items()}
    second = {
        name: beta2 * second[name] + (1 - beta2) * grad * grad for name, grad in grads.items()
    }
    moves = {name: first[name] / (jnp.sqrt(second[name]) * unbias + eps) for name in weights}
    updated = {name: shrink * weight - step_size * moves[name] for name, weight in weights.items()}
    return updated, first, second


def _score(condition: Condition, weights: Weights, rows: jax.Array) -> tuple[jax.Array, ...]:
    """Return each pair's loss, whether it is correct, and its representation."""
    model = condition.model
    precision = condition.training.precision

    def linear(x: jax.Array, prefix: str) -> jax.Array:
        dtype = jnp.bfloat16 if precision == "bf16" else jnp.float32
        operands = x.astype(dtype), weights[prefix + "weight"].T.astype(dtype)
        return jnp.dot(*operands, precision=_MATMUL_PRECISION[precision]) + weights[prefix + "bias"]

    def norm(x: jax.Array, prefix: str) -> jax.Array:
        return (
            jax.nn.standardize(x, epsilon=1e-5) * weights[prefix + "weight"]
            + weights[prefix + "bias"]
        )

    inputs, labels = task.inputs_and_labels(rows)
    x = weights["embedding.weight"][inputs] + weights["position"]
    for index in range(model.layers):
        layer = f"layers.{index}."
        projected = linear(norm(x, layer + "norm1."), layer + "self_attn.in_proj_")
        query, key, value = jnp.moveaxis(projected.reshape(len(x), 2, 3, model.heads, -1), 2, 0)
        # With two tokens, sums of products are faster than batched matmuls.
        scores = (query[:, :, None] * key[:, None]).sum(-1, keepdims=True) / key.shape[-1] ** 0.5
        attended = (jax.nn.softmax(scores, axis=2) * value[:, None]).sum(2).reshape(x.shape)
        x += linear(attended, layer + "self_attn.out_proj.")
        hidden = linear(norm(x, layer + "norm2."), layer + "linear1.")
        x += linear(jax.nn.gelu(hidden, approximate=False), layer + "linear2.")
    pooled = norm(x, "norm.").mean(1)
    logits = linear(pooled, "decoder.")
    losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)[:, 0]
    return losses, logits.argmax(-1) == labels, pooled


def _log(
    condition: Condition,
    weights: Weights,
    examples: jax.Array,
    score: Callable[..., Any],
    chunk: int,
) -> list[np.ndarray]:
    """Measure each seed's losses, accuracies, weight norm, spectrum and Fourier probe."""
    train, probe, _ = condition.split_sizes
    rules = condition.observables
    scores = []
    probed = []
    for start in range(0, len(examples), chunk):
        losses, correct, pooled = score(weights, examples[start : start + chunk])
        scores.append(jnp.stack([losses, correct]))
        if start < train + probe and start + chunk > train:
            probed.append(pooled[:, max(train - start, 0) : train + probe - start])
    on_train, _, on_test = jnp.split(jnp.concatenate(scores, -1), [train, train + probe], -1)
    covariance, norms, power = _summaries(weights, jnp.concatenate(probed, 1))
    return [
        *map(np.asarray, (on_train.mean(-1), on_test.mean(-1), norms)),
        spectrum.normalised_spectrum(np.asarray(covariance, float), rules.ridge),
        fourier.top_frequency_share(np.asarray(power), condition.p, rules.fourier_modes),
    ]


@jax.jit
@jax.vmap
def _summaries(weights: Weights, pooled: jax.Array) -> tuple[jax.Array, ...]:
    """Return the covariance, the weight norm and the Fourier power.

    The covariance is in fp32, which is JAX's widest type by default, and cheaper than ours.
    """
    norm = jnp.sqrt(sum(jnp.square(tensor).sum() for tensor in weights.values()))
    power = jnp.square(jnp.abs(jnp.fft.rfft(weights["embedding.weight"], axis=0))).sum(-1)
    return jnp.cov(pooled, rowvar=False), norm, power

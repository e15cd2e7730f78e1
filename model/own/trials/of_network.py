"""Trying a user's network on a CPU, before anything is queued."""

import dataclasses
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from model import seeding, task
from model.backends import any_module, plain, self_check
from model.device import weight_type
from model.own import user_code
from model.own.trials import of_training
from model.own.trials.on_a_gpu import Recorder
from model.own.user_code import Code, UserCodeError
from model.reference import Network, initial_network, put_tensors, tensors_of
from model.weights import FIXED, stack, trained, unstack
from observables.experiment import limits
from observables.experiment.architectures import OwnNetwork
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.pointers import Pointer

_EXAMPLES = 3
_SAFE_WIDTH = 4_096
_KEEP_IN_BUFFERS = "Keep whatever a forward pass changes in a buffer, by register_buffer"
_FROM_ONE_LOGIT = (
    "For one logit y, return nn.functional.pad(y.view(-1, 1), (1, 0)), whose cross-entropy is the "
    "logistic loss"
)
_NAN_CURE = "look for a division by zero, or a logarithm or root of zero or of a negative number"
_NAN_IN_STEPS = f"it gives NaN in its first steps, in a result or a gradient; {_NAN_CURE}"


def measure(condition: Condition) -> OwnNetwork:
    """Build a user's network, check what it returns, and return its sizes.

    Raises `UserError` if it cannot be trained.
    """
    pointer = Pointer.parse(condition.model.kind)
    precision = condition.training.precision
    if condition.model.width > _SAFE_WIDTH:
        _check_fits(condition, pointer)
    network = initial_network(condition, 0)
    inputs = _inputs(condition)
    tensors = tensors_of(network)
    when = f"on {_EXAMPLES} examples"
    if precision == "fp64":
        when += ", with its weights in float64"
    with Code(pointer, condition.files).running(when), seeding.seeded(0):
        random_states = seeding.states()
        _check_shape(condition, tuple(network(inputs).shape))
        is_random = seeding.states() != random_states
        _check_keeps_its_shapes(tensors, tensors_of(network))
        features = condition.features
        if condition.observables.spectrum:
            features = _features(network, inputs)
        dtypes = {weight.real.dtype for weight in trained(tensors).values()}
        if dtypes != {weight_type(precision)}:
            raise TypeError(
                'it needs parameters to train, all of float32 or complex64; precision = "fp64" '
                "converts them"
            )
        sizes = _activation_sizes(network, inputs)
        obstacle = "" if is_random else _obstacle(condition, inputs)
    parameters = sum(tensor.numel() for tensor in tensors.values())
    return OwnNetwork(parameters, features, is_random, sum(sizes), max(sizes), obstacle)


def _check_shape(condition: Condition, shape: tuple[int, ...]) -> None:
    wanted: list[tuple[int, ...]] = [(_EXAMPLES, condition.outputs)]
    meaning = "a logit for each class"
    if condition.is_regression:
        wanted += [(_EXAMPLES,)] if condition.outputs == 1 else []
        meaning = "a number for each target"
    elif condition.labels > 1:
        wanted.insert(0, (_EXAMPLES, condition.labels, condition.classes))
        meaning = "a logit for each label and class"
    elif condition.classes == 2 and shape in ((_EXAMPLES,), (_EXAMPLES, 1)):
        meaning += f". {_FROM_ONE_LOGIT}"
    if shape not in wanted:
        raise ValueError(f"forward gave the shape {shape}, not {wanted[0]}: {meaning}")


def _check_keeps_its_shapes(before: dict[str, Tensor], after: dict[str, Tensor]) -> None:
    for name, tensor in before.items():
        if name in after and after[name].shape != tensor.shape:
            raise ValueError(
                f"a forward pass changes the shape of {name.removeprefix(FIXED)}, so it cannot be "
                "saved; build it at its full size, or empty"
            )


def _obstacle(condition: Condition, inputs: Tensor) -> str:
    """Say why the seeds cannot run as one batch, or return "" if they then give the same."""
    networks = [initial_network(condition, seed) for seed in (0, 1)]
    template, other = networks
    weights = stack([tensors_of(network) for network in networks], condition.model.architecture)
    if any(weight.is_complex() for weight in trained(weights).values()):
        return "the network has complex weights"
    before = unstack(weights, 1, condition.model.architecture)
    calls = [(True, False), (False, False)]  # Whether it trains, and whether it only represents.
    calls += [(False, True)] if condition.observables.spectrum else []
    for is_training, represent in calls:
        if not is_training:
            template.eval()
            other.eval()
        run = other.represent if represent else other
        alone = run(inputs)
        if changed := _first_difference(before, tensors_of(other)):
            return f"the network changes {changed.removeprefix(FIXED)} as it runs"
        if alone.is_complex() or not _close(run(inputs[:2]), alone[:2]):
            return "the network's results depend on more than its weights and one example"
        leaves = {
            name: weight.clone().requires_grad_() for name, weight in trained(weights).items()
        }
        try:
            both = inputs.expand(2, -1, -1)
            batched = any_module.run_batched(template, weights | leaves, both, represent)
            if is_training:
                batched.sum().backward()
        except Exception:  # It ran alone, so the fault is the batching's.
            return "torch.func.vmap cannot batch the network"
        if not _close(batched[1], alone):
            return "the network's results depend on more than its weights and one example"
    return ""


def _activation_sizes(network: Network, inputs: Tensor) -> list[int]:
    """Return how many numbers each operation of a forward pass makes for each example.

    Two sizes of batch are compared, to leave out what is made from the weights alone.
    """
    twice = torch.cat([inputs, inputs])
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):  # As in a batch of seeds.
        with Recorder() as small:
            network(inputs)
        with Recorder() as large:
            network(twice)
    pairs = zip(small.sizes, large.sizes, strict=False)
    return [max(0, more - fewer) // len(inputs) for fewer, more in pairs]


def _check_fits(condition: Condition, pointer: Pointer) -> None:
    """Count a wide network's weights without allocating them, and refuse too many for one seed."""
    Code(pointer, condition.files).fetch()
    sizes = None
    with suppress(UserCodeError), torch.device("meta"):  # A constructor may need real values.
        tensors = tensors_of(initial_network(condition, 0)).values()
        sizes = OwnNetwork(
            sum(tensor.numel() for tensor in tensors), condition.observables.head + 1
        )
    limits.check_size(Entry(dataclasses.replace(condition, network=sizes), seeds=1))


def _inputs(condition: Condition) -> Tensor:
    inputs, _ = task.divide(condition, torch.from_numpy(task.examples(condition)[:_EXAMPLES]))
    return inputs


def _features(network: Network, inputs: Tensor) -> int:
    shape = tuple(plain.as_real(network.represent(inputs)).shape)
    if len(shape) != 2 or shape[0] != _EXAMPLES:
        raise ValueError(f"represent gave the shape {shape}, not ({_EXAMPLES}, width)")
    return shape[1]


def check(condition: Condition) -> None:
    """Raise `UserCodeError` unless a user's network trains, and would resume to the same bits."""
    pointer = Pointer.parse(condition.model.kind)
    _check_start(condition, pointer)
    _check_counts_nothing(condition, pointer)
    if condition.is_plain:
        gentle = dataclasses.replace(
            condition.training, optimiser="adamw", options={}, momentum=0, learning_rate=1e-3
        )
        alone = dataclasses.replace(condition, weight_decay=0, training=gentle)
        ensemble = of_training.check_resumes(alone, condition.model.kind, _KEEP_IN_BUFFERS)
        if any(weight.isnan().any() for weight in trained(ensemble.judged_weights).values()):
            raise of_training.refusal(condition.model.kind, _NAN_IN_STEPS)
        return
    stand_in = self_check.stand_in(condition)
    cpu = torch.device("cpu")
    try:
        with user_code.blamed(pointer, "in its first steps"):
            self_check.verify(stand_in, any_module.build(stand_in, cpu), cpu)
    except UserCodeError as error:
        cause = error.__cause__
        if isinstance(cause, self_check.DisagreementError):
            raise of_training.refusal(condition.model.kind, _why_it_disagrees(cause)) from error
        raise


def _check_start(condition: Condition, pointer: Pointer) -> None:
    """Check that a seed fixes the network's tensors, and that they give numbers."""
    first = initial_network(condition, 0)
    again = initial_network(condition, 0)
    if differing := _first_difference(tensors_of(first), tensors_of(again)):
        raise of_training.refusal(
            condition.model.kind,
            f"building one seed twice gave different values of {differing.removeprefix(FIXED)}. "
            "A seed sets the global generators of torch, numpy and Python, so draw from those",
        )
    inputs = _inputs(condition)
    with Code(pointer, condition.files).running(f"on {_EXAMPLES} examples"), seeding.seeded(0):
        results = [first(inputs)]
        if condition.observables.spectrum:
            results.append(first.represent(inputs))
    if any(result.isnan().any() for result in results):
        raise of_training.refusal(
            condition.model.kind, f"it gives NaN before any training; {_NAN_CURE}"
        )


def _check_counts_nothing(condition: Condition, pointer: Pointer) -> None:
    """Refuse a count of passes in a plain attribute, whose effect may come long after any trial.

    Logs would not see it, and a resumed run would count from the start.
    """
    network = initial_network(condition, 0)
    built = {name: tensor.clone() for name, tensor in tensors_of(network).items()}
    passes = []
    for _ in range(2):  # The first fills any cache.
        with Code(pointer, condition.files).running(f"on {_EXAMPLES} examples"), seeding.seeded(0):
            put_tensors(network, built)
            network(_inputs(condition))
        passes.append(_plain_numbers(network))
    for name, number in passes[1].items():
        if passes[0].get(name) != number:
            reason = f"every forward pass changes {name}, which is not saved. {_KEEP_IN_BUFFERS}"
            raise of_training.refusal(condition.model.kind, reason)


def _plain_numbers(network: nn.Module) -> dict[str, str]:
    """Return the numbers in its modules' attributes, as text so that NaN equals itself."""
    return {
        f"{path}.{name}".lstrip("."): repr(value)
        for path, module in network.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float)
    }


def _why_it_disagrees(error: self_check.DisagreementError) -> str:
    if str(error).endswith(" nan"):
        return _NAN_IN_STEPS
    return (
        f"it gives other numbers in a batch of seeds than alone ({error}). Its results may depend "
        "only on its parameters, its buffers and each example's own inputs"
    )


def _first_difference(first: dict[str, Tensor], second: dict[str, Tensor]) -> str:
    """Name the first tensor whose values differ, or return "" if none does."""
    for name, tensor in first.items():
        if not np.array_equal(tensor.numpy(), second[name].numpy(), equal_nan=True):
            return name
    return ""


def _close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-3, atol=1e-5, equal_nan=True)

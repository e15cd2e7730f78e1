"""Trying a user's network on a CPU, before anything is queued."""

import dataclasses
from contextlib import suppress

import torch
from torch import Tensor, nn

from model import task
from model.backends import any_module, self_check
from model.device import weight_type
from model.own import user_code
from model.own.trials import of_training
from model.own.trials.on_a_gpu import Recorder
from model.own.user_code import Code, UserCodeError
from model.reference import Network, initial_network, put_tensors, tensors_of
from model.weights import FIXED, trained
from observables.experiment import limits
from observables.experiment.architectures import OwnNetwork
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.pointers import Pointer

_EXAMPLES = 3
_SAFE_WIDTH = 4_096
_CANNOT_BE_BATCHED = (
    "\nSeeds are batched by torch.func.vmap, so a network may not branch on its tensors' values, "
    "call .item(), draw random numbers in evaluation mode, or use a layer that vmap lacks, as "
    "nn.LSTM is."
)
_NAN_CURE = "look for a division by zero, or a logarithm or root of zero or of a negative number"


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
    before = {name: tensor.clone() for name, tensor in tensors_of(network).items()}
    when = f"on {_EXAMPLES} examples"
    if precision == "fp64":
        when += ", with its weights in float64"
    with Code(pointer, condition.files).running(when), torch.random.fork_rng(devices=[]):
        random_state = torch.get_rng_state()
        shape = tuple(network(inputs).shape)
        is_random = not torch.equal(random_state, torch.get_rng_state())
        wanted = (_EXAMPLES, condition.classes)
        if shape != wanted:
            raise ValueError(
                f"forward gave the shape {shape}, not {wanted}: a logit for each class"
            )
        features = condition.features
        if condition.observables.spectrum:
            features = _features(network, inputs)
        dtypes = {weight.dtype for weight in trained(before).values()}
        if dtypes != {weight_type(precision)}:
            raise TypeError(
                'it needs parameters to train, all of float32; precision = "fp64" converts them'
            )
        if changed := _first_difference(tensors_of(network), before):
            raise RuntimeError(
                f"it cannot be batched over seeds, because running it changes {changed}, as "
                "BatchNorm does with track_running_stats"
            )
        sizes = _activation_sizes(network, inputs)
    parameters = sum(tensor.numel() for tensor in before.values())
    return OwnNetwork(parameters, features, is_random, sum(sizes), max(sizes))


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
    inputs, _ = task.inputs_and_labels(torch.from_numpy(task.examples(condition)[:_EXAMPLES]))
    return inputs


def _features(network: Network, inputs: Tensor) -> int:
    shape = tuple(network.represent(inputs).shape)
    if len(shape) != 2 or shape[0] != _EXAMPLES:
        raise ValueError(f"represent gave the shape {shape}, not ({_EXAMPLES}, width)")
    return shape[1]


def check_batching(condition: Condition) -> None:
    """Run the self-check on a user's network, and raise `UserCodeError` if it fails."""
    pointer = Pointer.parse(condition.model.kind)
    stand_in = self_check.stand_in(condition)
    cpu = torch.device("cpu")
    _check_determined_by_tensors(stand_in, pointer)
    try:
        with user_code.blamed(pointer, "where it cannot be batched over seeds"):
            self_check.verify(stand_in, any_module.build(stand_in, cpu), cpu)
    except UserCodeError as error:
        cause = error.__cause__
        if isinstance(cause, self_check.DisagreementError):
            raise of_training.refusal(condition.model.kind, _why_it_disagrees(cause)) from error
        if user_code.is_about_a_file(cause):
            raise
        raise UserCodeError(f"{error}{_CANNOT_BE_BATCHED}") from error
    if condition.has_dropout:  # The self-check then takes no steps.
        with user_code.blamed(pointer, "in its first steps"):
            of_training.first_steps(stand_in)


def _check_determined_by_tensors(condition: Condition, pointer: Pointer) -> None:
    """Check that a seed fixes the network's tensors, and that they fix its results."""
    first = initial_network(condition, 0)
    again = initial_network(condition, 0)
    other = initial_network(condition, 1)
    inputs = _inputs(condition)

    def results(network: Network) -> Tensor:
        with (
            Code(pointer, condition.files).running(f"on {_EXAMPLES} examples"),
            torch.random.fork_rng(devices=[]),
            torch.no_grad(),
        ):
            torch.default_generator.manual_seed(0)
            represented = [network.represent(inputs)] if condition.observables.spectrum else []
            return torch.cat([network(inputs), *represented], dim=1)

    if differing := _first_difference(tensors_of(first), tensors_of(again)):
        raise of_training.refusal(
            condition.model.kind,
            f"building one seed twice gave different values of {differing.removeprefix(FIXED)}. "
            "A seed sets only torch's generator, so draw weights with torch, and not with numpy or "
            "random",
        )
    expected = results(other)
    if expected.isnan().any():
        raise of_training.refusal(
            condition.model.kind, f"it gives NaN before any training; {_NAN_CURE}"
        )
    if not _close(results(other), expected):
        raise of_training.refusal(
            condition.model.kind,
            "two calls on the same inputs gave different results. It may draw random numbers only "
            "with torch, and may not keep anything from one call to the next",
        )
    put_tensors(first, tensors_of(other))
    if not _close(results(first), expected):
        ours = _plain_tensors(first)
        name = _first_difference(ours, ours | _plain_tensors(other))
        value = f"a random value, {name}," if name else "a random value"
        raise of_training.refusal(
            condition.model.kind,
            f"it holds {value} that is neither a parameter nor a buffer, and so would not be kept "
            "for each seed. Draw it with torch, and store it with register_buffer",
        )


def _why_it_disagrees(error: self_check.DisagreementError) -> str:
    if str(error).endswith(" nan"):
        return f"it gives NaN in its first steps, in a result or a gradient; {_NAN_CURE}"
    return (
        f"it gives other numbers in a batch of seeds than alone ({error}). Its results may depend "
        "only on its parameters, its buffers and each example's own inputs"
    )


def _plain_tensors(network: Network) -> dict[str, Tensor]:
    """Return the tensors that a network holds as ordinary attributes, by name."""
    return {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, module in network.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    }


def _first_difference(first: dict[str, Tensor], second: dict[str, Tensor]) -> str:
    """Name the first tensor whose values differ, or return "" if none does."""
    for name, tensor in first.items():
        if not torch.equal(tensor.nan_to_num(), second[name].nan_to_num()):
            return name
    return ""


def _close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-4, atol=1e-6)

"""Trying a user's network and observables on a CPU, before anything is queued."""

import torch

from model import own_observables, task
from model.backends import any_module, self_check
from model.ensemble import initial_checkpoint
from model.kernels import trained
from model.reference import initial_network, tensors_of
from observables import user_code
from observables.condition import Condition, OwnNetwork
from observables.user_code import Pointer, UserCodeError

_PAIRS = 3
_CANNOT_BE_BATCHED = (
    "\nSeeds are batched by torch.func.vmap, so a network may not draw random numbers (as dropout "
    "does), branch on its tensors' values, call .item(), or use a layer that vmap lacks, as "
    "nn.LSTM is."
)


def measure_network(condition: Condition, pointer: Pointer) -> OwnNetwork:
    """Build a user's network, check what it returns, and return its sizes.

    Raises `UserCodeError` if it cannot be trained.
    """
    net = initial_network(condition, 0)
    pairs, _ = task.inputs_and_labels(torch.from_numpy(task.examples(condition)[:_PAIRS]))
    before = {name: x.clone() for name, x in tensors_of(net).items()}
    with user_code.blamed(pointer, f"on {_PAIRS} pairs"):
        logits, represented = net(pairs), net.represent(pairs)
        if (shape := tuple(logits.shape)) != (_PAIRS, condition.classes):
            raise ValueError(f"forward gave the shape {shape}, not {(_PAIRS, condition.classes)}")
        if represented.ndim != 2 or len(represented) != _PAIRS:
            raise ValueError(
                f"represent gave the shape {tuple(represented.shape)}, not ({_PAIRS}, width)"
            )
        if not trained(before) or any(w.dtype != torch.float32 for w in trained(before).values()):
            raise TypeError("it needs parameters to train, all of float32")
        if changed := [k for k, x in tensors_of(net).items() if not torch.equal(x, before[k])]:
            raise RuntimeError(
                f"it cannot be batched over seeds, because running it changes {changed[0]}, as "
                "BatchNorm does with track_running_stats"
            )
    return OwnNetwork(sum(x.numel() for x in before.values()), represented.shape[1])


def check_batching(condition: Condition, pointer: Pointer) -> None:
    """Run the self-check on a user's network, and raise `UserCodeError` if it fails."""
    stand_in, cpu = self_check.stand_in(condition), torch.device("cpu")
    try:
        with user_code.blamed(pointer, "where it cannot be batched over seeds"):
            self_check.verify(stand_in, any_module.build(stand_in, cpu), cpu)
    except UserCodeError as error:
        raise UserCodeError(f"{error}{_CANNOT_BE_BATCHED}") from error


def check_observables(condition: Condition) -> None:
    """Call a user's observables on an untrained network, and raise `UserCodeError` if one fails."""
    untrained = initial_checkpoint(condition, [0])
    own_observables.measure(condition, untrained, condition.observables.own_functions.values())

"""What a column of anyone's logs holds, as far as its name tells."""

import re
from collections.abc import Iterable

from fss.data.columns import plain

CLOCKS = (
    "step",
    "global_step",
    "trainer/global_step",
    "train/global_step",
    "steps",
    "iteration",
    "iterations",
    "iter",
    "epoch",
    "epochs",
    "_step",
)
"""The usual names of a log's time. Of several, the first serves."""

_TRAINING = {"train", "training"}
_HELD_OUT = {"test", "val", "valid", "validation", "eval", "held", "heldout"}
_QUANTITIES = {"acc": "accuracy", "accuracy": "accuracy", "loss": "loss"}
_OF_TRAINING = {*_TRAINING, *_HELD_OUT, *_QUANTITIES, "wall"}
_OF_MEASUREMENTS = {*_QUANTITIES, "value", "norm", "wall", "time", "timestamp", "runtime", "date"}
_OF_WAITING = {"t", "tau", "time", "at", "delay", "step", "steps", "epoch", "epochs", "iteration"}


def clock_among(names: Iterable[str]) -> str | None:
    """Return the column that is most likely a log's time, if any has a usual name for that."""
    by_plain_name = {plain(name): name for name in names}
    return next((by_plain_name[clock] for clock in CLOCKS if clock in by_plain_name), None)


def usual_name(name: str) -> str | None:
    """Return our name for an accuracy or a loss, such as `test_accuracy` for `val/acc`."""
    words = _words(name)
    quantities = {_QUANTITIES[word] for word in words if word in _QUANTITIES}
    if len(quantities) != 1 or bool(words & _TRAINING) == bool(words & _HELD_OUT):
        return None
    examples = "train" if words & _TRAINING else "test"
    return f"{examples}_{quantities.pop()}"


def is_accuracy(name: str) -> bool:
    return bool(_words(name) & {"acc", "accuracy"})


def is_loss(name: str) -> bool:
    """Tell whether the column falls as a network learns, whatever range it happens to have."""
    return bool(_words(name) & {"loss", "error"}) and not is_accuracy(name)


def is_waiting_time(name: str) -> bool:
    """Tell whether the column says when something happened, as `t_grok` and `grok_step` do."""
    words = _words(name)
    return bool(words & _OF_WAITING) and not words & _QUANTITIES.keys()


def is_measurement(name: str) -> bool:
    """Tell whether the column changes as a run goes on, and so cannot say which run a row is of."""
    return bool(_words(name) & _OF_MEASUREMENTS)


def speak_of_training(names: Iterable[str]) -> bool:
    """Tell whether these are the columns of a training log, and not those of a simulation."""
    return any(_words(name) & _OF_TRAINING for name in names)


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", str(name).casefold()))

"""Running a user's function for a learning task, and checking the examples that it returns."""

from typing import Any

import numpy as np

from model.own.user_code import Code
from model.task import stored_type
from observables.experiment import held_files
from observables.experiment.condition import OwnTask
from observables.experiment.settings import MAX_PRIME

MAX_EXAMPLES = MAX_PRIME**2
MAX_NUMBERS = 60_000_000
"""The most inputs and labels of all examples together. MNIST has 55 million."""


def run(code: Code, size: int) -> OwnTask:
    """Call the function at this size, hold its examples in this process, and describe them."""
    function = code.fetch()
    with code.running(f"at size {size}"):
        rows = _rows(function(size))
        if not np.array_equal(rows, _rows(function(size))):
            raise ValueError("two calls gave different examples; seed its random numbers")
        inputs = rows[:, :-1]
        _check_distinct(inputs)
    tokens = 0 if rows.dtype.kind == "f" else int(inputs.max()) + 1
    classes = int(rows[:, -1].max()) + 1
    examples = held_files.hold(rows.tobytes())
    return OwnTask(code.pointer.digest, examples, len(rows), tokens, classes, inputs.shape[1])


def _rows(result: Any) -> np.ndarray:
    """Turn what the function returned into rows as they are stored, with the label last."""
    if isinstance(result, tuple | list) and len(result) == 2:
        inputs, labels = _of_pair(np.asarray(result[0]), np.asarray(result[1]))
    else:
        inputs, labels = _of_rows(np.asarray(result))
    if not 4 <= len(labels) <= MAX_EXAMPLES:
        raise ValueError(
            f"its {len(labels):,} examples are outside the limits, 4 to {MAX_EXAMPLES:,}"
        )
    count = inputs.size + labels.size
    if count > MAX_NUMBERS:
        raise ValueError(f"its {count:,} numbers are over the limit of {MAX_NUMBERS:,}")
    has_tokens = inputs.dtype.kind != "f"
    if _is_out_of_range(labels) or (has_tokens and _is_out_of_range(inputs)):
        raise ValueError(
            f"tokens and labels must lie between 0 and {MAX_PRIME - 1}. Inputs that are numbers "
            "and not tokens must be floats, in a pair of arrays (inputs, labels)"
        )
    if labels.min() == labels.max() or (has_tokens and not inputs.any()):
        raise ValueError("it needs at least two tokens and two labels")
    with np.errstate(over="ignore"):
        rows = np.column_stack([inputs, labels]).astype(stored_type(has_tokens), order="C")
    if not np.isfinite(rows).all():
        raise ValueError("its inputs must all be finite")
    return rows


def _is_out_of_range(integers: np.ndarray) -> bool:
    return integers.min() < 0 or integers.max() >= MAX_PRIME


def _of_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if rows.ndim != 2 or rows.shape[1] < 2 or rows.dtype.kind not in "biu":
        raise TypeError(
            "it must return integer rows with the label last, or a pair of arrays (inputs, "
            f"labels), not {rows.dtype} of shape {rows.shape}"
        )
    return rows[:, :-1], rows[:, -1]


def _of_pair(inputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Check a pair of arrays, and flatten each example's inputs, such as an image, into a row."""
    is_numeric = {inputs.dtype.kind, labels.dtype.kind} <= set("biuf")
    if not (is_numeric and inputs.size and inputs.ndim and labels.size == len(inputs)):
        raise TypeError(
            "a pair (inputs, labels) needs numbers, with one label for each example, not "
            f"{inputs.dtype} of shape {inputs.shape} and {labels.dtype} of shape {labels.shape}"
        )
    if labels.dtype.kind == "f" and (labels != labels.round()).any():
        raise TypeError("its labels must be whole numbers, since each names a class")
    if inputs.min() < 0:  # These are no tokens, but numbers such as the ±1 of a parity.
        inputs = inputs.astype(np.promote_types(inputs.dtype, np.float32))
    return inputs.reshape(len(inputs), -1), labels.reshape(-1)


def _check_distinct(inputs: np.ndarray) -> None:
    whole_rows = np.ascontiguousarray(inputs).view(f"V{inputs[0].nbytes}")
    if repeats := len(inputs) - len(np.unique(whole_rows)):
        raise ValueError(
            f"{repeats} examples have inputs that are repeats, which could be both trained on and "
            "held out; keep one of each, as np.unique(inputs, axis=0) does"
        )

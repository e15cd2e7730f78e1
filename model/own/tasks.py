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
        inputs, labels = _examples(function(size))
        rows = _rows(inputs, labels)
        if not np.array_equal(rows, _rows(*_examples(function(size)))):
            raise ValueError("two calls gave different examples; seed its random numbers")
        _check_distinct(rows[:, : inputs.shape[1]])
    is_regression = _is_real(labels)
    return OwnTask(
        file=code.pointer.digest,
        examples=held_files.hold(rows.tobytes()),
        count=len(rows),
        tokens=0 if _is_real(inputs) else int(inputs.max()) + 1,
        # With one logit, a network would be right before it had learnt anything.
        classes=labels.shape[1] if is_regression else max(2, int(labels.max()) + 1),
        inputs=inputs.shape[1],
        labels=labels.shape[1],
        is_regression=is_regression,
    )


def _examples(result: Any) -> tuple[np.ndarray, np.ndarray]:
    """Turn what the function returned into inputs and labels, each with a row for an example."""
    if isinstance(result, tuple | list) and len(result) == 2:
        inputs, labels = _of_pair(_as_array(result[0]), _as_array(result[1]))
    else:
        inputs, labels = _of_rows(np.asarray(result))
    if not 4 <= len(labels) <= MAX_EXAMPLES:
        raise ValueError(
            f"its {len(labels):,} examples are outside the limits, 4 to {MAX_EXAMPLES:,}"
        )
    count = inputs.size + labels.size
    if count > MAX_NUMBERS:
        raise ValueError(f"its {count:,} numbers are over the limit of {MAX_NUMBERS:,}")
    if any(_is_out_of_range(part) for part in (inputs, labels) if not _is_real(part)):
        raise ValueError(
            f"tokens and labels must lie between 0 and {MAX_PRIME - 1}. Inputs or targets that are "
            "numbers must be floats, in a pair of arrays (inputs, labels)"
        )
    if not (_is_real(inputs) or inputs.any()):
        raise ValueError("it needs at least two tokens")
    return inputs, labels


def _as_array(values: Any) -> np.ndarray:
    """A teacher network's outputs come with a gradient, which numpy refuses."""
    return np.asarray(values.detach() if hasattr(values, "detach") else values)


def _rows(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the examples as they are stored, with the labels last."""
    is_whole = not (_is_real(inputs) or _is_real(labels))
    with np.errstate(over="ignore"):
        rows = np.column_stack([inputs, labels]).astype(stored_type(is_whole), order="C")
    if not np.isfinite(rows).all():
        raise ValueError("its inputs and targets must all be finite")
    return rows


def _is_real(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind == "f"


def _is_out_of_range(integers: np.ndarray) -> bool:
    return integers.min() < 0 or integers.max() >= MAX_PRIME


def _of_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if rows.ndim != 2 or rows.shape[1] < 2 or rows.dtype.kind not in "biu":
        raise TypeError(
            "it must return integer rows with the label last, or a pair of arrays (inputs, "
            f"labels), not {rows.dtype} of shape {rows.shape}"
        )
    return rows[:, :-1], rows[:, -1:]


def _of_pair(inputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Check a pair of arrays, and flatten each example's inputs, such as an image, into a row."""
    is_numeric = {inputs.dtype.kind, labels.dtype.kind} <= set("biuf")
    has_examples = inputs.ndim and inputs.size and labels.size
    if not (is_numeric and inputs.shape[:1] == labels.shape[:1] and has_examples):
        raise TypeError(
            "a pair (inputs, labels) needs numbers, with a label or a row of them for each, not "
            f"{inputs.dtype} of shape {inputs.shape} and {labels.dtype} of shape {labels.shape}"
        )
    labels = labels.reshape(len(labels), -1)
    could_name_classes = (labels == labels.round()).all() if _is_real(labels) else False
    if could_name_classes and labels.shape[1] == 1 and not _is_out_of_range(labels):
        labels = labels.astype(int)
    if inputs.min() < 0:  # These are no tokens, but numbers such as the ±1 of a parity.
        inputs = inputs.astype(np.promote_types(inputs.dtype, np.float32))
    return inputs.reshape(len(inputs), -1), labels


def _check_distinct(inputs: np.ndarray) -> None:
    whole_rows = np.ascontiguousarray(inputs).view(f"V{inputs[0].nbytes}")
    if repeats := len(inputs) - len(np.unique(whole_rows)):
        raise ValueError(
            f"{repeats} examples have inputs that are repeats, which could be both trained on and "
            "held out; keep one of each, as np.unique(inputs, axis=0) does"
        )

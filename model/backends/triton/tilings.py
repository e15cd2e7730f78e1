"""How each kernel's work is cut up, by precision and kind of GPU.

They are fixed and not tuned at start-up, since a tiling decides the order of sums. Each builds
without spilling registers, for the paper's model or, if narrow, for the `small` one. They were
chosen by their counts of instructions and bytes, and none has been timed. On a GPU,
`tests/model/triton_kernels/time_tilings.py` times the alternatives.

The feedforward block's kernels and the forward pass keep one block of threads on a multiprocessor,
because both ways to fit two cost more. Blocks of half the size keep no more warps at work, and read
the weights twice as often: on an H100 in bf16, 45 MB in place of 30. A cap of 128 registers makes
them spill, which adds about a quarter to a step's instructions.
"""

from typing import NamedTuple

from observables.experiment.settings import ModelSettings, Precision

AMPERE = 80
HOPPER = 90
MOST_ROWS = 128
"""Every tiling's rows divide this."""
MOST_UNITS = 128
"""The units of every tiling for a product divide this."""
SHARED_BYTES_NEEDED = {64: 77_824, 128: 155_648}
"""The most shared memory that any kernel takes, for models up to each width.

With the instructions of an H100 or a B200 they take more, but less than those cards have.
"""
_WIDEST_NARROW = 32
_WIDEST_HEAD = 32


class Tiling(NamedTuple):
    """The tile sizes and compiler options of one kernel."""

    rows: int
    units: int
    """Hidden units, classes or other columns that are taken at a time."""
    warps: int
    stages: int
    """How many turns of a loop have their loads in flight."""
    head_stages: int = 1
    """The same for the loop over heads."""
    registers: int | None = None
    """A cap on each thread's registers, so that more blocks fit on a multiprocessor."""


_COMMON = {
    "round_matrices": Tiling(64, 64, 4, 1),
    "sum_parts": Tiling(16, 128, 4, 1),
    "adamw": Tiling(1, 4_096, 8, 1),
    "token_table": Tiling(64, 32, 4, 2),
    "pooling_backward": Tiling(32, 0, 4, 1),
    "projection_backward": Tiling(64, 32, 8, 3),
    "linear_gradients": Tiling(32, 64, 4, 3),
    "embedding_gradients": Tiling(32, 64, 4, 3),
    "head_forward": Tiling(64, 64, 4, 2),
    "decoder_backward": Tiling(64, 32, 4, 2),
}
_WIDE = {
    ("bf16", AMPERE): {
        "layer_forward": Tiling(128, 64, 8, 3, head_stages=2),
        "feedforward_backward": Tiling(128, 32, 8, 3),
        "feedforward_weight_gradients": Tiling(16, 128, 8, 3),
        "attention_backward": Tiling(128, 0, 8, 2),
        "projection_backward": Tiling(64, 32, 8, 3, registers=128),
    },
    ("bf16", HOPPER): {
        "layer_forward": Tiling(128, 64, 8, 3, head_stages=2),
        "feedforward_backward": Tiling(128, 64, 8, 2),
        "feedforward_weight_gradients": Tiling(32, 128, 8, 3),
        "attention_backward": Tiling(128, 0, 8, 2),
        "linear_gradients": Tiling(64, 64, 4, 1),
    },
    ("tf32", AMPERE): {
        "layer_forward": Tiling(128, 16, 8, 4),
        "feedforward_backward": Tiling(128, 16, 8, 2),
        "feedforward_weight_gradients": Tiling(32, 64, 4, 2),
        "attention_backward": Tiling(64, 0, 4, 2),
        "projection_backward": Tiling(64, 32, 4, 3),
    },
    ("tf32", HOPPER): {
        "layer_forward": Tiling(128, 32, 8, 3),
        "feedforward_backward": Tiling(64, 32, 4, 2),
        "feedforward_weight_gradients": Tiling(32, 64, 4, 2),
        "attention_backward": Tiling(128, 0, 8, 1),
    },
}
_NARROW = {
    "pooling_backward": Tiling(128, 0, 4, 1),
    "projection_backward": Tiling(128, 32, 8, 2),
    "linear_gradients": Tiling(64, 32, 4, 2),
    "embedding_gradients": Tiling(64, 32, 4, 2),
    "head_forward": Tiling(64, 32, 4, 2),
    "layer_forward": Tiling(128, 32, 8, 2),
    "feedforward_backward": Tiling(128, 32, 8, 2),
    "feedforward_weight_gradients": Tiling(64, 64, 4, 2),
    "attention_backward": Tiling(128, 0, 8, 1),
}


def shared_bytes(capability: int) -> int:
    """Return the most shared memory that a block may take, on a GPU from the A100 on.

    The figures are from the table of compute capabilities in NVIDIA's CUDA programming guide.
    """
    if capability in (AMPERE, 87):
        return 166_912
    if capability in (HOPPER, 100, 103, 110):
        return 232_448
    # The A10, A40, L4, L40 and RTX cards. An unknown card is taken for one of these.
    return 101_376


def fit_a_card(model: ModelSettings, precision: Precision, capability: int) -> bool:
    """Tell whether the kernels suit this model on a GPU of this compute capability.

    A tile must stay on the chip, and fp32 has no tensor cores to use.
    """
    head_width = model.width // model.heads
    if capability < AMPERE or precision == "fp32" or head_width > _WIDEST_HEAD:
        return False
    return any(
        model.width <= widest and needed <= shared_bytes(capability)
        for widest, needed in SHARED_BYTES_NEEDED.items()
    )


def choose(width: int, precision: Precision, capability: int) -> dict[str, Tiling]:
    """Return each kernel's tiling. All GPUs but Hopper, and the interpreter, take the A100's."""
    card = HOPPER if capability == HOPPER else AMPERE
    wide = _WIDE["bf16" if precision == "fp32" else precision, card]
    chosen = _COMMON | (_NARROW if width <= _WIDEST_NARROW else wide)
    if card == HOPPER:
        # One tile feeds both this kernel's product and its bias's sum. With more stages, Triton
        # refills that tile while an asynchronous product may still be reading it.
        chosen["linear_gradients"] = chosen["linear_gradients"]._replace(stages=1)
    return chosen

"""The kinds of network, each described by one record.

To add a kind, write its class in `model/reference.py` and add its record to `BUILT_IN`. The record
names code in `model` by text, as in "module:name", because this package must work without torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from observables.user_code import is_pointer

if TYPE_CHECKING:
    from observables.condition import Condition

Count = Callable[["Condition"], int]


@dataclass(frozen=True)
class Architecture:
    """How to build one kind of network, what it costs, and which backends can train it.

    Every count is for one seed.
    """

    builder: str
    """Names the class or function that takes a condition and returns the untrained network."""
    parameters: Count
    """Counts the weights."""
    products_per_example: Count
    """Counts the multiply-adds of one example's forward pass."""
    activations_per_example: Count
    """Estimates how many numbers a step holds for each example, apart from its logits."""
    products_per_pass: Count = lambda condition: 0
    """Counts the multiply-adds that a forward pass makes once, whatever the size of its batch."""
    widest_activation: Count = lambda condition: condition.features
    """Counts the numbers in an example's widest hidden activation, which sizes a log's chunks."""
    settings: tuple[str, ...] = ()
    """The settings of [model] that it reads, besides `width` and `init_scale`."""
    eager_kernels: str = "model.backends.any_module:build"
    """Names the function that builds its kernels for the eager backend, which serves every kind."""
    fast_backends: tuple[str, ...] = ()
    """The names of the other backends that implement it."""
    transposes_linear_maps: bool = False
    """Whether its kernels and checkpoints hold linear maps as inputs × outputs, unlike torch."""
    fourier_weight: str | None = None
    """The token embedding that the Fourier probe reads. With None there is no such probe."""


def _transformer_parameters(condition: "Condition") -> int:
    model = condition.model
    d, hidden = model.width, model.feedforward
    layer = 4 * d * d + 2 * d * hidden + 9 * d + hidden
    ends = condition.tokens * d + condition.classes * (d + 1) + 2 * d * (1 + model.final_norm)
    return ends + model.layers * layer


def _transformer_products(condition: "Condition") -> int:
    """Count all but the first layer's query, key and value, which are looked up by token."""
    model, d = condition.model, condition.features
    after_attention = 2 * model.layers * (d * d + 2 * d * model.feedforward)
    projections = (model.layers - 1) * 5 * d * d  # Two queries, two values and one key gap.
    return projections + after_attention + d * condition.classes


def _quadratic_parameters(condition: "Condition") -> int:
    return (2 * condition.tokens + condition.classes) * condition.model.width


TRANSFORMER = Architecture(
    builder="model.reference:Reference",
    parameters=_transformer_parameters,
    products_per_example=_transformer_products,
    products_per_pass=lambda c: 2 * c.tokens * 3 * c.features**2,  # The table of every token.
    activations_per_example=lambda c: (
        2 * c.model.layers * (3 * c.model.feedforward + 12 * c.model.width)
    ),
    widest_activation=lambda c: max(2 * c.model.feedforward, 6 * c.model.width),
    settings=(
        *("layers", "heads", "feedforward", "activation"),
        *("final_norm", "position_std", "identical_layers"),
    ),
    eager_kernels="model.backends.torch_kernels:eager",
    fast_backends=("triton", "cpp", "compiled"),
    transposes_linear_maps=True,
    fourier_weight="embedding.weight",
)
QUADRATIC = Architecture(
    builder="model.reference:Quadratic",
    parameters=_quadratic_parameters,
    products_per_example=lambda c: c.features * c.classes,
    activations_per_example=lambda c: 6 * c.features,
    eager_kernels="model.backends.quadratic:build",
    fourier_weight="first.weight",
)
OWN_CLASS = Architecture(
    builder="model.reference:build_own_class",
    parameters=_quadratic_parameters,  # A guess, until `Condition.network` holds the true count.
    products_per_example=lambda c: c.parameters,  # A guess: each weight is used once.
    activations_per_example=lambda c: 6 * c.features,
)
"""Any class that a user names as FILE.py:CLASS."""

BUILT_IN = {"transformer": TRANSFORMER, "quadratic": QUADRATIC}
"""The architectures that `model.kind` can name."""


def of_kind(kind: str) -> Architecture:
    """Return the architecture for a valid value of `model.kind`."""
    return OWN_CLASS if is_pointer(kind) else BUILT_IN[kind]


def unused_settings(kind: object) -> list[str]:
    """List the settings of [model] that only other kinds read. `kind` need not be valid."""
    used = BUILT_IN.get(str(kind), OWN_CLASS).settings
    names = dict.fromkeys(name for each in BUILT_IN.values() for name in each.settings)
    return [name for name in names if name not in used]

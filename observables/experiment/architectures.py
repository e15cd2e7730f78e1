"""The kinds of network, each described by one record.

To add a kind, write its class in `model/networks.py` and add its record to `BUILT_IN`. The record
names code in `model` by text, as in "module:name", because this package must work without torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from observables.user_code import is_pointer

if TYPE_CHECKING:
    from observables.experiment.condition import Condition
    from observables.experiment.settings import ModelSettings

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
    takes_only_tokens: bool = False
    """Whether it refuses a task whose inputs are real numbers."""
    takes_only_pairs: bool = False
    """Whether it refuses a task whose inputs are anything but two tokens."""
    eager_kernels: str = "model.backends.any_module:build"
    """Names the function that builds its kernels for the eager backend, which serves every kind."""
    fast_backends: tuple[str, ...] = ()
    """The names of the other backends that implement it."""
    transposes_linear_maps: bool = False
    """Whether its kernels and checkpoints hold linear maps as inputs × outputs, unlike torch."""
    fourier_weight: str | None = None
    """The token embedding that the Fourier probe reads. With None there is no such probe."""
    fourier_by_neuron: bool = False
    """Whether each column of that weight is a neuron, with strongest frequencies of its own."""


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


def _decoder_parameters(condition: "Condition") -> int:
    model = condition.model
    d, hidden = model.width, model.feedforward
    norms = model.layer_norm * (2 * model.layers + model.final_norm)
    embeddings = (condition.tokens + 2 + 2 * condition.inputs) * d
    layer = 4 * d * d + 2 * d * hidden + 5 * d + hidden
    return embeddings + model.layers * layer + 2 * d * norms + condition.classes * (d + 1)


def _decoder_products(model: "ModelSettings", positions: int) -> int:
    """Count what these positions cost in all but the last layer, and in that layer's keys."""
    d = model.width
    return positions * ((model.layers - 1) * (4 * d * d + 2 * d * model.feedforward))


def _decoder_products_per_example(condition: "Condition") -> int:
    """Count all but the first two positions, which depend on one token and so are looked up."""
    model, d = condition.model, condition.features
    last_position = d * d + 2 * d * model.feedforward + d * condition.classes
    return _decoder_products(model, max(1, 2 * condition.inputs - 2)) + last_position


def _decoder_attention(condition: "Condition") -> int:
    """Count the attention weights of one example in one layer."""
    return condition.model.heads * (2 * condition.inputs) ** 2


def _decoder_activations(condition: "Condition") -> int:
    model = condition.model
    of_positions = 2 * condition.inputs * (2 * model.feedforward + 12 * model.width)
    return model.layers * (of_positions + 2 * _decoder_attention(condition))


def _decoder_widest(condition: "Condition") -> int:
    model = condition.model
    positions = max(1, 2 * condition.inputs - 2)  # The first two are looked up.
    return max(positions * max(model.feedforward, 4 * model.width), _decoder_attention(condition))


def mlp_inputs(condition: "Condition") -> int:
    """Return the length of the MLP's input, in which each token is a one-hot vector."""
    return condition.inputs * max(1, condition.tokens)


def _mlp_parameters(condition: "Condition") -> int:
    d, layers = condition.model.width, condition.model.layers
    return (mlp_inputs(condition) + 1) * d + (d + 1) * ((layers - 1) * d + condition.classes)


def _mlp_products(condition: "Condition") -> int:
    """Count all layers but a first one over tokens, which is a look-up."""
    d, first = condition.model.width, 0 if condition.tokens else condition.inputs
    return d * (first + (condition.model.layers - 1) * d + condition.classes)


def _quadratic_parameters(condition: "Condition") -> int:
    return (2 * condition.tokens + condition.classes) * condition.model.width


TRANSFORMER = Architecture(
    builder="model.networks:Reference",
    parameters=_transformer_parameters,
    products_per_example=_transformer_products,
    products_per_pass=lambda c: 2 * c.tokens * 3 * c.features**2,  # The table of every token.
    activations_per_example=lambda c: (
        2 * c.model.layers * (3 * c.model.feedforward + 12 * c.model.width)
    ),
    widest_activation=lambda c: max(2 * c.model.feedforward, 6 * c.model.width),
    settings=(
        *("layers", "heads", "feedforward", "activation"),
        *("final_norm", "position_std", "identical_layers", "dropout"),
    ),
    takes_only_pairs=True,
    eager_kernels="model.backends.torch_kernels:eager",
    fast_backends=("triton", "cpp", "compiled"),
    transposes_linear_maps=True,
    fourier_weight="embedding.weight",
)
QUADRATIC = Architecture(
    builder="model.networks:Quadratic",
    parameters=_quadratic_parameters,
    products_per_example=lambda c: c.features * c.classes,
    activations_per_example=lambda c: 6 * c.features,
    takes_only_pairs=True,
    eager_kernels="model.backends.quadratic:build",
    fourier_weight="first.weight",
    fourier_by_neuron=True,
)
DECODER = Architecture(
    builder="model.networks:Decoder",
    parameters=_decoder_parameters,
    products_per_example=_decoder_products_per_example,
    products_per_pass=lambda c: (
        c.tokens * (_decoder_products(c.model, 2) + 3 * c.inputs * c.features**2)
    ),
    activations_per_example=_decoder_activations,
    widest_activation=_decoder_widest,
    settings=(
        *("layers", "heads", "feedforward", "activation"),
        *("final_norm", "position_std", "dropout", "layer_norm"),
    ),
    takes_only_tokens=True,
    eager_kernels="model.backends.decoder:build",
    transposes_linear_maps=True,
    fourier_weight="embedding.weight",
)
MLP = Architecture(
    builder="model.networks:Perceptron",
    parameters=_mlp_parameters,
    products_per_example=_mlp_products,
    activations_per_example=lambda c: (
        3 * c.model.layers * c.features + (8 * c.inputs if c.tokens else 0)  # Four 64-bit indices.
    ),
    settings=("layers", "activation", "dropout"),
    eager_kernels="model.backends.mlp:build",
    transposes_linear_maps=True,
    fourier_weight="hidden.0.weight",  # Once transposed, its first rows embed the first token.
    fourier_by_neuron=True,
)
OWN_CLASS = Architecture(
    builder="model.own.classes:build",
    parameters=_quadratic_parameters,  # A guess, until `Condition.network` holds the true count.
    products_per_example=lambda c: c.parameters,  # A guess: each weight is used once.
    activations_per_example=lambda c: max(
        6 * c.features, c.network.activations if c.network else 0
    ),
    widest_activation=lambda c: max(c.features, c.network.widest if c.network else 0),
    settings=("dropout", "options"),
)
"""Any class that a user names as FILE.py:CLASS."""

BUILT_IN = {"transformer": TRANSFORMER, "quadratic": QUADRATIC, "decoder": DECODER, "mlp": MLP}
"""The architectures that `model.kind` can name."""


def of_kind(kind: str) -> Architecture:
    """Return the architecture for a valid value of `model.kind`."""
    return OWN_CLASS if is_pointer(kind) else BUILT_IN[kind]


def unused_settings(kind: object) -> list[str]:
    """List the settings of [model] that only other kinds read. `kind` need not be valid."""
    used = BUILT_IN.get(str(kind), OWN_CLASS).settings
    names = dict.fromkeys(
        name for each in (*BUILT_IN.values(), OWN_CLASS) for name in each.settings
    )
    return [name for name in names if name not in used]

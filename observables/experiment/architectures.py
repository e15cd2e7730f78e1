"""The kinds of network, each described by one record.

To add a kind, write its class in `model/networks.py` and add its record to `BUILT_IN`. The record
names code in `model` by text, as in "module:name", because this package must work without torch.
"""

from collections.abc import Callable
from dataclasses import dataclass

from observables.experiment.pointers import is_pointer


@dataclass(frozen=True)
class OwnNetwork:
    """The sizes of a user's network, which are measured by building it once."""

    parameters: int
    features: int
    is_random: bool = False
    """Whether it draws random numbers in training mode, as dropout does."""
    activations: int = 0
    """How many numbers its forward pass makes for each example."""
    widest: int = 0
    """The most of them that are in one tensor."""
    obstacle: str = ""
    """What else keeps its seeds from running as one batch, in words that follow "because"."""


@dataclass(frozen=True)
class Dimensions:
    """What a network's counts depend on: its learning task's shape, and settings of [model]."""

    tokens: int
    """How many values an input can take. It is 0 if the inputs are real numbers."""
    inputs: int
    classes: int
    """The number of outputs."""
    features: int
    """The length of an example's representation. In a built-in network it is the width."""
    width: int
    layers: int
    heads: int
    feedforward: int
    final_norm: bool
    layer_norm: bool
    operator_signs: bool
    biases: str
    own_network: OwnNetwork | None


Count = Callable[[Dimensions], int]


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
    products_per_pass: Count = lambda net: 0
    """Counts the multiply-adds that a forward pass makes once, whatever the size of its batch."""
    widest_activation: Count = lambda net: net.features
    """Counts the numbers in an example's widest hidden activation, which sizes a log's chunks."""
    settings: tuple[str, ...] = ()
    """The settings of [model] that it reads, besides `width` and `init_scale`."""
    inits: tuple[str, ...] = ("default",)
    """The values of `model.init` that it implements."""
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


def _attention_matrices(net: Dimensions) -> int:
    """Count the entries of one layer's query, key, value and output matrices."""
    return 4 * net.width**2


def _feedforward_matrices(net: Dimensions) -> int:
    return 2 * net.width * net.feedforward


def _layer_parameters(net: Dimensions) -> int:
    """Count the weights of a transformer's layer, without its two layer norms."""
    biases = 5 * net.width + net.feedforward
    return _attention_matrices(net) + _feedforward_matrices(net) + biases


def _readout_parameters(net: Dimensions) -> int:
    return net.classes * (net.width + 1)


def _transformer_parameters(net: Dimensions) -> int:
    embeddings = (net.tokens + 2) * net.width  # Of the tokens, and of the two positions.
    norms = (2 * net.layers + net.final_norm) * 2 * net.width
    return embeddings + net.layers * _layer_parameters(net) + norms + _readout_parameters(net)


def _transformer_products(net: Dimensions) -> int:
    """Count all but the first layer's query, key and value, which are looked up by token."""
    after_attention = 2 * net.layers * (net.width**2 + _feedforward_matrices(net))
    projections = (net.layers - 1) * 5 * net.width**2  # Two queries, two values and one key gap.
    return projections + after_attention + net.width * net.classes


def decoder_vocabulary(net: Dimensions) -> int:
    """Count the rows of the decoder's embedding: the tokens, any "op", and "="."""
    return net.tokens + (2 if net.operator_signs else 1)


def decoder_positions(net: Dimensions) -> int:
    """Count the positions of "a op b =", in which a sign follows each input, or of "a b ="."""
    return 2 * net.inputs if net.operator_signs else net.inputs + 1


def _decoder_opening(net: Dimensions) -> int:
    """Count the first positions, "a op" or "a", which depend on one token and so are looked up."""
    return 2 if net.operator_signs else 1


def _decoder_computed_positions(net: Dimensions) -> int:
    return max(1, decoder_positions(net) - _decoder_opening(net))


def _decoder_parameters(net: Dimensions) -> int:
    embeddings = (decoder_vocabulary(net) + decoder_positions(net)) * net.width
    norms = (2 * net.layers + net.final_norm) * 2 * net.width if net.layer_norm else 0
    total = embeddings + net.layers * _layer_parameters(net) + norms + _readout_parameters(net)
    if net.biases == "feedforward":
        attention_biases = net.layers * 4 * net.width
        return total - attention_biases - net.classes
    return total


def _decoder_products_per_position(net: Dimensions) -> int:
    """Count what one position costs in all but the last layer."""
    return (net.layers - 1) * (_attention_matrices(net) + _feedforward_matrices(net))


def _decoder_products_per_example(net: Dimensions) -> int:
    earlier_layers = _decoder_computed_positions(net) * _decoder_products_per_position(net)
    last_layer = net.width**2 + _feedforward_matrices(net)  # Only the last position needs it.
    return earlier_layers + last_layer + net.width * net.classes


def _decoder_products_per_pass(net: Dimensions) -> int:
    """Count the tables that hold, for each token, what is looked up."""
    projections = 3 * net.inputs * net.width**2
    opening = _decoder_opening(net) * _decoder_products_per_position(net)
    return net.tokens * (opening + projections)


def _decoder_attention(net: Dimensions) -> int:
    """Count the attention weights of one example in one layer."""
    return net.heads * decoder_positions(net) ** 2


def _decoder_activations(net: Dimensions) -> int:
    of_positions = decoder_positions(net) * (2 * net.feedforward + 12 * net.width)
    return net.layers * (of_positions + 2 * _decoder_attention(net))


def _decoder_widest(net: Dimensions) -> int:
    of_positions = _decoder_computed_positions(net) * max(net.feedforward, 4 * net.width)
    return max(of_positions, _decoder_attention(net))


def mlp_inputs(net: Dimensions) -> int:
    """Return the length of the MLP's input, in which each token is a one-hot vector."""
    return net.inputs * max(1, net.tokens)


def _mlp_parameters(net: Dimensions) -> int:
    first_layer = (mlp_inputs(net) + 1) * net.width
    later_layers = (net.layers - 1) * (net.width + 1) * net.width
    return first_layer + later_layers + _readout_parameters(net)


def _mlp_products(net: Dimensions) -> int:
    """Count all layers but a first one over tokens, which is a look-up."""
    real_inputs = 0 if net.tokens else net.inputs
    return net.width * (real_inputs + (net.layers - 1) * net.width + net.classes)


def _mlp_activations(net: Dimensions) -> int:
    indices = 8 * net.inputs if net.tokens else 0  # Four 64-bit indices for each token.
    return 3 * net.layers * net.width + indices


def _quadratic_parameters(net: Dimensions) -> int:
    return (2 * net.tokens + net.classes) * net.width


def _measured(net: Dimensions) -> OwnNetwork:
    """Return the sizes of a user's network. Until it is built, guess that it is a quadratic one."""
    return net.own_network or OwnNetwork(_quadratic_parameters(net), net.features)


_OF_ATTENTION_NETWORKS = (
    "layers",
    "heads",
    "feedforward",
    "activation",
    "final_norm",
    "position_std",
)

TRANSFORMER = Architecture(
    builder="model.networks:Transformer",
    parameters=_transformer_parameters,
    products_per_example=_transformer_products,
    products_per_pass=lambda net: 2 * net.tokens * 3 * net.width**2,  # The table of every token.
    activations_per_example=lambda net: 2 * net.layers * (3 * net.feedforward + 12 * net.width),
    widest_activation=lambda net: max(2 * net.feedforward, 6 * net.width),
    settings=(*_OF_ATTENTION_NETWORKS, "identical_layers", "dropout"),
    takes_only_pairs=True,
    eager_kernels="model.backends.torch_kernels:eager",
    fast_backends=("triton", "cpp", "compiled"),
    transposes_linear_maps=True,
    fourier_weight="embedding.weight",
)
QUADRATIC = Architecture(
    builder="model.networks:Quadratic",
    parameters=_quadratic_parameters,
    products_per_example=lambda net: net.width * net.classes,
    activations_per_example=lambda net: 6 * net.width,
    settings=("init",),
    inits=("default", "mean-field"),
    takes_only_pairs=True,
    eager_kernels="model.backends.quadratic:build",
    fourier_weight="first.weight",
    fourier_by_neuron=True,
)
DECODER = Architecture(
    builder="model.networks:Decoder",
    parameters=_decoder_parameters,
    products_per_example=_decoder_products_per_example,
    products_per_pass=_decoder_products_per_pass,
    activations_per_example=_decoder_activations,
    widest_activation=_decoder_widest,
    settings=(*_OF_ATTENTION_NETWORKS, "dropout", "layer_norm", "operator_signs", "biases", "init"),
    inits=("default", "normal"),
    takes_only_tokens=True,
    eager_kernels="model.backends.decoder:build",
    transposes_linear_maps=True,
    fourier_weight="embedding.weight",
)
MLP = Architecture(
    builder="model.networks:Perceptron",
    parameters=_mlp_parameters,
    products_per_example=_mlp_products,
    activations_per_example=_mlp_activations,
    settings=("layers", "activation", "dropout"),
    eager_kernels="model.backends.mlp:build",
    transposes_linear_maps=True,
    fourier_weight="hidden.0.weight",  # Once transposed, its first rows embed the first token.
    fourier_by_neuron=True,
)
OWN_CLASS = Architecture(
    builder="model.own.classes:build",
    parameters=lambda net: _measured(net).parameters,
    products_per_example=lambda net: _measured(net).parameters,  # As if each weight is used once.
    activations_per_example=lambda net: max(6 * net.features, _measured(net).activations),
    widest_activation=lambda net: max(net.features, _measured(net).widest),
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
    of_any_kind: list[str] = []
    for architecture in (*BUILT_IN.values(), OWN_CLASS):
        of_any_kind += architecture.settings
    return [name for name in dict.fromkeys(of_any_kind) if name not in used]

"""The built-in networks in stock PyTorch, each for one seed.

Every one has `forward`, which gives logits, and `represent`, which gives what its last layer reads.
"""

import copy
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from observables.experiment.architectures import decoder_positions, decoder_vocabulary, mlp_inputs
from observables.experiment.condition import Condition
from observables.experiment.settings import ModelSettings

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "relu": functional.relu,
}


class Transformer(nn.Module):
    """The paper's transformer: a pre-norm encoder of two tokens, their mean, and a linear map."""

    def __init__(self, condition: Condition) -> None:
        super().__init__()
        model = condition.model
        self.embedding = nn.Embedding(condition.tokens, model.width)
        self.position = nn.Parameter(torch.randn(2, model.width) * model.position_std)
        layers = [
            nn.TransformerEncoderLayer(
                model.width,
                model.heads,
                model.feedforward,
                dropout=model.dropout,
                activation=model.activation,
                batch_first=True,
                norm_first=True,
            )
            for _ in range(model.layers)
        ]
        if model.identical_layers:  # What nn.TransformerEncoder does with the layer it is given.
            layers = [copy.deepcopy(layers[0]) for _ in layers]
        self.layers = nn.Sequential(*layers)
        self.norm = nn.LayerNorm(model.width) if model.final_norm else nn.Identity()
        self.decoder = nn.Linear(model.width, condition.outputs)

    def represent(self, pairs: Tensor) -> Tensor:
        return self.norm(self.layers(self.embedding(pairs) + self.position)).mean(dim=1)

    def forward(self, pairs: Tensor) -> Tensor:
        return self.decoder(self.represent(pairs))


class Quadratic(nn.Module):
    """Gromov's network of two layers (arXiv:2301.02679), with logits = W·(U[a] + V[b])²."""

    def __init__(self, condition: Condition) -> None:
        super().__init__()
        tokens = condition.tokens
        classes = condition.outputs
        width = condition.model.width
        self.first = nn.Embedding(tokens, width)
        self.second = nn.Embedding(tokens, width)
        self.decoder = nn.Linear(width, classes, bias=False)
        if condition.model.init == "mean-field":
            input_std = (2 * tokens) ** -0.5
            readout_std = 1 / width
        else:
            input_std = 0.5 / (2 * width) ** (1 / 3)
            readout_std = input_std
        nn.init.normal_(self.first.weight, std=input_std)
        nn.init.normal_(self.second.weight, std=input_std)
        nn.init.normal_(self.decoder.weight, std=readout_std)

    def represent(self, pairs: Tensor) -> Tensor:
        return (self.first(pairs[:, 0]) + self.second(pairs[:, 1])).square()

    def forward(self, pairs: Tensor) -> Tensor:
        return self.decoder(self.represent(pairs))


class Decoder(nn.Module):
    """A causal transformer that reads "a op b =", and answers at the last position.

    It follows Power et al. (arXiv:2201.02177), with each LayerNorm before its block. More inputs
    read as "a op b op c =". The embedding's last two rows are those of "op" and "=".

    Without operator signs it reads "a b =", as in Nanda et al. (arXiv:2301.05217), and the
    embedding has no row for "op".
    """

    def __init__(self, condition: Condition) -> None:
        super().__init__()
        model = condition.model
        vocabulary = decoder_vocabulary(condition.dimensions)
        positions = decoder_positions(condition.dimensions)
        self.operator_signs = model.operator_signs
        self.embedding = nn.Embedding(vocabulary, model.width)
        self.position = nn.Parameter(torch.randn(positions, model.width) * model.position_std)
        self.layers = nn.Sequential(*(_CausalLayer(model) for _ in range(model.layers)))
        self.norm = _norm(model) if model.final_norm else nn.Identity()
        self.decoder = nn.Linear(model.width, condition.outputs, bias=model.biases == "all")
        if model.init == "normal":
            self._draw_normal_weights()

    def _draw_normal_weights(self) -> None:
        """Start as Nanda et al. do. They scale by the width even where the fan-in is larger."""
        vocabulary, width = self.embedding.weight.shape
        for name, weight in self.named_parameters():
            if name == "decoder.weight":
                nn.init.normal_(weight, std=vocabulary**-0.5)
            elif weight.ndim == 2:
                nn.init.normal_(weight, std=width**-0.5)
            elif name.endswith(".bias"):
                nn.init.zeros_(weight)

    def _with_signs(self, inputs: Tensor) -> Tensor:
        equals = self.embedding.num_embeddings - 1
        if not self.operator_signs:
            return functional.pad(inputs, (0, 1), value=equals)
        signs = torch.full_like(inputs, equals - 1)
        signs[:, -1] += 1
        return torch.stack([inputs, signs], dim=2).flatten(1)

    def represent(self, inputs: Tensor) -> Tensor:
        sequence = self._with_signs(inputs)
        return self.norm(self.layers(self.embedding(sequence) + self.position)[:, -1])

    def forward(self, inputs: Tensor) -> Tensor:
        return self.decoder(self.represent(inputs))


class _CausalLayer(nn.Module):
    """One layer of the decoder. It has dropout wherever `nn.TransformerEncoderLayer` does."""

    def __init__(self, model: ModelSettings) -> None:
        super().__init__()
        self.heads = model.heads
        self.activation = ACTIVATIONS[model.activation]
        self.norm1 = _norm(model)
        self.norm2 = _norm(model)
        self.dropout = nn.Dropout(model.dropout)
        self.qkv = nn.Linear(model.width, 3 * model.width, bias=model.biases == "all")
        self.out = nn.Linear(model.width, model.width, bias=model.biases == "all")
        self.linear1 = nn.Linear(model.width, model.feedforward)
        self.linear2 = nn.Linear(model.feedforward, model.width)

    def forward(self, x: Tensor) -> Tensor:
        projected = self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1))
        q, k, v = projected.permute(2, 0, 3, 1, 4)  # Each is [example, head, position, feature].
        dropout = self.dropout.p if self.training else 0.0
        attended = functional.scaled_dot_product_attention(
            q, k, v, dropout_p=dropout, is_causal=True
        )
        x = x + self.dropout(self.out(attended.transpose(1, 2).flatten(2)))
        hidden = self.dropout(self.activation(self.linear1(self.norm2(x))))
        return x + self.dropout(self.linear2(hidden))


def _norm(model: ModelSettings) -> nn.Module:
    return nn.LayerNorm(model.width) if model.layer_norm else nn.Identity()


class Perceptron(nn.Module):
    """The MLP, with `layers` hidden layers. Tokens enter as one-hot vectors, side by side."""

    def __init__(self, condition: Condition) -> None:
        super().__init__()
        model = condition.model
        self.tokens = condition.tokens
        self.activation = ACTIVATIONS[model.activation]
        widths = [mlp_inputs(condition.dimensions), *[model.width] * model.layers]
        self.hidden = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths))
        self.dropout = nn.Dropout(model.dropout)
        self.decoder = nn.Linear(model.width, condition.outputs)

    def represent(self, inputs: Tensor) -> Tensor:
        x = functional.one_hot(inputs, self.tokens).flatten(1) if self.tokens else inputs
        x = x.to(self.decoder.weight.dtype)
        for layer in self.hidden:
            x = self.dropout(self.activation(layer(x)))
        return x

    def forward(self, inputs: Tensor) -> Tensor:
        return self.decoder(self.represent(inputs))

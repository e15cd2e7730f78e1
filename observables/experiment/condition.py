"""A condition, the sizes that follow from it, and the key that names it."""

import dataclasses
import hashlib
import json
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from observables import column_names
from observables.experiment import protocols, splits
from observables.experiment.architectures import Dimensions, OwnNetwork
from observables.experiment.pointers import Pointer
from observables.experiment.settings import (
    GENERALISED,
    MAX_PRIME,
    OPERATIONS,
    RANDOM,
    SECTIONS,
    ClassOptions,
    DataSettings,
    LogRules,
    ModelSettings,
    ObservableSettings,
    Start,
    StartSettings,
    TrainingSettings,
    is_prime,
    rules_in_force,
)
from observables.support.errors import UserError

_LEAST_WORK_PER_CORE = 1_000_000  # Weights × pairs in a step. Less is all overhead.


@dataclass(frozen=True)
class OwnTask:
    """What a user's learning task returned at one size, recorded so that it need not run again."""

    file: str
    """The digest of the user's file."""
    examples: str
    """The digest of the examples that its function returned."""
    count: int
    tokens: int
    """How many values an input can take. It is 0 if the inputs are real numbers."""
    classes: int
    inputs: int = 2
    """The number of an example's inputs."""
    labels: int = 1
    """The number of an example's labels, each of which is one of `classes` or is real."""
    is_regression: bool = False
    """Whether its labels are real numbers. It then has `classes` of them."""


@dataclass(frozen=True)
class Condition:
    """One learning task, at one size and training fraction, with one set of settings.

    The number of seeds is not part of a condition, so seeds can be added later. Creating one raises
    `UserError` if its values are out of range or do not fit together.
    """

    operation: str
    p: int
    """The size, which for the paper's operations is a prime."""
    fraction: float
    weight_decay: float = 1.0
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    observables: ObservableSettings = ObservableSettings()
    task: OwnTask | None = None
    network: OwnNetwork | None = dataclasses.field(default=None, compare=False)
    files: str = ""
    """The digest of the listing of the sweep's `files`. Without a user's code, it is made empty."""
    start: StartSettings = StartSettings()

    def __post_init__(self) -> None:
        if self.files and not self.has_own_code:
            object.__setattr__(self, "files", "")
        self._check_coordinates()
        self._check_splits()
        self._check_network()

    def _check_coordinates(self) -> None:
        if self.task is None:
            if self.operation not in OPERATIONS:
                raise UserError(
                    f"operations: {self.operation!r} is not {', '.join(OPERATIONS)} or "
                    "FILE.py:FUNCTION"
                )
            if not 3 <= self.p <= MAX_PRIME:
                raise UserError(f"the size {self.p} is outside the limits, 3 to {MAX_PRIME}")
            if self.operation == "div" and not is_prime(self.p):
                raise UserError(f"div needs a prime, and {self.p} is composite")
        if self.data.label_noise and (self.is_regression or self.labels > 1):
            raise UserError(
                f"label_noise redraws one class, and {self.operation} has other answers; add the "
                "noise in the task"
            )
        if not 0 < self.fraction < 1:
            raise UserError(f"fractions: {self.fraction} must lie between 0 and 1, exclusive")
        if not 0 <= self.weight_decay < math.inf:
            raise UserError(f"weight_decays: {self.weight_decay} must be finite and at least 0")

    def _check_splits(self) -> None:
        sizes = self.split_sizes
        if self.start.steps:
            setting = f"[start] fraction = {self.start.fraction}"
            if self.start.fraction <= self.fraction:
                raise UserError(
                    f"{setting} must be above every fraction of its size, and p = {self.p} has "
                    f"{self.fraction}; raise it"
                )
            if sizes.probe < splits.LEAST.probe or sizes.test < splits.LEAST.test:
                raise UserError(
                    f"{setting} at p = {self.p} leaves too few of the {self.examples} pairs for "
                    "the probe and the evaluation set; lower it"
                )
        names = ("training", "probe", "evaluation")
        for name, size, least in zip(names, sizes, splits.LEAST, strict=True):
            if size < least:
                raise UserError(
                    f"fractions: {self.fraction} at p = {self.p} leaves the {name} split empty or "
                    f"too small ({size} of {self.examples} pairs); change the fraction or the size"
                )

    def _check_network(self) -> None:
        if self.model.architecture.takes_only_pairs and not self.has_pairs:
            inputs = "tokens" if self.tokens else "real numbers"
            kinds = '"decoder", "mlp"' if self.tokens else '"mlp"'
            raise UserError(
                f'kind = "{self.model.kind}" takes two tokens, and {self.operation} has '
                f"{self.inputs} {inputs} as inputs; use {kinds} or a class of your own"
            )
        if self.model.architecture.takes_only_tokens and not self.tokens:
            raise UserError(
                f'kind = "{self.model.kind}" takes tokens, and {self.operation} has real numbers '
                'as inputs; use "mlp" or a class of your own'
            )
        if self.observables.spectrum and self.observables.head >= self.features:
            raise UserError(
                f"head = {self.observables.head} leaves no tail: it must be below "
                f"the representation's width, {self.features}"
            )

    @property
    def examples(self) -> int:
        if self.task:
            return self.task.count
        return self.p * (self.p - 1 if self.operation == "div" else self.p)

    @property
    def tokens(self) -> int:
        return self.task.tokens if self.task else self.p

    @property
    def inputs(self) -> int:
        """The number of an example's inputs. They are real numbers if `tokens` is 0."""
        return self.task.inputs if self.task else 2

    @property
    def has_pairs(self) -> bool:
        """Whether an example's inputs are two tokens, as in the paper."""
        return self.inputs == 2 and self.tokens > 0

    @property
    def classes(self) -> int:
        return self.task.classes if self.task else self.p

    @property
    def labels(self) -> int:
        return self.task.labels if self.task else 1

    @property
    def is_regression(self) -> bool:
        return bool(self.task and self.task.is_regression)

    @property
    def outputs(self) -> int:
        """The number of a network's outputs: a logit for each label and class, or the targets."""
        return self.classes if self.is_regression else self.labels * self.classes

    @property
    def features(self) -> int:
        """The length of an example's representation."""
        return self.network.features if self.network else self.model.width

    @cached_property
    def dimensions(self) -> Dimensions:
        """What the counts of its architecture take."""
        return Dimensions(
            tokens=self.tokens,
            inputs=self.inputs,
            classes=self.outputs,
            features=self.features,
            width=self.model.width,
            layers=self.model.layers,
            heads=self.model.heads,
            feedforward=self.model.feedforward,
            final_norm=self.model.final_norm,
            layer_norm=self.model.layer_norm,
            operator_signs=self.model.operator_signs,
            biases=self.model.biases,
            own_network=self.network,
        )

    @property
    def scalars(self) -> tuple[str, ...]:
        """The names of what is logged besides the spectrum. Only a user's own may be an array."""
        of_start = (column_names.START_ACCURACY,) if self.start.steps else ()
        return (*column_names.SCALARS, *of_start, *self.observables.own_functions)

    @property
    def spectrum_length(self) -> int:
        """The number of eigenvalues in a log, which is 0 if the spectrum is switched off."""
        return self.features if self.observables.spectrum else 0

    @cached_property
    def rules(self) -> LogRules:
        """The rules by which its logs are read."""
        return rules_in_force(self.observables, self.training.stop_at, self.data.label_noise)

    @property
    def why_plain(self) -> str:
        """Why its seeds train one after another, in words that follow "because", or else ""."""
        network = self.network
        if self.training.own_optimiser:
            return "the optimiser is your own"
        if self.model.dropout or (network and network.is_random):
            return "the network draws random numbers, as dropout does"
        if self.is_regression or self.labels > 1:
            return "an example's answer is not one class"
        return network.obstacle if network else ""

    @cached_property
    def is_plain(self) -> bool:
        """Whether it cannot be batched, so that each seed is an ordinary module in a plain loop."""
        return bool(self.why_plain)

    @property
    def suits_cpp(self) -> bool:
        """Whether the C++ kernels implement this condition, and so train it on a CPU."""
        training = self.training
        needs_torch = self.is_plain or training.own_loss or training.precision == "fp64"
        return "cpp" in self.model.architecture.fast_backends and not needs_torch

    @property
    def batch(self) -> int:
        """The number of examples in one step."""
        is_full = self.training.sampling == "full"
        return self.split_sizes.train if is_full else self.training.batch_size

    @property
    def pointers(self) -> list[Pointer]:
        """The user's classes and functions that run during training."""
        training = self.training
        named = (
            self.model.own_class,
            *self.observables.own_functions.values(),
            training.own_optimiser,
            training.own_loss,
            training.own_schedule,
        )
        return [pointer for pointer in named if pointer]

    @property
    def has_own_code(self) -> bool:
        return bool(self.task or self.pointers)

    @property
    def own_files(self) -> list[str]:
        """The digests of the user's code, examples and listing of `files` that it needs."""
        of_task = [self.task.file, self.task.examples] if self.task else []
        listing = [self.files] if self.files else []
        return [*of_task, *(pointer.digest for pointer in self.pointers), *listing]

    @property
    def held_out(self) -> int:
        """The number of examples that no stage trains on."""
        return self.examples - splits.part(max(self.fraction, self.start.fraction), self.examples)

    @cached_property
    def split_sizes(self) -> splits.SplitSizes:
        return splits.divide(self.examples, self.fraction, self.held_out, self.data)

    @property
    def has_undersized_probe(self) -> bool:
        """Whether the spectrum rests on a sample of fewer inputs than it has eigenvalues.

        The missing eigenvalues are then zero, and HTC measures the probe's size.
        """
        return self.split_sizes.probe < min(self.spectrum_length, self.examples)

    @cached_property
    def logged_examples(self) -> int:
        """The most examples that a log passes over."""
        return splits.count_logged(self.examples, self.split_sizes, self.data, self.observables)

    @property
    def start_name(self) -> Start:
        return GENERALISED if self.start.steps else RANDOM

    @property
    def first_step(self) -> int:
        """The step of the untrained network. Steps count from the end of any first stage."""
        return -self.start.steps

    def stage_at(self, step: int) -> "Condition":
        """Return the condition on whose training set the step after this one is taken."""
        if step >= 0:
            return self
        return dataclasses.replace(self, fraction=self.start.fraction, start=StartSettings())

    @property
    def stops_early(self) -> bool:
        """Whether a seed ends once it has grokked. A generalised start may yet lose the rule."""
        return bool(self.training.early_stop or self.training.stop_at) and not self.start.steps

    @property
    def parameters(self) -> int:
        """The number of weights in one seed's network."""
        if self.network:
            return self.network.parameters
        return self.model.architecture.parameters(self.dimensions)

    def useful_cores(self, seeds: int) -> int:
        """Return how many cores this many seeds can keep busy with more than overhead."""
        work = seeds * self.parameters * self.batch
        # torch's batched kernels take as long for one seed as for two.
        fewest = 1 if self.suits_cpp or self.is_plain else 2
        return max(1, min(math.ceil(seeds / fewest), work // _LEAST_WORK_PER_CORE))

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings that differ from the paper's, as `{"section.name": value}`."""
        return {
            f"{section}.{name}": value
            for section in SECTIONS
            for name, value in getattr(self, section).changed.items()
        }

    @property
    def protocol(self) -> protocols.Protocol:
        return protocols.nearest(self.changed_settings)

    @cached_property
    def key(self) -> str:
        """A readable name that is equal exactly for equal conditions."""
        identity = [self.operation, self.p, self.fraction, self.weight_decay, self.changed_settings]
        if self.task:
            identity += [self.task.file, self.task.examples]
        if self.task and not self.has_pairs:  # The same bytes could be rows of another length.
            identity.append({"inputs": self.inputs})
        if self.is_regression or self.labels > 1:
            identity.append({"labels": self.labels, "real": self.is_regression})
        if self.files:
            identity.append({"files": self.files})
        # Read back with every number as a float, so that 1 and 1.0 are one setting.
        canonical = json.dumps(json.loads(json.dumps(identity), parse_int=float), sort_keys=True)
        digest = hashlib.sha256(canonical.encode()).hexdigest()[:16]
        name = Pointer.parse(self.operation).name if self.task else self.operation
        return f"{name}-p{self.p}-f{self.fraction:g}-{digest}"

    @cached_property
    def family(self) -> tuple[Any, ...]:
        """A value that is equal exactly for relatives.

        It leaves out the settings that do not shape the trajectory. So in one family a seed takes
        the same steps and logs for as long as it trains, and one run can go on from another.
        """
        shaping = {}
        for path, value in self.changed_settings.items():
            section, name = path.split(".", 1)
            if getattr(self, section).shapes_trajectory(name):
                shaping[path] = value
        family = self.operation, self.p, self.fraction, self.weight_decay, self.task, shaping
        return (*family, self.files) if self.files else family

    @property
    def label(self) -> str:
        """The short name that messages use. Unlike the key, it need not be unique."""
        decay = "" if self.weight_decay == 1 else f" wd={self.weight_decay:g}"
        start = f" start={GENERALISED}" if self.start.steps else ""
        return f"{self.operation} p={self.p} f={self.fraction:g}{decay}{start}"

    def setting(self, path: str) -> Any:
        """Return the value of the setting `section.name`, or None for an option that is not set."""
        section, name, *option = path.split(".", 2)
        value = getattr(getattr(self, section), name)
        return value.get(option[0]) if option else value

    def with_settings(self, changed: dict[str, Any]) -> "Condition":
        """Return a copy of this condition with the values of `{"section.name": value}`."""
        values = dataclasses.asdict(self)
        for path, value in changed.items():
            section, name, *option = path.split(".", 2)
            if option:
                values[section][name][option[0]] = value
            else:
                values[section][name] = value
        return Condition.from_dict(values)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Condition":
        """Rebuild a condition from the result of `dataclasses.asdict`, as JSON returns it."""
        training = {**values["training"], "betas": tuple(values["training"]["betas"])}
        training["options"] = ClassOptions(training.get("options", {}))
        model = {**values["model"], "options": ClassOptions(values["model"].get("options", {}))}
        custom = tuple(values["observables"].get("custom", ()))
        observables = {**values["observables"], "custom": custom}
        return cls(
            values["operation"],
            values["p"],
            values["fraction"],
            values["weight_decay"],
            _section(DataSettings, **values["data"]),
            _section(ModelSettings, **model),
            _section(TrainingSettings, **training),
            _section(ObservableSettings, **observables),
            OwnTask(**values["task"]) if values.get("task") else None,
            OwnNetwork(**values["network"]) if values.get("network") else None,
            values.get("files", ""),
            _section(StartSettings, **values.get("start", {})),
        )


@lru_cache(typed=True)
def _section(kind: type, /, **values: Any) -> Any:
    """Build a section of settings, and check it only once for the many conditions that share it."""
    return kind(**values)

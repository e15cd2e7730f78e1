"""The settings that affect a condition's numbers, in the five sections of a sweep file.

Each setting declares its default, its limits, whether the paper states it, and whether it shapes
the trajectory. The defaults here are the paper's, and `protocols.py` has what a sweep file gets in
their place. A condition's key hashes only the values that differ from them, so a release may add a
setting without orphaning stored work, but may never change a default here. docs/replicate.md says
what each setting means.
"""

import dataclasses
import json
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal, get_args, get_origin

from observables.experiment import architectures
from observables.experiment.pointers import Pointer, is_pointer
from observables.support.errors import UserError

OPERATIONS = ("add", "sub", "mul", "div")
KINDS = tuple(architectures.BUILT_IN)
LOSSES = ("cross_entropy", "mse", "mean_mse")
SCHEDULES = ("constant", "cosine", "linear")
Precision = Literal["fp32", "tf32", "bf16", "fp64"]

MAX_PRIME = 2_500
Start = Literal["random", "generalised"]
RANDOM, GENERALISED = get_args(Start)
MAX_STEPS = "training.max_steps"
OPTIONS = ("model.options.", "training.options.")
"""The beginnings of the paths of options for a user's class and optimiser."""
BY_SIZE = (MAX_STEPS, "model.width", "start.fraction", "start.steps")
"""The settings that may differ between the sizes of one grid."""
_WIDEST = 10_000_000  # Long before this, `limits.check_size` refuses a width for its memory.
_MOMENTS = ("first_moment", "second_moment")
# SGD's momentum is its first moment. It never uses the second, which the stored format includes.
_OPTIMISER_SLOTS = {"adamw": _MOMENTS, "adam": _MOMENTS, "sgd": _MOMENTS}


def _check_built_in_or_own(name: str, value: str, built_in: Collection[str], form: str) -> None:
    if value not in built_in and not is_pointer(value):
        raise UserError(f"{name} = {value!r} is not one of {', '.join(built_in)} or FILE.py:{form}")


def _pointer_in(value: str) -> Pointer | None:
    return Pointer.parse(value) if is_pointer(value) else None


def start_named(text: str) -> str | None:
    """Return the start that a user typed, in any letter case and either spelling, or else None."""
    name = text.casefold().replace("generalized", GENERALISED)
    return name if name in (RANDOM, GENERALISED) else None


def is_prime(n: int) -> bool:
    return n > 1 and all(n % divisor for divisor in range(2, math.isqrt(n) + 1))


ShapesTrajectory = bool | Callable[[Any], bool]
"""Whether a setting changes a seed's steps or what is logged of them.

It is false only for a setting that decides when training ends or how the logs are read. If the
answer depends on other settings, it is a function that takes the setting's section.
"""


def stated(
    default: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    shapes_trajectory: ShapesTrajectory = True,
) -> Any:
    """Declare a setting whose default the paper gives, with its inclusive limits."""
    metadata = {"assumed": False, "limits": (low, high), "shapes_trajectory": shapes_trajectory}
    return dataclasses.field(default=default, metadata=metadata)


def assumed(
    default: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    shapes_trajectory: ShapesTrajectory = True,
) -> Any:
    """Declare a setting on which the paper is silent, with its inclusive limits."""
    metadata = {"assumed": True, "limits": (low, high), "shapes_trajectory": shapes_trajectory}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Section:
    """A group of settings. Creating one raises `UserError` if a value is outside its limits."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if get_origin(field.type) is Literal:
                if value not in (choices := get_args(field.type)):
                    raise UserError(f"{field.name} = {value!r} is not one of {', '.join(choices)}")
                continue
            low, high = field.metadata["limits"]
            items = value if isinstance(value, tuple) else (value,)
            numbers = [item for item in items if not isinstance(item, str | dict)]
            if not all(low <= number <= high for number in numbers):
                raise UserError(f"{field.name} = {value} is outside its limits, {low} to {high}")

    @cached_property
    def changed(self) -> dict[str, Any]:
        """The values that differ from the defaults. One in a table is named as `options.depth`."""
        values: dict[str, Any] = {}
        for field in dataclasses.fields(self):
            if isinstance(value := getattr(self, field.name), dict):
                values |= {f"{field.name}.{key}": item for key, item in sorted(value.items())}
            elif value != field.default:
                values[field.name] = value
        return values

    def shapes_trajectory(self, name: str) -> bool:
        """Tell whether this setting changes a seed's steps or what is logged of them."""
        declared = self.__dataclass_fields__[name.partition(".")[0]].metadata["shapes_trajectory"]
        return declared(self) if callable(declared) else declared


@dataclass(frozen=True)
class DataSettings(Section):
    """The section [data], which says how the examples are split."""

    seed: int = assumed(0, 0, 2**32)
    probe_max: int = stated(7_600, 2, 100_000)
    probe_share: float = assumed(0.75, 0, 1)
    split: Literal["shared", "per-seed"] = stated("shared")
    label_noise: float = stated(0.0, 0, 1)
    probe: Literal["held-out", "fixed"] = stated("held-out")


class ClassOptions(dict[str, Any]):
    """The further arguments of a user's class or optimiser, as under [model.options].

    The table is never changed, and so can be hashed, as every setting must be.
    """

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def _check_options(options: dict[str, Any]) -> None:
    """Raise `UserError` if an option cannot be passed on and stored."""
    for name, value in options.items():
        if not name.isidentifier():
            raise UserError(f"options: {name!r} cannot be the name of a Python argument")
        try:
            json.dumps(value, allow_nan=False)
        except ValueError as error:
            raise UserError(f"options: {name} = {value} must be finite") from error


def check_init(kind: str, init: object) -> None:
    """Raise `UserError` if this valid kind of network has no such initialisation."""
    inits = architectures.of_kind(kind).inits
    if init not in inits:
        choices = " or ".join(f'"{name}"' for name in inits)
        raise UserError(f'kind = "{kind}" takes init = {choices}, and not "{init}"')


@dataclass(frozen=True)
class ModelSettings(Section):
    """The section [model], which says what network is trained and how its weights start."""

    width: int = stated(128, 2, _WIDEST)
    layers: int = stated(2, 1, 64)
    heads: int = stated(4, 1, 64)
    feedforward: int = stated(512, 1, _WIDEST)
    activation: Literal["gelu", "relu"] = assumed("gelu")
    final_norm: bool = assumed(True)
    position_std: float = assumed(0.02, 0, 100)
    init_scale: float = assumed(1.0, 1e-6, 1e6)
    identical_layers: bool = assumed(False)
    kind: str = stated("transformer")
    dropout: float = stated(0.0, 0, 0.99)
    layer_norm: bool = stated(True)
    options: dict[str, Any] = stated(ClassOptions())
    operator_signs: bool = stated(True)
    biases: Literal["all", "feedforward"] = stated("all")
    init: Literal["default", "normal", "mean-field"] = assumed("default")

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_built_in_or_own("kind", self.kind, KINDS, "CLASS")
        _check_options(self.options)
        object.__setattr__(self, "options", ClassOptions(self.options))
        if self.dropout and "dropout" in self.options:
            raise UserError("give dropout under [model] or under [model.options], not both")
        check_init(self.kind, self.init)
        if "heads" in self.architecture.settings and self.width % self.heads:
            raise UserError(f"width = {self.width} must be a multiple of heads = {self.heads}")

    @property
    def architecture(self) -> architectures.Architecture:
        return architectures.of_kind(self.kind)

    @property
    def own_class(self) -> Pointer | None:
        """The user's class that `kind` names, or None for a built-in architecture."""
        return _pointer_in(self.kind)


@dataclass(frozen=True)
class TrainingSettings(Section):
    """The section [training]: the optimiser, the loss, the batches and the length of training."""

    learning_rate: float = stated(5e-4, 1e-12, 1e30)
    batch_size: int = stated(512, 2, 65_536)
    max_steps: int = stated(
        40_000, 1, 10_000_000, shapes_trajectory=lambda training: training.schedule != "constant"
    )
    log_every: int = stated(25, 1, 10_000_000)
    early_stop: bool = stated(True, shapes_trajectory=False)
    loss: str = assumed("cross_entropy")
    betas: tuple[float, float] = assumed((0.9, 0.999), 0, 0.999999)
    eps: float = assumed(1e-8, 1e-30, 1)
    decay: Literal["all", "matrices"] = assumed("all")
    warmup_steps: int = assumed(0, 0, 10_000_000)
    clip_norm: float = assumed(0.0, 0, 1e12)
    sampling: Literal["replacement", "epochs", "full"] = assumed("replacement")
    precision: Precision = assumed("tf32")
    optimiser: str = stated("adamw")
    momentum: float = assumed(0.0, 0, 0.999999)
    schedule: str = assumed("constant")
    stop_at: float = stated(0.0, 0, 1, shapes_trajectory=False)
    options: dict[str, Any] = stated(ClassOptions())

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_built_in_or_own("loss", self.loss, LOSSES, "NAME")
        _check_built_in_or_own("optimiser", self.optimiser, _OPTIMISER_SLOTS, "NAME")
        _check_built_in_or_own("schedule", self.schedule, SCHEDULES, "NAME")
        _check_options(self.options)
        object.__setattr__(self, "options", ClassOptions(self.options))
        if self.momentum and self.optimiser != "sgd":
            raise UserError('momentum is for optimiser = "sgd"; Adam has betas')

    @cached_property
    def own_optimiser(self) -> Pointer | None:
        return _pointer_in(self.optimiser)

    @cached_property
    def own_loss(self) -> Pointer | None:
        return _pointer_in(self.loss)

    @cached_property
    def own_schedule(self) -> Pointer | None:
        return _pointer_in(self.schedule)

    @property
    def optimiser_slots(self) -> tuple[str, ...]:
        """The names of a built-in optimiser's state. A slot has a tensor for each trained weight.

        A user's optimiser has no slots, because it holds its state itself.
        """
        return _OPTIMISER_SLOTS.get(self.optimiser, ())

    @property
    def logs(self) -> int:
        """The number of logs in a full run: one each `log_every` steps, and one at the last."""
        return math.ceil(self.max_steps / self.log_every)

    def step_of(self, logs: int) -> int:
        """Return the step at which a trajectory has this many logs."""
        return min(logs * self.log_every, self.max_steps)


@dataclass(frozen=True)
class ObservableSettings(Section):
    """The section [observables], which says what is logged and how the logs are read."""

    head: int = stated(5, 1, 1_023, shapes_trajectory=False)
    htc_eps: float = stated(1e-10, 1e-300, 1, shapes_trajectory=False)
    ridge: float = assumed(1e-10, 1e-300, 1)
    tail_logs: int = stated(40, 0, 1_000_000, shapes_trajectory=False)
    grok_logs: int = stated(40, 0, 1_000_000, shapes_trajectory=False)
    grok_accuracy: float = stated(0.98, 0, 1, shapes_trajectory=False)
    grok_std: float = stated(0.02, 0, 1, shapes_trajectory=False)
    train_accuracy: float = stated(0.995, 0, 1, shapes_trajectory=False)
    stop_steps: int = stated(5_000, 0, 10_000_000, shapes_trajectory=False)
    stop_logs: int = stated(20, 1, 1_000_000, shapes_trajectory=False)
    stop_std: float = stated(0.02, 0, 1e6, shapes_trajectory=False)
    instant_steps: int = assumed(1_000, 0, 10_000_000, shapes_trajectory=False)
    fourier_modes: int = assumed(5, 1, MAX_PRIME)
    custom: tuple[str, ...] = assumed(())
    spectrum: bool = stated(True)
    tail_average: Literal["mean", "median"] = stated("mean", shapes_trajectory=False)
    accuracy_max: int = stated(0, 0, 10_000_000)
    tolerance: float = assumed(0.1, 1e-9, 1e3)

    @cached_property
    def own_functions(self) -> dict[str, Pointer]:
        """The user's own observables, by the name that each is logged under."""
        return {pointer.name: pointer for pointer in map(Pointer.parse, self.custom)}


@dataclass(frozen=True)
class LogRules(ObservableSettings):
    """The section [observables] as it is in force, once other settings have had their say."""

    grok_train_accuracy: float = assumed(ObservableSettings.train_accuracy)
    """The training accuracy above which a seed can count as having grokked."""

    def tail_length(self, logs: int) -> int:
        """Return how many of this many logs give a final value: `tail_logs`, or else a tenth."""
        return min(logs, self.tail_logs or math.ceil(logs / 10))


@lru_cache
def rules_in_force(given: ObservableSettings, stop_at: float, label_noise: float) -> LogRules:
    """Apply `training.stop_at` and `data.label_noise` to the given settings.

    A network that has found the rule need not also fit the redrawn labels. With `stop_at`, a seed
    groks and ends at the first log that reaches it, and is judged by that log alone.
    """
    values = dict(given.changed)
    values["grok_train_accuracy"] = given.train_accuracy * (1 - label_noise)
    if stop_at:
        values |= {
            "tail_logs": values.get("tail_logs") or 1,
            "grok_accuracy": math.nextafter(stop_at, 0),
            "grok_train_accuracy": -1,
            "grok_logs": 1,
            "grok_std": 1,
            "stop_steps": 0,
            "stop_logs": 1,
            "stop_std": 1,
        }
    return LogRules(**values)


@dataclass(frozen=True)
class StartSettings(Section):
    """The section [start], which gives the first stage of a generalised start.

    The network first trains for `steps` on this larger `fraction` of the same shuffle. A random
    start has no first stage, and both are 0.
    """

    fraction: float = assumed(0.0, 0, 1)
    steps: int = assumed(0, 0, 10_000_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.fraction) != bool(self.steps):
            raise UserError("give both the first stage's fraction and its steps, each above 0")


_DEFAULTS: dict[str, Section] = {
    "data": DataSettings(),
    "model": ModelSettings(),
    "training": TrainingSettings(),
    "observables": ObservableSettings(),
    "start": StartSettings(),
}
SECTIONS = tuple(_DEFAULTS)
NUMERIC_SETTINGS = [
    f"{section}.{name}"
    for section, defaults in _DEFAULTS.items()
    for name, default in dataclasses.asdict(defaults).items()
    if type(default) in (int, float) and section != "start"
]
"""The built-in settings that a sweep can scan. A random start has none of those under [start]."""


def default_of(path: str) -> Any:
    """Return the paper's value of a setting. An option of a user's code has None."""
    section, name = path.split(".", 1)
    return getattr(_DEFAULTS[section], name, None)


def can_be_scanned(path: object) -> bool:
    """Tell whether this names a numeric setting, or an option of a user's code."""
    return path in NUMERIC_SETTINGS or str(path).startswith(OPTIONS)

"""The settings that affect a condition's numbers, in the five sections of a sweep file.

Each setting declares its default, its limits, whether the paper states it, and whether it shapes
the trajectory. The defaults are the protocol's. A condition's key hashes only the values that
differ from them, so a release may add a setting without orphaning stored work, but may never change
a default. docs/protocol.md says what each setting means.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, get_args, get_origin

from observables import architectures
from observables.support.errors import UserError
from observables.user_code import Pointer, is_pointer

OPERATIONS = ("add", "sub", "mul", "div")
KINDS = tuple(architectures.BUILT_IN)
Precision = Literal["fp32", "tf32", "bf16"]

MAX_PRIME = 2_500
SECTIONS = ("data", "model", "training", "observables", "start")
Start = Literal["random", "generalised"]
RANDOM, GENERALISED = get_args(Start)
MAX_STEPS = "training.max_steps"
BY_SIZE = (MAX_STEPS, "model.width", "start.fraction", "start.steps")
"""The settings that may differ between the sizes of one grid."""
_MOMENTS = ("first_moment", "second_moment")
# SGD's momentum is its first moment. It never uses the second, which the stored format includes.
_OPTIMISER_SLOTS = {"adamw": _MOMENTS, "adam": _MOMENTS, "sgd": _MOMENTS}


def is_prime(n: int) -> bool:
    return n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1))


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
            numbers = value if isinstance(value, tuple) else (value,)
            if not all(isinstance(x, str) or low <= x <= high for x in numbers):
                raise UserError(f"{field.name} = {value} is outside its limits, {low} to {high}")

    @cached_property
    def changed(self) -> dict[str, Any]:
        """The values that differ from the defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        return {k: value for k in defaults if (value := getattr(self, k)) != defaults[k]}

    def shapes_trajectory(self, name: str) -> bool:
        """Tell whether this setting changes a seed's steps or what is logged of them."""
        declared = self.__dataclass_fields__[name].metadata["shapes_trajectory"]
        return declared(self) if callable(declared) else declared


@dataclass(frozen=True)
class DataSettings(Section):
    """The section [data], which says how the examples are split."""

    seed: int = assumed(0, 0, 2**32)
    probe_max: int = stated(7_600, 2, 100_000)
    probe_share: float = assumed(0.75, 0, 1)
    split: Literal["shared", "per-seed"] = stated("shared")


@dataclass(frozen=True)
class ModelSettings(Section):
    """The section [model], which says what network is trained and how its weights start."""

    width: int = stated(128, 2, 1_024)
    layers: int = stated(2, 1, 8)
    heads: int = stated(4, 1, 64)
    feedforward: int = stated(512, 1, 8_192)
    activation: Literal["gelu", "relu"] = assumed("gelu")
    final_norm: bool = assumed(True)
    position_std: float = assumed(0.02, 0, 100)
    init_scale: float = assumed(1.0, 1e-6, 1e6)
    identical_layers: bool = assumed(False)
    kind: str = stated("transformer")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in KINDS and not is_pointer(self.kind):
            raise UserError(f"kind = {self.kind!r} is not {', '.join(KINDS)} or FILE.py:CLASS")
        if "heads" in self.architecture.settings and self.width % self.heads:
            raise UserError(f"width = {self.width} must be a multiple of heads = {self.heads}")

    @property
    def architecture(self) -> architectures.Architecture:
        return architectures.of_kind(self.kind)

    @property
    def own_class(self) -> Pointer | None:
        """The user's class that `kind` names, or None for a built-in architecture."""
        return Pointer.parse(self.kind) if is_pointer(self.kind) else None


@dataclass(frozen=True)
class TrainingSettings(Section):
    """The section [training]: the optimiser, the loss, the batches and the length of training."""

    learning_rate: float = stated(5e-4, 1e-12, 1e30)
    batch_size: int = stated(512, 2, 65_536)
    max_steps: int = stated(40_000, 1, 10_000_000, shapes_trajectory=False)
    log_every: int = stated(25, 1, 10_000_000)
    early_stop: bool = stated(True, shapes_trajectory=False)
    loss: Literal["cross_entropy", "mse", "mean_mse"] = assumed("cross_entropy")
    betas: tuple[float, float] = assumed((0.9, 0.999), 0, 0.999999)
    eps: float = assumed(1e-8, 1e-30, 1)
    decay: Literal["all", "matrices"] = assumed("all")
    warmup_steps: int = assumed(0, 0, 10_000_000)
    clip_norm: float = assumed(0.0, 0, 1e12)
    sampling: Literal["replacement", "epochs", "full"] = assumed("replacement")
    precision: Precision = assumed("tf32")
    optimiser: Literal["adamw", "adam", "sgd"] = stated("adamw")
    momentum: float = assumed(0.0, 0, 0.999999)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.momentum and self.optimiser != "sgd":
            raise UserError('momentum is for optimiser = "sgd"; Adam has betas')

    @property
    def optimiser_slots(self) -> tuple[str, ...]:
        """The names of the optimiser's state. Each slot has a tensor for each trained weight."""
        return _OPTIMISER_SLOTS[self.optimiser]

    @property
    def logs(self) -> int:
        """The number of logs in a full run: one each `log_every` steps, and one at the last."""
        return -(-self.max_steps // self.log_every)

    def learning_rate_at(self, step: int) -> float:
        """Return the learning rate of step number `step`, counted from 1.

        The reference and every backend take their rate from here, so a schedule belongs here. If
        one reads `max_steps`, that setting's `shapes_trajectory` must become a function that is
        true under the schedule, or a longer run would go on from a shorter one.
        """
        return self.learning_rate * min(1, step / max(1, self.warmup_steps))

    def step_of(self, logs: int) -> int:
        """Return the step at which a trajectory has this many logs."""
        return min(logs * self.log_every, self.max_steps)


@dataclass(frozen=True)
class ObservableSettings(Section):
    """The section [observables], which says what is logged and how the logs are read."""

    head: int = stated(5, 1, 1_023, shapes_trajectory=False)
    htc_eps: float = stated(1e-10, 1e-300, 1, shapes_trajectory=False)
    ridge: float = assumed(1e-10, 1e-300, 1)
    tail_logs: int = stated(40, 1, 1_000_000, shapes_trajectory=False)
    grok_logs: int = stated(40, 1, 1_000_000, shapes_trajectory=False)
    grok_accuracy: float = stated(0.98, 0, 1, shapes_trajectory=False)
    grok_std: float = stated(0.02, 0, 1, shapes_trajectory=False)
    train_accuracy: float = stated(0.995, 0, 1, shapes_trajectory=False)
    stop_steps: int = stated(5_000, 0, 10_000_000, shapes_trajectory=False)
    stop_logs: int = stated(20, 1, 1_000_000, shapes_trajectory=False)
    stop_std: float = stated(0.02, 0, 1e6, shapes_trajectory=False)
    instant_steps: int = assumed(1_000, 0, 10_000_000, shapes_trajectory=False)
    fourier_modes: int = assumed(5, 1, MAX_PRIME)
    custom: tuple[str, ...] = assumed(())

    @cached_property
    def own_functions(self) -> dict[str, Pointer]:
        """The user's own observables, by the name that each is logged under."""
        return {pointer.name: pointer for pointer in map(Pointer.parse, self.custom)}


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

"""Everything that affects a condition's numbers, and the identity derived from it.

Defaults are the protocol's. A condition's key hashes only the values that differ from them, so a
release may add a setting without orphaning stored work, but may never change a default.
"""

import dataclasses
import hashlib
import json
import math
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal, get_args, get_origin

from observables.support.errors import UserError

Operation = Literal["add", "sub", "mul"]
Precision = Literal["fp32", "tf32", "bf16"]

MAX_PRIME = 2_500
SECTIONS = ("data", "model", "training", "observables")
_LEAST_WORK_PER_CORE = 1_000_000  # Weights × pairs in a step. Less is all overhead.
_EXACT = Context(prec=40)  # Whatever precision a notebook has set.
# These shape a log. The other settings of [observables] only read the logs.
_LOGGED = ("observables.ridge", "observables.fourier_modes")
_ENDING = ("training.max_steps", "training.early_stop")


def is_prime(n: int) -> bool:
    return n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1))


def stated(default: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """A setting whose default the paper gives, with its inclusive limits."""
    return dataclasses.field(default=default, metadata={"assumed": False, "limits": (low, high)})


def assumed(default: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """A setting on which the paper is silent, with its inclusive limits."""
    return dataclasses.field(default=default, metadata={"assumed": True, "limits": (low, high)})


@dataclass(frozen=True)
class Section:
    """A group of settings that checks its own limits."""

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
            if not all(low <= number <= high for number in numbers):
                raise UserError(f"{field.name} = {value} is outside its limits, {low} to {high}")

    @cached_property
    def changed(self) -> dict[str, Any]:
        """The values that differ from the defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        return {k: value for k in defaults if (value := getattr(self, k)) != defaults[k]}


@dataclass(frozen=True)
class DataSettings(Section):
    seed: int = assumed(0, 0, 2**32)
    probe_max: int = stated(7_600, 2, 100_000)
    probe_share: float = assumed(0.75, 0, 1)
    split: Literal["shared", "per-seed"] = stated("shared")


@dataclass(frozen=True)
class ModelSettings(Section):
    width: int = stated(128, 2, 1_024)
    layers: int = stated(2, 1, 8)
    heads: int = stated(4, 1, 64)
    feedforward: int = stated(512, 1, 8_192)
    activation: Literal["gelu", "relu"] = assumed("gelu")
    final_norm: bool = assumed(True)
    position_std: float = assumed(0.02, 0, 100)
    init_scale: float = assumed(1.0, 1e-6, 1e6)
    identical_layers: bool = assumed(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise UserError(f"width = {self.width} must be a multiple of heads = {self.heads}")


@dataclass(frozen=True)
class TrainingSettings(Section):
    learning_rate: float = stated(5e-4, 1e-12, 1e30)
    batch_size: int = stated(512, 2, 65_536)
    max_steps: int = stated(40_000, 1, 10_000_000)
    log_every: int = stated(25, 1, 10_000_000)
    early_stop: bool = stated(True)
    loss: Literal["cross_entropy", "mse"] = assumed("cross_entropy")
    betas: tuple[float, float] = assumed((0.9, 0.999), 0, 0.999999)
    eps: float = assumed(1e-8, 1e-30, 1)
    decay: Literal["all", "matrices"] = assumed("all")
    warmup_steps: int = assumed(0, 0, 10_000_000)
    clip_norm: float = assumed(0.0, 0, 1e12)
    sampling: Literal["replacement", "epochs"] = assumed("replacement")
    precision: Precision = assumed("tf32")

    @property
    def logs(self) -> int:
        """Logs in a full trajectory: one every `log_every` steps, and one at the last step."""
        return -(-self.max_steps // self.log_every)

    def step_of(self, logs: int) -> int:
        """The step at which a trajectory has this many logs."""
        return min(logs * self.log_every, self.max_steps)


@dataclass(frozen=True)
class ObservableSettings(Section):
    head: int = stated(5, 1, 1_023)
    htc_eps: float = stated(1e-10, 1e-300, 1)
    ridge: float = assumed(1e-10, 1e-300, 1)
    tail_logs: int = stated(40, 1, 1_000_000)
    grok_logs: int = stated(40, 1, 1_000_000)
    grok_accuracy: float = stated(0.98, 0, 1)
    grok_std: float = stated(0.02, 0, 1)
    train_accuracy: float = stated(0.995, 0, 1)
    stop_steps: int = stated(5_000, 0, 10_000_000)
    stop_logs: int = stated(20, 1, 1_000_000)
    stop_std: float = stated(0.02, 0, 1e6)
    instant_steps: int = assumed(1_000, 0, 10_000_000)
    fourier_modes: int = assumed(5, 1, MAX_PRIME)


@dataclass(frozen=True)
class Condition:
    """One task at one set of settings. Seeds are not part of it: they can be added later."""

    operation: Operation
    p: int
    fraction: float
    weight_decay: float = 1.0
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    observables: ObservableSettings = ObservableSettings()

    def __post_init__(self) -> None:
        p = self.p
        if not 3 <= p <= MAX_PRIME:
            raise UserError(f"primes: {p} is outside the limits, 3 to {MAX_PRIME}")
        if not is_prime(p):
            raise UserError(f"primes: {p} is composite, not prime")
        if not 0 < self.fraction < 1:
            raise UserError(f"fractions: {self.fraction} must lie between 0 and 1, exclusive")
        if not 0 <= self.weight_decay < math.inf:
            raise UserError(f"weight_decays: {self.weight_decay} must be finite and at least 0")
        splits = zip(("training", "probe", "evaluation"), self.split_sizes, (1, 2, 1), strict=True)
        for name, size, least in splits:
            if size < least:
                raise UserError(
                    f"fractions: {self.fraction} at p = {p} leaves the {name} split empty or too "
                    f"small ({size} of {p * p} pairs); change the fraction or use a larger prime"
                )
        if self.observables.head >= self.model.width:
            raise UserError(
                f"head = {self.observables.head} leaves no tail: it must be below "
                f"width = {self.model.width}"
            )

    @cached_property
    def split_sizes(self) -> tuple[int, int, int]:
        """Pairs in the training, probe and evaluation sets."""
        train = _part(self.fraction, self.p**2)
        held_out = self.p**2 - train
        probe = min(self.data.probe_max, _part(self.data.probe_share, held_out))
        return train, probe, held_out - probe

    @property
    def parameters(self) -> int:
        """Weights in one seed's network."""
        d, hidden = self.model.width, self.model.feedforward
        layer = 4 * d * d + 2 * d * hidden + 9 * d + hidden
        return (
            self.p * (2 * d + 1) + 2 * d * (1 + self.model.final_norm) + self.model.layers * layer
        )

    def useful_cores(self, seeds: int) -> int:
        """How many cores these seeds keep busy. Each needs two, and a step worth sharing out."""
        work = seeds * self.parameters * self.training.batch_size
        return max(1, min(math.ceil(seeds / 2), work // _LEAST_WORK_PER_CORE))

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings that differ from the protocol's, as `{"section.name": value}`."""
        return {
            f"{section}.{name}": value
            for section in SECTIONS
            for name, value in getattr(self, section).changed.items()
        }

    @cached_property
    def key(self) -> str:
        """A readable name that is equal exactly for equal conditions."""
        identity = [self.operation, self.p, self.fraction, self.weight_decay, self.changed_settings]
        # Read back with every number as a float, so that 1 and 1.0 are one setting.
        canonical = json.dumps(json.loads(json.dumps(identity), parse_int=float), sort_keys=True)
        digest = hashlib.sha256(canonical.encode()).hexdigest()[:16]
        return f"{self.operation}-p{self.p}-f{self.fraction:g}-{digest}"

    @cached_property
    def family(self) -> tuple[Any, ...]:
        """Equal for conditions whose seeds take the same steps and logs, as long as they last."""
        shaping = {
            name: value
            for name, value in self.changed_settings.items()
            if name in _LOGGED or not (name in _ENDING or name.startswith("observables."))
        }
        return self.operation, self.p, self.fraction, self.weight_decay, shaping

    @property
    def label(self) -> str:
        decay = "" if self.weight_decay == 1 else f" wd={self.weight_decay:g}"
        return f"{self.operation} p={self.p} f={self.fraction:g}{decay}"

    def with_settings(self, changed: dict[str, Any]) -> "Condition":
        """This condition with the values of `{"section.name": value}` put in."""
        values = dataclasses.asdict(self)
        for path, value in changed.items():
            section, name = path.split(".")
            values[section][name] = value
        return Condition.from_dict(values)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Condition":
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        training = {**values["training"], "betas": tuple(values["training"]["betas"])}
        return cls(
            values["operation"],
            values["p"],
            values["fraction"],
            values["weight_decay"],
            _section(DataSettings, **values["data"]),
            _section(ModelSettings, **values["model"]),
            _section(TrainingSettings, **training),
            _section(ObservableSettings, **values["observables"]),
        )


@lru_cache(typed=True)
def _section(kind: type, **values: Any) -> Any:
    """Checked once, for the thousands of conditions that may share it."""
    return kind(**values)


def _part(share: float, whole: int) -> int:
    """Rounded down in decimal arithmetic: in binary, 0.6 * 25 could fall just short of 15."""
    return int(_EXACT.multiply(Decimal(str(share)), whole))

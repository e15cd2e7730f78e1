"""A Slurm cluster, as a site profile describes it and as a launch records it."""

import re
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from observables.support.errors import UserError

# sbatch options that the product must control, with the profile key to use instead, if any.
_RESERVED = {
    "array": "max_running",
    "time": "time_minutes",
    "signal": "warning_seconds",
    "no-requeue": "requeue",
    "requeue": "requeue",
    "clusters": "cluster",
    **dict.fromkeys(("job-name", "output", "error", "open-mode", "chdir", "dependency"), ""),
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node", "wrap", "wait"), ""),
}

_LEAST = {
    "time_minutes": 1,
    "warning_seconds": 2,
    "max_running": 1,
    "max_array_size": 0,
    "checkpoint_seconds": 0,
    "devices_per_node": 0,
}

Directives = dict[str, str | int | bool]


@dataclass(frozen=True)
class Site:
    """One site profile. `slurm_templates/a100.toml` explains every key."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    cluster: str = ""
    partition: str = ""
    account: str = ""
    qos: str = ""
    constraint: str = ""
    exclude: str = ""
    time_minutes: int = 120
    warning_seconds: int = 120
    checkpoint_seconds: float = 300
    requeue: bool = True
    max_running: int = 32
    max_array_size: int = 0
    pack: bool = False
    devices_per_node: int = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    python: str = ""
    slurm_bin: str = ""
    compile_cache: str = "/tmp"
    setup: tuple[str, ...] = ()
    srun_args: tuple[str, ...] = ()
    sbatch: Directives = field(
        default_factory=lambda: {"gres": "gpu:1", "cpus-per-task": 2, "mem": "16G"}
    )
    report: Directives = field(default_factory=lambda: {"cpus-per-task": 1, "mem": "4G"})
    """The sbatch options of the closing job."""

    def __post_init__(self) -> None:
        for key, limit in _LEAST.items():
            if not getattr(self, key) >= limit:
                raise UserError(f"{key} = {getattr(self, key)} must be at least {limit}")
        for table in ("sbatch", "report"):
            for option, value in getattr(self, table).items():
                if not re.fullmatch(r"[a-z][a-z-]+", option):
                    raise UserError(f"[{table}] {option!r} is not a long sbatch option, as in mem")
                if option in _RESERVED and (table, option) != ("report", "time"):
                    cure = f"; set {_RESERVED[option]} instead" if _RESERVED[option] else ""
                    raise UserError(f"[{table}] {option} is set by grokfss{cure}")
                check_text(f"[{table}] {option}", str(value))
        for key in ("partition", "account", "qos", "constraint", "exclude", "python"):
            check_text(key, getattr(self, key))
        # From a container, Slurm's commands run through env, which takes a=b for a variable.
        check_text("slurm_bin", self.slurm_bin, also_forbidden="=")
        if self.slurm_bin and not self.slurm_bin.startswith("/"):
            raise UserError(f"slurm_bin = {self.slurm_bin!r} must be a full path, as in /usr/bin")
        if not re.fullmatch(r"[\w.-]*", self.cluster) or self.cluster == "all":
            raise UserError(
                f"the cluster {self.cluster!r} is not one cluster's name; set cluster in the site "
                "profile, which overrides SLURM_CLUSTERS"
            )
        for text in (self.compile_cache, *self.srun_args):
            check_text("compile_cache or srun_args", text)

    @property
    def hardware(self) -> list[str]:
        """Return the values that may name a kind of card, the most telling first."""
        wanted = [
            str(value)
            for option, value in self.sbatch.items()
            if option.startswith(("gres", "gpu", "constraint"))
        ]
        return [*wanted, self.constraint, self.partition]

    @property
    def reserves_gpus(self) -> bool:
        return any(key.startswith(("gres", "gpu")) for key in self.sbatch)

    @property
    def takes_whole_nodes(self) -> bool:
        return self.sbatch.get("exclusive") is True or self.devices_per_node > 0

    def devices_reserved(self, device: str) -> int:
        """Return how many GPUs or cores a job is billed for, or 0 for a node of unknown size."""
        if self.devices_per_node:
            return self.devices_per_node
        if device == "cpu":
            asked = [str(self.sbatch.get("cpus-per-task", ""))]
        else:
            generic_resources = str(self.sbatch.get("gres", "")).split(",")
            values = [value for value in generic_resources if value.startswith("gpu")]
            values += [
                str(value) for option, value in self.sbatch.items() if option.startswith("gpus")
            ]
            asked = [value.rpartition(":")[2] for value in values]
        count = max((int(text) for text in asked if text.isdigit()), default=1)
        is_unknown = self.takes_whole_nodes and count == 1  # It asks for one, but gets all.
        return 0 if is_unknown else count

    @property
    def lead_seconds(self) -> int:
        """Return how long before the limit a task is warned, which is at most half of its time."""
        return min(self.warning_seconds, self.time_minutes * 60 // 2)


def check_text(what: str, text: str, also_forbidden: str = "") -> None:
    """Raise `UserError` if the text has a character that cannot go into a batch script.

    Quoting keeps every other character in its place, both for bash and for sbatch's own parser.
    """
    for character in text:
        if character in "\\" + also_forbidden or not character.isprintable():
            raise UserError(f"{what} {text!r} holds {character!r}, which Slurm would misread")

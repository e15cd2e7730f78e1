"""Every path in a root. docs/formats.md says what each one holds."""

import re
from pathlib import Path

from observables.condition import Condition

DEFAULT_ROOT = "runs"
_CONDITIONS, _REPORT, _LAUNCHES, _CLAIMS, _CODE = (
    "conditions",
    "report",
    "launches",
    "claims",
    "code",
)
RESERVED_NAMES = (_CONDITIONS, _REPORT, _LAUNCHES, _CLAIMS, _CODE)
"""A sweep's folder stands beside these. Any other folder starts with `_`, as no sweep may."""


def conditions(root: Path) -> Path:
    return root / _CONDITIONS


def condition(root: Path, which: Condition) -> Path:
    return conditions(root) / f"{which.key}.h5"


def sweep(root: Path, name: str) -> Path:
    return root / name


def sweep_names(root: Path) -> list[str]:
    return sorted(path.parent.name for path in root.glob(str(manifest(Path(), "*"))))


def manifest(root: Path, name: str) -> Path:
    return sweep(root, name) / "manifest.json"


def plan(root: Path, name: str) -> Path:
    return sweep(root, name) / "plan.json"


def overrides(root: Path, name: str) -> Path:
    return sweep(root, name) / "amendments.json"


def campaign(root: Path, name: str) -> Path:
    return sweep(root, name) / "campaign.json"


def rounds(root: Path, name: str) -> Path:
    return sweep(root, name) / "rounds"


def ending(root: Path, name: str) -> Path:
    return sweep(root, name) / "ending.json"


def spent(root: Path, name: str) -> Path:
    return sweep(root, name) / "spent"


def table(root: Path, name: str, which: str) -> Path:
    return sweep(root, name) / f"{which}.csv"


def summaries(root: Path, name: str) -> Path:
    return sweep(root, name) / "summaries.json"


def report(root: Path) -> Path:
    return root / _REPORT


def launches(root: Path) -> Path:
    return root / _LAUNCHES


def root_of_launch(folder: Path) -> Path:
    return folder.parent.parent


def claims(root: Path) -> Path:
    return root / _CLAIMS


def code(root: Path, version: str) -> Path:
    return root / _CODE / version


def kernels(root: Path) -> Path:
    return root / "_kernels"


def user_file(root: Path, digest: str) -> Path:
    return root / "_user" / digest


def measured(root: Path, name: str) -> Path:
    return sweep(root, name) / "measured.json"


def benchmark(root: Path, device: str) -> Path:
    return root / f"bench-{device}.json"


def node_check(root: Path, device: str, device_name: str) -> Path:
    slug = "-".join(re.findall(r"[a-z0-9]+", device_name.lower()))
    return benchmark(root, f"{device}-{slug}")


def speed_measurements(root: Path, device: str) -> list[Path]:
    """The benchmark's file and those of the node checks."""
    return list(root.glob(benchmark(root, f"{device}*").name))

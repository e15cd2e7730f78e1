"""Every path in a root. docs/formats.md says what each one holds."""

import posixpath
import re
from pathlib import Path

from observables.experiment import held_files
from observables.experiment.condition import Condition
from observables.store import fresh
from observables.support.command import DEFAULT_ROOT as DEFAULT_ROOT

_CONDITIONS = "conditions"
_REPORT = "report"
_LAUNCHES = "launches"
_CLAIMS = "claims"
_CODE = "code"
RESERVED_NAMES = (_CONDITIONS, _REPORT, _LAUNCHES, _CLAIMS, _CODE)
"""A sweep's folder stands beside these. Any other folder starts with `_`, as no sweep may."""

SWEEP_FILE = "sweep.toml"
_OURS_IN_A_SWEEP = re.compile(
    r"(manifest|plan|amendments|campaign|ending|summaries|measured)\.json|(seeds|conditions)\.csv"
    r"|sweep\.toml|rounds|spent(\.jsonl)?|_user|_moved|_measured|submitted(-\d+)?",
    re.IGNORECASE,
)


def _is_ours(name: str) -> bool:
    """Tell whether a name in a sweep's folder is one that a user's file cannot have there."""
    return bool(_OURS_IN_A_SWEEP.fullmatch(name))


def conditions(root: Path) -> Path:
    return root / _CONDITIONS


def condition(root: Path, which: Condition) -> Path:
    return conditions(root) / f"{which.key}.h5"


def sweep(root: Path, name: str) -> Path:
    return root / name


def sweep_names(root: Path) -> list[str]:
    names = (path.name for path in fresh.find(root, "[!_.]*") if path.name not in RESERVED_NAMES)
    return [name for name in names if fresh.exists(manifest(root, name))]


def manifest(root: Path, name: str) -> Path:
    return sweep(root, name) / "manifest.json"


def plan(root: Path, name: str) -> Path:
    """The sweep's resources. They name hosts and paths, so they lie outside its folder."""
    return root / "_private" / name / "plan.json"


def private_provenance(root: Path, name: str) -> Path:
    """The attempts in the sweep's summaries, with the hosts and paths that those leave out."""
    return root / "_private" / name / "provenance.json"


def damaged_summaries(root: Path, name: str, content: bytes) -> Path:
    """The place for a copy of summaries that could not be read, before they are written again."""
    return root / "_private" / name / f"damaged-summaries-{held_files.digest_of(content)}.json"


def former_plan(root: Path, name: str) -> Path:
    """The place of the plan in a folder that has not been upgraded."""
    return sweep(root, name) / "plan.json"


def sweep_file_folder(root: Path, name: str, number: int) -> Path:
    """The folder for the generated sweep file, if `number` earlier choices hold a user's edits."""
    if number == 0:
        return sweep(root, name)
    return sweep(root, name) / ("submitted" if number == 1 else f"submitted-{number}")


def sweep_file_folders(root: Path, name: str) -> list[Path]:
    """Every folder in which a generated sweep file may lie."""
    others = fresh.find(sweep(root, name), "submitted*")
    ours = [path for path in others if _is_ours(path.name) and not path.is_symlink()]
    return [sweep(root, name), *ours]


def places_of_named_files(folder: Path) -> list[Path]:
    """The files and folders beside a generated sweep file at which `named_file` puts copies."""
    paths = fresh.find(folder, "[!.]*")
    return [path for path in paths if path.name == "_moved" or not _is_ours(path.name)]


def named_file(folder: Path, name: str) -> Path:
    """The place beside a generated sweep file for the user's file that it calls `name`.

    A name is part of a condition's key, so it cannot change. The file is moved instead, if its
    name leads out of the folder, is hidden, or is one of ours.
    """
    parts = name.split("/")
    if _is_ours(parts[0]) or any(not part or part.startswith(".") for part in parts):
        digest = held_files.digest_of(name.encode())
        return folder / "_moved" / f"{digest}-{posixpath.basename(name)}"
    return folder / name


def source_file(sweep_file: Path, name: str) -> Path:
    """The file that a sweep file means by `name`. For a generated one, it may be a moved copy."""
    moved = named_file(sweep_file.parent, name)
    return moved if sweep_file.name == SWEEP_FILE and moved.is_file() else sweep_file.parent / name


def overrides(root: Path, name: str) -> Path:
    """The numbers of seeds that the sweep now wants, where running tasks were given others."""
    return sweep(root, name) / "amendments.json"


def campaign(root: Path, name: str) -> Path:
    return sweep(root, name) / "campaign.json"


def rounds(root: Path, name: str) -> Path:
    return sweep(root, name) / "rounds"


def ending(root: Path, name: str) -> Path:
    """The record of why a campaign ended."""
    return sweep(root, name) / "ending.json"


def spent(root: Path, name: str) -> Path:
    """The folder with the hours that each job of a campaign has used."""
    return sweep(root, name) / "spent"


def ledger(root: Path, name: str) -> Path:
    """A copy of the records in `spent`, which outlives a purge of old files."""
    return sweep(root, name) / "spent.jsonl"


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
    """The copy of grokfss that jobs run."""
    return root / _CODE / version


def kernels(root: Path) -> Path:
    """The folder for compiled code, and for which backend is faster on each kind of card."""
    return root / "_kernels"


def user_file(root: Path, digest: str) -> Path:
    return root / "_user" / digest


def archived_user_files(root: Path, name: str) -> Path:
    """The folder for the sweep's own copies of the users' files that it needs."""
    return sweep(root, name) / "_user"


def archived_user_file(root: Path, name: str, digest: str) -> Path:
    return archived_user_files(root, name) / digest


def measured(root: Path, name: str) -> Path:
    return sweep(root, name) / "measured.json"


def measured_observables(root: Path, name: str) -> Path:
    """The folder that has a subfolder for each function that `hpc.measure` has run."""
    return sweep(root, name) / "_measured"


def measurements(root: Path, name: str, observable: str, key: str) -> Path:
    return measured_observables(root, name) / observable / f"{key}.h5"


def benchmark(root: Path, device: str) -> Path:
    return root / f"bench-{device}.json"


def node_check(root: Path, device: str, device_name: str) -> Path:
    slug = "-".join(re.findall(r"[a-z0-9]+", device_name.lower()))
    return benchmark(root, f"{device}-{slug}")


def speed_measurements(root: Path, device: str) -> list[Path]:
    """The benchmark's file and those of the node checks."""
    return list(root.glob(benchmark(root, f"{device}*").name))

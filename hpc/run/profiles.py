"""Site profiles: loading one, and what it may make this user run.

A profile may name the folder of Slurm's own programs, on a site whose PATH leads to others of the
same names. That folder comes only from a profile that the user has named with `--site`. It is then
remembered for that root among the user's own state, outside every root. So no record in a root,
which may be a stranger's, can make a command run a program. Jobs get the folder from their script.
"""

import dataclasses
import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpc.jobs import scheduler
from hpc.jobs.site import Site
from hpc.sweeps import letter_case, toml_file
from observables.experiment import held_files
from observables.store import atomic, trust
from observables.support.errors import UserError

TEMPLATES = "slurm_templates"
DEFAULT = "a100"

# Both lists name what is harmless, so that a new key or an unknown option needs trust.
_HARMLESS_TEXTS = ("cluster", "partition", "account", "qos", "constraint", "exclude", "device")
_HARMLESS_OPTIONS = re.compile(
    r"(gpus|cpus|mem)(-per-(node|task|cpu|gpu))?|gres|exclusive|time|hint"
    r"|partition|account|qos|constraint|exclude|reservation|nodelist|wckey"
)


def load(name_or_path: str) -> Site:
    """Read a packaged profile by its name, or a user's by its path."""
    document = toml_file.read(name_or_path, TEMPLATES, "site")
    document = letter_case.fold(document, name_or_path, is_word=lambda key, _: key == ("device",))
    return toml_file.validate(Site, document, f"{name_or_path}: ")


def commands_of(site: Site) -> dict[str, Any]:
    """Return, by key, the values that do more than ask for resources.

    They are shell lines, programs, folders of compiled code, and options such as srun's --prolog.
    """
    defaults = dataclasses.asdict(Site())
    commands: dict[str, Any] = {}
    for key, value in dataclasses.asdict(site).items():
        if key in _HARMLESS_TEXTS or isinstance(value, int | float) or value == defaults[key]:
            continue
        if not isinstance(value, dict):
            commands[key] = value
            continue
        for option, argument in value.items():
            if not _HARMLESS_OPTIONS.fullmatch(option):
                commands[f"{key}.{option}"] = argument
    return commands


def digest_of(site: Site, root: Path) -> str:
    """Return the digest by which a profile is trusted in a root. Resources do not change it.

    A job starts inside its root, so in another root the same line may run another file.
    """
    return held_files.digest_of(json.dumps([str(root), commands_of(site)], sort_keys=True).encode())


def is_trusted(site: Site, root: Path) -> bool:
    return not commands_of(site) or trust.is_granted(digest_of(site, root))


def choose_slurm_bin(root: Path, profile: str | None = None, is_dry_run: bool = False) -> None:
    """Use the folder that the user's `profile` names, or else the one last named for this root.

    Raises `UserError` if the profile's folder does not hold Slurm.
    """
    folder = load(profile).slurm_bin if profile else ""
    if not folder:
        _recall_slurm_bin(root)
        return
    if not is_dry_run:
        if not scheduler.holds_programs(folder):
            raise UserError(
                f"{profile}: slurm_bin = {folder!r} has no sbatch; name the folder that holds "
                "Slurm's own sbatch, squeue, scancel, scontrol and srun"
            )
        atomic.replace(_slurm_bin_record(root), folder)
    os.environ[scheduler.BIN_VARIABLE] = folder


def _recall_slurm_bin(root: Path) -> None:
    with suppress(OSError):
        folder = _slurm_bin_record(root).read_text()
        # The user's state may be shared with a machine that has no such folder.
        if scheduler.holds_programs(folder):
            os.environ[scheduler.BIN_VARIABLE] = folder


def _slurm_bin_record(root: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()
    return trust.users_own_folder() / "slurm_bin" / digest

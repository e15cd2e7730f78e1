"""The parts of a site profile that can run commands, and whether this user has trusted them."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from hpc.config.site import Site
from observables.experiment import held_files
from observables.store import trust

# Both lists name what is harmless, so that a new key or an unknown option needs trust.
_HARMLESS_TEXTS = ("cluster", "partition", "account", "qos", "constraint", "exclude", "device")
_HARMLESS_OPTIONS = re.compile(
    r"(gpus|cpus|mem)(-per-(node|task|cpu|gpu))?|gres|exclusive|time|hint"
    r"|partition|account|qos|constraint|exclude|reservation|nodelist|wckey"
)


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

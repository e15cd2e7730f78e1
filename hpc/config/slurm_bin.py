"""Where Slurm's own programs are, on a site whose PATH leads to others of the same names.

The folder comes only from a profile that the user has named with `--site`. It is then remembered
for that root among the user's own state, outside every root. So no record in a root, which may be
a stranger's, can make a command run a program. Jobs get the folder from their script.
"""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from hpc.config import site as sites
from observables.store import atomic, trust
from observables.support.errors import UserError

VARIABLE = "GROKFSS_SLURM_BIN"
"""The environment variable that holds the folder for this process and for all that it starts."""


def program(name: str) -> str:
    """Return what to run for one of Slurm's programs."""
    return str(Path(os.environ.get(VARIABLE, ""), name))


def has_slurm() -> bool:
    return _holds_slurm(os.environ.get(VARIABLE, ""))


def choose(root: Path, profile: str | None = None, is_dry_run: bool = False) -> None:
    """Take the folder that the user's `profile` names, or else the one last named for this root.

    Raises `UserError` if the profile's folder does not hold Slurm.
    """
    if not (folder := sites.load(profile).slurm_bin if profile else ""):
        with suppress(OSError):
            # The user's state may be shared with a machine that has no such folder.
            if _holds_slurm(folder := _memory(root).read_text()):
                os.environ[VARIABLE] = folder
        return
    if not is_dry_run:
        if not _holds_slurm(folder):
            raise UserError(
                f"{profile}: slurm_bin = {folder!r} has no sbatch; name the folder that holds "
                "Slurm's own sbatch, squeue, scancel, scontrol and srun"
            )
        atomic.replace(_memory(root), folder)
    os.environ[VARIABLE] = folder


def _holds_slurm(folder: str) -> bool:
    return shutil.which(Path(folder, "sbatch")) is not None


def _memory(root: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()
    return trust.users_own_folder() / "slurm_bin" / digest

"""The root, or the sweep's folder, from which a merge takes. It is only ever read."""

import re
from dataclasses import dataclass
from pathlib import Path

from observables.experiment import held_files
from observables.store import layout, manifest
from observables.store.manifest import Manifest
from observables.support.errors import UserError


@dataclass(frozen=True)
class Source:
    """The sweeps and the condition files that are on offer."""

    root: Path
    sweeps: dict[str, Manifest]
    """Its sweeps, by the names that they are to have here."""
    files: list[Path]

    def user_file(self, sweep: str, digest: str) -> bytes:
        """Return a stored file of a user's. Raises `UserError` if no copy has this digest."""
        if re.fullmatch("[0-9a-f]{16}", digest):
            for folder in (self.root, layout.sweep(self.root, sweep)):
                path = layout.user_file(folder, digest)
                if path.is_file() and held_files.hold(content := path.read_bytes()) == digest:
                    return content
        raise UserError(f"it is gone from {self.root}, or was changed")


def find_source(path: Path, into: Path, name: str | None) -> Source:
    """Find what lies at `path`, to be merged into the root `into`, perhaps under a new `name`.

    A sweep's folder that still lies in its root brings its conditions' files along. Raises
    `UserError` if there is nothing to merge, or a manifest cannot be read.
    """
    path = path.expanduser().resolve()
    is_one_sweep = layout.manifest(path.parent, path.name).is_file()
    root = path.parent if is_one_sweep else path
    if root == into.resolve():
        raise UserError(f"{path} is already in this root; name the other root with --root")
    names = [path.name] if is_one_sweep else layout.sweep_names(root)
    sweeps = [manifest.read(root, manifest.check_name(stored)) for stored in names]
    files = sorted(layout.conditions(root).glob("*.h5"))
    if is_one_sweep:
        keys = {entry.condition.key for entry in (*sweeps[0].entries, *sweeps[0].in_training)}
        files = [file for file in files if file.stem in keys]
    if not (sweeps or files):
        raise UserError(
            f"{path} is neither a root nor a sweep's folder: it holds no manifest.json and no "
            "conditions"
        )
    if name is not None and len(sweeps) != 1:
        raise UserError("--name is for one sweep; give that sweep's folder in place of the root")
    by_new_name = {manifest.check_name(name or sweep.name): sweep for sweep in sweeps}
    return Source(root, by_new_name, files)

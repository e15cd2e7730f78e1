"""The private folder in which a user's code runs, wherever the process itself was started.

It holds copies of the files that travel with the code. So relative paths, `__file__` and imports
mean the same in the trial at submit, in a worker and in a notebook.
"""

import importlib
import os
import posixpath
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import util
from pathlib import Path
from types import ModuleType

from observables.experiment import outside_data
from observables.support.errors import UserError

OUR_PACKAGES = ("fss", "hpc", "model", "observables")
OUR_LIBRARIES = ("h5py", "numpy", "scipy", "torch")
_NEEDED_MODULES = {*sys.stdlib_module_names, *OUR_LIBRARIES}

# The working folder and the table of modules belong to the whole process.
_LOCK = threading.RLock()
_ENTERED: list["Workspace"] = []


class Workspace:
    """A folder for one file of a user's code, with the modules that it has imported from there.

    Those modules are visible only inside `entered`, so two conditions in one process can each have
    their own `helper`.
    """

    def __init__(self, file: Path, folder: Path, top: Path | None = None) -> None:
        """Run `file` in `folder`. `top` holds all the copies, and is None if there are none."""
        self.file = file
        self.folder = folder
        self.top = top
        self._search_path = [str(file.parent), str(folder)]
        self._names: set[str] = set()
        """The top-level modules that travel, which go before any others of the same names."""
        self.modules: dict[str, ModuleType] = {}
        self.outside: dict[str, bytes] = {}
        """The fingerprints of the listed data that stay where they are, by absolute path."""

    @classmethod
    def unpack(cls, file: str, source: bytes, files: dict[str, bytes]) -> "Workspace":
        """Write the code `file` and the `files` that travel with it into a new temporary folder.

        Raises `UserError` if one of them would hide a module that training needs.
        """
        file = posixpath.basename(file) if posixpath.isabs(file) else posixpath.normpath(file)
        outside = {}
        contents = {}
        for name, content in files.items():
            if outside_data.is_outside(name):
                outside[name] = content
            else:
                contents[posixpath.normpath(name)] = content
        top = Path(tempfile.mkdtemp(dir=_scratch()))
        # The folder lies deep enough that a name which starts with .. stays inside.
        depth = max(name.split("/").count("..") for name in (file, *contents))
        folder = top.joinpath(*["_"] * depth)
        folder.mkdir(parents=True, exist_ok=True)
        paths = {name: Path(os.path.normpath(folder / name)) for name in (file, *contents)}
        for name, content in (contents | {file: source}).items():
            paths[name].parent.mkdir(parents=True, exist_ok=True)
            paths[name].write_bytes(content)
            paths[name].chmod(0o444)
        workspace = cls(paths[file], folder, top)
        workspace.outside = outside
        if not any(name.endswith(".py") for name in contents):
            workspace._search_path = []
        if hidden := sorted(workspace._module_names(paths.values()) & _NEEDED_MODULES):
            raise UserError(
                f"files: your module {hidden[0]} would hide the installed one of that name, which "
                "training may need; rename it"
            )
        workspace._names = workspace._module_names([paths[name] for name in contents])
        return workspace

    def add_links(self, source: Path) -> None:
        """Link to everything in the folder `source` of which this one holds no copy."""
        _link_missing(source, self.folder)
        self._search_path = [str(self.file.parent), str(self.folder)]

    def name_of(self, path: str) -> str | None:
        """Return a file's name as its user knows it, or None if it is not one of this folder's."""
        is_ours = path == str(self.file) or self._holds(path)
        return os.path.relpath(path, self.folder) if is_ours else None

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Work in this folder and import from it during the block. Blocks may be nested."""
        with _LOCK:
            outer = _ENTERED[-1] if _ENTERED else None
            if outer is self:
                yield
                return
            # A descriptor leads back even to a folder that has been moved or deleted.
            before = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
            try:
                os.chdir(self.folder)
                if outer:
                    outer._withdraw_modules()
                self._offer_modules()
                _ENTERED.append(self)
                try:
                    yield
                finally:
                    _ENTERED.pop()
                    self._withdraw_modules()
                    if outer:
                        outer._offer_modules()
            finally:
                os.fchdir(before)
                os.close(before)

    def _offer_modules(self) -> None:
        """Let imports find this folder's modules, and hide any others of the same names."""
        self._hidden = _take_modules(self._names)
        self._outer_path = sys.path[:]
        sys.path[:0] = self._search_path
        sys.modules.update(self.modules)
        self._module_count = len(sys.modules)

    def _withdraw_modules(self) -> None:
        """Undo `_offer_modules`, and keep what has been imported from here for the next time."""
        if len(sys.modules) != self._module_count:
            self.modules = {
                name: module
                for name, module in list(sys.modules.items())
                if name in self.modules or any(map(self._holds, locations(module)))
            }
        for name in self.modules:
            sys.modules.pop(name, None)
        sys.modules.update(self._hidden)
        # The code may have added folders of its own, which it will expect on its next call.
        added = [
            path for path in sys.path if path in self._search_path or path not in self._outer_path
        ]
        self._search_path = list(dict.fromkeys(added))
        sys.path[:] = self._outer_path

    def _holds(self, path: str) -> bool:
        return self.top is not None and path.startswith(f"{self.top}{os.sep}")

    def _module_names(self, paths: Collection[Path]) -> set[str]:
        """Return the top-level modules and packages that these files provide."""
        names = set()
        for path in paths:
            module = path.parent if path.name == "__init__.py" else path
            if path.suffix == ".py" and str(module.parent) in self._search_path:
                names.add(module.name.removesuffix(".py"))
        return names


@cache
def _scratch() -> Path:
    """Return the temporary folder for this process's workspaces, which is removed when it ends.

    Workers end by being killed. So a shell also waits on a pipe that closes with this process and
    its forks, and then removes the folder.
    """
    folder = Path(tempfile.mkdtemp(prefix="grokfss-files-")).resolve()
    # Unlike `atexit`, this does not run when a fork ends.
    util.Finalize(None, shutil.rmtree, (folder,), {"ignore_errors": True}, exitpriority=-1)
    waiting, _kept_open = os.pipe()
    with suppress(OSError):
        subprocess.run(
            ["/bin/sh", "-c", 'exec 3<&0; (read -r line <&3; rm -rf -- "$0") &', folder],
            stdin=waiting,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
            check=False,
        )
    os.close(waiting)
    return folder


@contextmanager
def away_from(folders: Collection[Path]) -> Iterator[None]:
    """Keep the block from importing modules of these folders, even those imported before."""
    for name in OUR_PACKAGES:  # The user's folder may be a checkout, which tasks do have.
        with suppress(ImportError):
            importlib.import_module(name)
    shunned = {folder.resolve() for folder in folders}

    def is_neighbour(name: str, module: ModuleType) -> bool:
        if "." in name or name in (*OUR_PACKAGES, "__main__", "__mp_main__"):
            return False
        return any(Path(path).parent in shunned for path in locations(module))

    with _LOCK:
        path = sys.path[:]
        loaded = list(sys.modules.items())
        hidden = _take_modules({name for name, module in loaded if is_neighbour(name, module)})
        sys.path[:] = [folder for folder in path if Path(folder).resolve() not in shunned]
        try:
            yield
        finally:
            sys.path[:] = path
            sys.modules.update(hidden)


def _take_modules(names: set[str]) -> dict[str, ModuleType]:
    """Remove these top-level modules and their submodules from `sys.modules`, and return them."""
    if not any(name in sys.modules for name in names):
        return {}
    taken = [name for name in list(sys.modules) if name.partition(".")[0] in names]
    return {name: sys.modules.pop(name) for name in taken}


def locations(module: ModuleType) -> list[str]:
    """Return the folders of an imported package, or the file of an imported module."""
    # Some modules run code for an attribute that they lack.
    spec = vars(module).get("__spec__") if type(module) is ModuleType else None
    if spec is None:
        return []
    with suppress(KeyError):  # A namespace package looks up its parent, which may be hidden.
        if spec.submodule_search_locations:
            return list(spec.submodule_search_locations)
        if spec.origin:
            return [spec.origin]
    return []


def _link_missing(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if not (copy := target / path.name).exists():
            copy.symlink_to(path)
        elif copy.is_dir() and path.is_dir():
            _link_missing(path, copy)

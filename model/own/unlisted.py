"""Refusing what a user's code imports or reads from elsewhere, since no key would cover it.

An audit hook sees each file that Python opens, and looks up the stack for a line of the user's. It
guards against mistakes, and is no sandbox: a compiled library may open files unseen.
"""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import Any

from model.own import user_code, workspace
from observables.experiment import outside_data
from observables.support.errors import UserError

_IMPORTERS = ("<frozen importlib", "<frozen zipimport")
_READING_FOR_THEMSELVES = (
    "linecache",
    "importlib.metadata",
    "torch._dynamo",
    "torch._inductor",
    "triton",
)
"""Modules that read sources and caches on their own account, whoever has called them."""
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")

_written: set[Path] = set()
"""The files that a user's code has made in this process, which it may read back."""


class UnlistedError(UserError):
    """Neither an `ImportError` nor an `OSError`, which code often catches to go on without."""


@cache
def refuse_from_now_on() -> None:
    """Watch users' code for the rest of this process, which tries or trains it."""
    _installed_folders()  # Working it out opens files.
    sys.addaudithook(_audit)
    # HDF5 is the usual form of large data, and its library opens files by itself.
    if find_spec("h5py"):
        file_class = import_module("h5py").File
        file_class.__init__ = _watched(file_class.__init__)


@contextmanager
def forgetting_imports() -> Iterator[None]:
    """Unload what the block imports from elsewhere, so that a later import of it is seen."""
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in sys.modules.keys() - before:
            places = workspace.locations(sys.modules[name])
            if any(os.sep in place and not _is_installed(Path(place)) for place in places):
                del sys.modules[name]


def _watched(open_file: Any) -> Any:
    @wraps(open_file)
    def watched(self: Any, name: Any, mode: str = "r", *arguments: Any, **options: Any) -> None:
        flags = os.O_RDONLY if mode in ("r", "r+", "a") else os.O_TRUNC
        _audit("open", (name, mode, flags))
        open_file(self, name, mode, *arguments, **options)

    return watched


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        name, _, flags = arguments
    elif event == "import":  # It names a file only for a compiled extension.
        name = arguments[1]
        flags = os.O_RDONLY
    else:
        return
    if isinstance(name, str | bytes | os.PathLike):
        _check(os.fsdecode(name), flags, sys._getframe(1))


def _check(name: str, flags: int, opener: FrameType) -> None:
    """Raise `UnlistedError` if a user's code is reading a file that its sweep does not list."""
    if any(f"/{folder}/" in name for folder in _PACKAGE_FOLDERS):  # Most files need no more.
        return
    is_import = opener.f_code.co_filename.startswith(_IMPORTERS)
    folder = _workspace_behind(opener, is_import)
    if folder is None:
        return
    if is_import:  # The loader knows the source, while the file may be cached bytecode.
        name = str(getattr(opener.f_locals.get("self"), "path", name))
    path = Path(os.path.normpath(Path(name).absolute()))
    if flags & (os.O_TRUNC | os.O_EXCL):
        _written.add(path)
    if flags & os.O_WRONLY or path in _written or not path.is_file():
        return
    if folder.name_of(str(path)) or _is_installed(path):
        return
    if is_import:
        raise UnlistedError(
            f"it imports {path}, an edit of which would change results unnoticed. Put the module, "
            "or a link to it, beside the sweep file and list it in the sweep key `files`, or "
            "install it with pip, without -e"
        )
    for listed, fingerprint in folder.outside.items():
        if os.path.realpath(listed) == os.path.realpath(path):
            outside_data.check(listed, fingerprint)
            return
    raise UnlistedError(
        f"it reads {path}, a change of which would change results unnoticed. Add that absolute "
        "path to the sweep key `files`; the data stay where they are"
    )


def _workspace_behind(opener: FrameType, is_import: bool) -> workspace.Workspace | None:
    """Return the workspace of the watched code for which a file is opened, if there is any."""
    frame: FrameType | None = opener
    while frame:
        file = frame.f_code.co_filename
        if found := user_code.owner_of(file):
            code, folder = found
            return None if code.is_local or code.is_task else folder
        is_a_librarys_import = file.startswith(_IMPORTERS) and not is_import
        module = str(frame.f_globals.get("__name__"))
        if is_a_librarys_import or module.startswith(_READING_FOR_THEMSELVES):
            return None
        frame = frame.f_back
    return None


def _is_installed(path: Path) -> bool:
    """Tell whether a file belongs to the system, to Python, to us or to an installed package."""
    if _PACKAGE_FOLDERS.intersection(path.parts):
        return True
    if path.is_relative_to("/dev/shm"):  # Fast storage for anybody's data.
        return False
    if any(map(path.is_relative_to, _installed_folders())):
        return True
    # `pip install --target` leaves its records beside the packages, and `-e` does not.
    searched = (folder for folder in path.parents if str(folder) in sys.path)
    return any(any(folder.glob("*.dist-info")) for folder in searched)


@cache
def _installed_folders() -> list[str]:
    folders = [*_SYSTEM_FOLDERS, sysconfig.get_path("stdlib")]
    for prefix in (sys.prefix, sys.base_prefix):
        folders += [f"{prefix}/{name}" for name in ("lib", "lib64", "share")]
    folders += [str(Path(__file__).parents[2] / name) for name in workspace.OUR_PACKAGES]
    for name in workspace.OUR_LIBRARIES:  # They may have been built in place.
        if spec := find_spec(name):
            folders += spec.submodule_search_locations or ()
    return folders

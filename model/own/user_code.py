"""Running a user's own functions and classes, and reporting their errors by the failing line.

The process must already hold the user's files, as `observables.experiment.held_files` describes.
Nothing here imports torch, because a submission runs a user's learning task without it.
"""

import os
import sys
import traceback
import types
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from model.own.workspace import Workspace
from observables.experiment import outside_data
from observables.experiment.held_files import held, listing
from observables.experiment.pointers import Pointer
from observables.support.errors import UserError, summary

_WORKSPACES: dict["Code", Workspace] = {}
_WHAT_TRAVELS = (
    "\nYour code runs in a folder of its own. It cannot import its neighbours or open your data "
    'unless the sweep key `files` lists them, as in files = ["data.csv", "helper.py"].'
)


class UserCodeError(UserError):
    """An error in a user's code. No other backend or node would mend it, so it is not retried."""


class Code(NamedTuple):
    """A user's function or class, with the files that it can open and import."""

    pointer: Pointer
    files: str = ""
    """The digest of the listing of the files that travel with it, or empty if none do."""
    is_local: bool = False
    """Whether it never travels, and so may also use what lies beside it on this machine."""
    is_task: bool = False
    """Whether it makes examples. Those are in the key themselves, so it may read anything."""

    def fetch(self) -> Any:
        """Return the function or class, running its file the first time.

        Raises `UserCodeError` if the file fails or does not define that name.
        """
        pointer = self.pointer
        with self.running("on loading"):
            module = _module(_workspace(self), pointer.digest)
        if not callable(definition := getattr(module, pointer.name, None)):
            defined = [
                name
                for name, value in vars(module).items()
                if getattr(value, "__module__", "") == module.__name__
            ]
            raise UserCodeError(
                f"{pointer.file} defines no function or class {pointer.name}; it has: "
                f"{', '.join(defined) or 'none'}"
            )
        return definition

    def modules(self) -> list[types.ModuleType]:
        """Return its file's module, which must have been fetched, and the helpers that it uses."""
        workspace = _workspace(self)
        return [_module(workspace, self.pointer.digest), *workspace.modules.values()]

    @contextmanager
    def running(self, when: str) -> Iterator[None]:
        """Run the block among this code's files, and report its errors as `blamed` does."""
        workspace = _workspace(self)
        with blamed(self.pointer, when), workspace.entered():
            yield

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Call a function among this code's files, and leave its errors as they are."""
        with _workspace(self).entered():
            return function(*arguments, **options)


@contextmanager
def blamed(pointer: Pointer, when: str) -> Iterator[None]:
    """Turn an error in the block into a `UserCodeError` that quotes the user's failing line.

    `when` says what was being done, as in "on loading".
    """
    try:
        yield
    except (UserCodeError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [(frame.filename, frame.lineno, frame.line) for frame in frames]
        if isinstance(error, SyntaxError):
            lines.append((error.filename or "", error.lineno, error.text))
        place = f"{pointer.file}:{pointer.name}"
        quote = ""
        for path, number, text in lines:  # The innermost line of the user's is the last.
            if file := _name_of(path):
                place = f"{file}, line {number}"
                quote = f"\n    {(text or '').strip()}"
        hint = _WHAT_TRAVELS if is_about_a_file(error) else ""
        raise UserCodeError(f"{place}, {when}: {_summary(error)}{quote}{hint}") from error


def is_about_a_file(error: BaseException | None) -> bool:
    """Tell whether an error, or one that led to it, may come from a missing file or module."""
    while error and not isinstance(error, ImportError | OSError):
        error = error.__context__
    return error is not None


def _summary(error: BaseException) -> str:
    """Describe an error in one line, without the temporary folders that mean nothing to a user."""
    text = summary(error)
    for workspace in _WORKSPACES.values():
        if workspace.top:
            text = text.replace(f"{workspace.folder}{os.sep}", "")
    return text


def owner_of(path: str) -> tuple[Code, Workspace] | None:
    """Return the code to which a file on the stack belongs, with its workspace, if any."""
    for code, workspace in list(_WORKSPACES.items()):  # Another thread may be adding one.
        if workspace.name_of(path):
            return code, workspace
    return None


def _name_of(path: str) -> str | None:
    """Return the user's name for a file in a traceback, or None if it is not theirs."""
    if not (owner := owner_of(path)):
        return None
    code, workspace = owner
    return code.pointer.file if path == str(workspace.file) else workspace.name_of(path)


def _workspace(code: Code) -> Workspace:
    """Return the workspace that all the functions and classes of the code's file share."""
    whole_file = code._replace(pointer=code.pointer._replace(name=""))
    if whole_file not in _WORKSPACES:
        _WORKSPACES[whole_file] = _new_workspace(whole_file)
    return _WORKSPACES[whole_file]


def _new_workspace(code: Code) -> Workspace:
    source = held(code.pointer.digest)
    files = {name: held(digest) for name, digest in listing(code.files).items()}
    if not code.is_local:
        return Workspace.unpack(code.pointer.file, source, files)
    path = Path(os.path.normpath(Path.cwd() / code.pointer.file))
    copies = {name: content for name, content in files.items() if not outside_data.is_outside(name)}
    if not copies:
        return Workspace(path, Path.cwd())
    folder = _find_sweep_files_folder(path, copies.keys())
    workspace = Workspace.unpack(path.relative_to(folder).as_posix(), source, copies)
    workspace.add_links(folder)
    return workspace


def _find_sweep_files_folder(code_file: Path, listed: Collection[str]) -> Path:
    """Return the folder above local code to which the names in a sweep's `files` are relative.

    A sweep's folder names no paths, so this is not recorded. It is the one from which the code lies
    in a subfolder that travels, or else the nearest that has a listed file, or else the code's own.
    """
    subfolders = {folder for name in listed for folder in PurePosixPath(name).parents[:-1]}
    for folder in reversed(code_file.parents):
        if PurePosixPath(code_file.parent.relative_to(folder)) in subfolders:
            return folder
    for folder in code_file.parents:
        if any((folder / name).exists() for name in listed):
            return folder
    return code_file.parent


@cache
def _module(workspace: Workspace, digest: str) -> types.ModuleType:
    name = f"grokfss_user_{digest}"
    if name in sys.modules:  # The same file has been run among other files.
        name += f"_{id(workspace):x}"
    module = types.ModuleType(name)
    sys.modules[name] = module  # Dataclasses look their module up.
    module.__file__ = str(workspace.file)
    exec(compile(held(digest), module.__file__, "exec", dont_inherit=True), vars(module))
    return module

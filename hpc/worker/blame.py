"""Tracing a condition's failure to the user's code or to the memory, and saying so."""

import re
import traceback
from pathlib import Path

from hpc.jobs.launch import Launch
from observables.experiment.condition import Condition
from observables.experiment.pointers import Pointer
from observables.support import memory
from observables.support.errors import UserError, summary

# A traceback has a comma before "in", and faulthandler has none.
_FRAME = re.compile(r'File "(.+)", line (\d+)(,?) in (.+)')
_OUR_PACKAGES = [Path(__file__).parents[2] / name for name in ("hpc", "model", "observables")]


def condition_of(launch: Launch, task: int) -> Condition | None:
    """Return the task's condition, or None if the launch's records are gone or damaged."""
    try:
        return launch.entry(task).condition
    except (UserError, OSError):
        return None


def place(condition: Condition | None, stacks: str) -> str:
    """Name the innermost line of the user's code in these stacks. It is empty if there is none."""
    found = ""
    for file, line, is_innermost_last, function in _FRAME.findall(stacks):
        for pointer in _pointers(condition):
            if _is_file_of(pointer, file) and (is_innermost_last or not found):
                found = f"{pointer.file}, line {line}, in {function}"
    return found


def suspects(condition: Condition | None) -> str:
    """Return a clause that names the user's code in a condition, for a failure with no place."""
    names = ", ".join(f"{pointer.file}:{pointer.name}" for pointer in _pointers(condition))
    return f"; your own code in this condition is {names}" if names else ""


def explain_error(launch: Launch, task: int, error: Exception) -> str:
    """Say why an attempt failed with this error."""
    condition = condition_of(launch, task)
    where = place(condition, "".join(traceback.format_exception(error)))
    if memory.has_run_out(error):
        cause = error.__cause__ or error
        return explain_lack_of_memory(launch, where, summary(cause).removesuffix(": "))
    if isinstance(error, UserError | OSError):
        return str(error)
    return f"{where}: {summary(error)}" if where else summary(error)


def explain_lack_of_memory(launch: Launch, where: str, evidence: str) -> str:
    """Say that memory ran out, at the line `where` of the user's code if that is known."""
    is_on_a_gpu = re.search("CUDA|CUBLAS", evidence)
    cure = "use a GPU with more memory" if is_on_a_gpu else cure_for_memory(launch)
    at = f" at {where}" if where else ""
    return f"it ran out of memory{at} ({evidence}); train fewer seeds or a smaller size, or {cure}"


def cure_for_memory(launch: Launch) -> str:
    if launch.kind == "local":
        return "free some memory"
    return "raise mem under [sbatch] in the site profile and resume with --site"


def _pointers(condition: Condition | None) -> list[Pointer]:
    return condition.pointers if condition else []


def _is_file_of(pointer: Pointer, file: str) -> bool:
    """Tell whether a frame's file is the user's, under its own name or as a stored copy."""
    path = Path(file)
    name = Path(pointer.file).name
    if path.name not in (name, name.encode("ascii", "backslashreplace").decode()):
        return False
    is_ours = any(path.is_relative_to(package) for package in _OUR_PACKAGES)
    is_installed = re.search(r"/(site-packages|lib(64)?/python3[^/]*)/", file)
    return not (is_ours or is_installed)

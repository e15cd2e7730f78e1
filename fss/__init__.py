"""Finite-size scaling: from condition files, or any table of samples, to a verdict."""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fss.api import (
        Collapse,
        Rules,
        Tables,
        Verdict,
        fit_collapse,
        load_curves,
        load_tables,
        load_trajectories,
        run_chain,
    )

__all__ = [
    "Collapse",
    "Rules",
    "Tables",
    "Verdict",
    "fit_collapse",
    "load_curves",
    "load_tables",
    "load_trajectories",
    "run_chain",
]

# `python -m` looks in the working folder first, where a user's observables.py would hide ours.
if sys.argv[:1] == ["-m"] and any(word.startswith("fss.") for word in sys.orig_argv):
    _here = str(Path.cwd())
    if _here != str(Path(__file__).parents[1]):
        sys.path[:] = [folder for folder in sys.path if folder not in ("", _here)]


def __getattr__(name: str) -> Any:
    # Loaded on first use: pandas and scipy would add a second to every command's --help.
    if name in __all__:
        return getattr(importlib.import_module("fss.api"), name)
    raise AttributeError(f"module 'fss' has no attribute {name!r}")

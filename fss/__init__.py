"""Finite-size scaling: from condition files, or any table of samples, to a verdict."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fss.api import Rules, Tables, Verdict, load_tables, load_trajectories, run_chain

__all__ = ["Rules", "Tables", "Verdict", "load_tables", "load_trajectories", "run_chain"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: pandas and scipy would add a second to every command's --help.
    if name in __all__:
        return getattr(importlib.import_module("fss.api"), name)
    raise AttributeError(f"module 'fss' has no attribute {name!r}")

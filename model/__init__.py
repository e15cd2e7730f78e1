"""The learning tasks, the networks and their trainer.

Train with `python -m hpc.submit`, and then get a trained network with `model.load`, and its
examples with `model.load_data`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from model.loading import load, load_data

__all__ = ["load", "load_data"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that importing a part of `model` does not import all of it.
    if name in __all__:
        return getattr(importlib.import_module("model.loading"), name)
    raise AttributeError(f"module 'model' has no attribute {name!r}")

"""The protocols, which are named sets of values for the settings that say how to measure.

A sweep file's own settings are laid over those of its protocol. A condition does not record the
name, only the values.
"""

from collections.abc import Mapping
from typing import Any, Literal

from observables.experiment.settings import default_of

Protocol = Literal["default", "paper"]
DEFAULT: Protocol = "default"
PAPER: Protocol = "paper"

SETTINGS: dict[Protocol, dict[str, Any]] = {
    DEFAULT: {
        "data.split": "per-seed",
        "data.probe": "fixed",
        "training.early_stop": False,
        "observables.grok_logs": 0,
        "observables.tail_logs": 0,
        "observables.tail_average": "median",
    },
    PAPER: {},  # The fields in `settings.py` already have the paper's values.
}


def nearest(changed: Mapping[str, Any]) -> Protocol:
    """Name the protocol that a condition follows, given its `changed_settings`.

    The probe decides, since a study by the paper's rules may well choose its own split and windows.
    """
    return DEFAULT if "data.probe" in changed else PAPER


def settings_beyond(changed: dict[str, Any], protocol: Protocol) -> dict[str, Any]:
    """Return what a sweep file of this protocol must set, to get these `changed_settings`."""
    given = SETTINGS[protocol]
    wanted = {path: default_of(path) for path in given} | changed
    return {
        path: value for path, value in wanted.items() if path not in given or value != given[path]
    }

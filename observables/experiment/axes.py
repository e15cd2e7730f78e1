"""The two coordinates of a sweep that are a grid's size and its control."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.settings import BY_SIZE, MAX_STEPS
from observables.support.errors import UserError

COORDINATES = ("p", "fraction", "weight_decay")
"""The numeric coordinates of every sweep. The settings that it scans are its others."""

GridKey = tuple[object, ...]

_NO_AXES = (
    "observables.",
    "data.seed",
    "data.probe",
    "training.log_every",
    "training.stop_at",
)
"""The beginnings of the settings that only say how networks are measured, or have no order."""
_GIVEN_TO_A_CLASS = ("model.width", "model.dropout", "model.options.")


class Axes(NamedTuple):
    """The names of a grid's size and its control, which are columns of a seed table."""

    size: str = "p"
    control: str = "fraction"

    def cell_of(self, condition: Condition) -> tuple[float, float]:
        """Return the condition's size and its control."""
        return self.size_of(condition), float(coordinate(condition, self.control))

    def by_name(self, size: float, control: float) -> dict[str, float]:
        """Return a cell's size and control by name, without an axis that a table lacks."""
        return {name: value for name, value in zip(self, (size, control), strict=True) if name}

    def size_of(self, condition: Condition) -> float:
        return float(coordinate(condition, self.size))

    def fixed_in(self, entry: Entry) -> dict[str, Any]:
        """Return the values of the entry's numeric coordinates that are not axes."""
        names = (name for name in (*COORDINATES, *entry.scanned) if name not in self)
        return {name: coordinate(entry.condition, name) for name in names}

    def grid_of(self, entry: Entry) -> GridKey:
        """Return a value that is equal for entries that differ in size, control or start alone."""
        return entry.variant, entry.condition.operation, *self.fixed_in(entry).items()

    def moved(self, condition: Condition, size: float, control: float) -> Condition:
        """Return the condition at another cell. Raises `UserError` if there can be none there."""
        coordinates: dict[str, Any] = {}
        settings: dict[str, Any] = {}
        for name, value in ((self.size, size), (self.control, control)):
            if value != coordinate(condition, name):
                changes = coordinates if name in COORDINATES else settings
                changes[name] = round(value) if is_whole(condition, name) else float(value)
        if settings:
            condition = condition.with_settings(settings)
        return dataclasses.replace(condition, **coordinates)

    def check_for_campaign(self, entries: Sequence[Entry]) -> None:
        """Raise `UserError` unless a campaign can extend these entries along both axes."""
        scanned = entries[0].scanned
        for role, name in (("size", self.size), ("control", self.control)):
            flag = f"--{role}-column {name}"
            if name == MAX_STEPS:
                raise UserError(
                    f"{flag}: a campaign chooses the length of training itself. Name another "
                    "column, or leave out --budget and give the flag to fss.report"
                )
            if name.startswith(_NO_AXES):
                raise UserError(
                    f"{flag}: generalisation has no threshold along that setting; name another"
                )
            if name not in (*COORDINATES, *scanned):
                raise UserError(
                    f"{flag}: a campaign can vary only {', '.join((*COORDINATES, *scanned))}. To "
                    "vary another setting, list its first values under [scan]"
                )
        cells = [self.cell_of(entry.condition) for entry in entries]
        sizes = {size for size, _ in cells}
        controls = {control for _, control in cells}
        if min(sizes) <= 0:
            raise UserError(
                f"--size-column {self.size}: a size must be above 0, and the sweep has "
                f"{min(sizes):g}; leave that value out, or make this column the control"
            )
        is_listed = any(needs_own_code(entry.condition, self.control) for entry in entries)
        if len(controls) == 1 and (is_listed or max(controls) <= 0):
            raise UserError(
                f"--control-column {self.control}: a campaign cannot find other values from "
                f"{max(controls):g} alone; list at least two in the sweep"
            )
        if self.control == "p":
            self._check_settings_are_shared(entries)

    def _check_settings_are_shared(self, entries: Sequence[Entry]) -> None:
        """Raise `UserError` if a setting that is given by p changes along the control."""
        first_of_curve: dict[object, Condition] = {}
        for entry in entries:
            condition = entry.condition
            curve = (self.grid_of(entry), self.size_of(condition), condition.start_name)
            first = first_of_curve.setdefault(curve, condition)
            for path in BY_SIZE:
                if condition.setting(path) != first.setting(path):
                    raise UserError(
                        f"--control-column p: {path} is given for each p, but must be the "
                        "same all along the control; give it one value"
                    )


def coordinate(condition: Condition, name: str) -> Any:
    """Return a condition's value of one of the `COORDINATES`, or of a setting."""
    return getattr(condition, name) if name in COORDINATES else condition.setting(name)


def is_whole(condition: Condition, name: str) -> bool:
    """Tell whether this coordinate takes only whole numbers."""
    return name == "p" if name in COORDINATES else isinstance(condition.setting(name), int)


def needs_own_code(condition: Condition, name: str) -> bool:
    """Tell whether only the user's code can say what the condition is at another such value."""
    shapes_network = name == "p" or name.startswith(_GIVEN_TO_A_CLASS)
    return bool((condition.task and name == "p") or (condition.network and shapes_network))

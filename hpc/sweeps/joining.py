"""Joining entries into one sweep, which holds one experiment.

A file's grids, a narrowed submit, a merge and a campaign's rounds are all joined here. They differ
only in whose settings count, and in which of two entries for one place they prefer.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.settings import BY_SIZE

Scope = tuple[object, ...]
"""A group of entries, such as those of one variant."""


class Series(NamedTuple):
    """What is equal for a sweep's entries that differ in size or fraction alone."""

    operation: str
    variant: str
    scan: tuple[float, ...]
    weight_decay: float
    start: str


class _Fact(NamedTuple):
    """Something about an entry on which an experiment agrees."""

    name: str
    value: Any
    scope: Scope
    """The entries that must all have this value."""
    wider: tuple[Scope, ...] = ()
    """The entries to compare with, in turn, if an experiment has none in that scope."""


class Experiment:
    """The settings and the code of some entries, with which others can be compared.

    Within a variant, entries differ only in their coordinates and in the settings that are given
    by size. The `ignored` ones of `BY_SIZE` may differ freely.
    """

    def __init__(self, entries: Iterable[Entry], ignored: Collection[str] = ()) -> None:
        self._ignored = ignored
        self._values: dict[tuple[str, Scope], list[Any]] = defaultdict(list)
        entries = list(entries)
        self._by_size = _given_by_size(entries)
        self.contradiction = ""
        """The first way in which the entries differ among themselves, if they do."""
        for entry in entries:
            for fact in self._facts(entry):
                name = self._differing(fact, [fact.scope])
                if name and not self.contradiction:
                    self.contradiction = f"{entry.label} differs in {name}"
                for scope in (fact.scope, *fact.wider):
                    if fact.value not in self._values[fact.name, scope]:
                        self._values[fact.name, scope].append(fact.value)

    def difference(self, entry: Entry) -> str:
        """Name what makes the entry part of another experiment, or return "" if nothing does."""
        for fact in self._facts(entry):
            if name := self._differing(fact, (fact.scope, *fact.wider)):
                return name
        return ""

    def _differing(self, fact: _Fact, scopes: Iterable[Scope]) -> str:
        """Name what differs from the first of these scopes that has entries, or return ""."""
        by_scope = (self._values.get((fact.name, scope)) for scope in scopes)
        known = next(filter(None, by_scope), None)
        if known is None or fact.value in known:
            return ""
        if isinstance(fact.value, dict):  # Of a table of settings, name the one that differs.
            for path in sorted(fact.value.keys() | known[0].keys()):
                if fact.value.get(path) != known[0].get(path):
                    return str(path)
        return fact.name

    def _facts(self, entry: Entry) -> Iterator[_Fact]:
        condition = entry.condition
        variant = (entry.variant,)
        series = series_of(entry)
        yield _Fact("the settings that are scanned", entry.scanned, ())
        shared = {
            path: value
            for path, value in condition.changed_settings.items()
            if path not in BY_SIZE and path not in entry.scanned
        }
        yield _Fact("its settings", shared, variant)
        if condition.task:
            yield _Fact("its task's code", condition.task.file, (condition.operation,))
        if condition.has_own_code:
            yield _Fact("its `files`", condition.files, (*variant, condition.operation), (variant,))
        for path in BY_SIZE:
            is_idle = path.startswith("start.") and not condition.start.steps
            if is_idle or path in entry.scanned or path in self._ignored:
                continue
            wider: tuple[Scope, ...] = (series, variant)
            if (entry.variant, path) in self._by_size:
                wider = ((*variant, condition.p),)
            yield _Fact(path, condition.setting(path), (*series, condition.p), wider)


def join(
    entries: Iterable[Entry], experiment: Experiment, prefer: Callable[[Entry, Entry], Entry]
) -> tuple[Entry, ...]:
    """Return those of the entries that belong to the experiment, with one at each place.

    A place is a size and a fraction of a series. `prefer` chooses between an earlier entry and a
    later one for the same place.
    """
    joined: dict[Scope, Entry] = {}
    for entry in entries:
        if not experiment.difference(entry):
            place = (*series_of(entry), entry.condition.p, entry.condition.fraction)
            joined[place] = prefer(joined[place], entry) if place in joined else entry
    return tuple(joined.values())


def with_more_seeds(earlier: Entry, later: Entry) -> Entry:
    return later if later.seeds > earlier.seeds else earlier


def conditions_of(entries: Iterable[Entry]) -> set[Condition]:
    return {entry.condition for entry in entries}


def one_for_each_condition(entries: Iterable[Entry]) -> list[Entry]:
    """Return, of the entries that have the same condition, the one with the most seeds."""
    by_seeds = sorted(entries, key=lambda entry: entry.seeds)
    return list({entry.condition.key: entry for entry in by_seeds}.values())


def series_of(entry: Entry) -> Series:
    condition = entry.condition
    scan = tuple(entry.scan.values())
    return Series(
        condition.operation, entry.variant, scan, condition.weight_decay, condition.start_name
    )


def _given_by_size(entries: Iterable[Entry]) -> set[tuple[str, str]]:
    """Return each variant with each setting that its file gave by size, or that differs so."""
    given = set()
    firsts: dict[Scope, Entry] = {}
    for entry in entries:
        first = firsts.setdefault(series_of(entry), entry).condition
        differing = [
            path for path in BY_SIZE if entry.condition.setting(path) != first.setting(path)
        ]
        given |= {(entry.variant, path) for path in (*entry.by_size, *differing)}
    return given

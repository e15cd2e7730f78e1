"""Turning a preset or a sweep file into a manifest, the list of entries that it asks for."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hpc.sweeps import grids, joining, sweep_file, toml_file
from hpc.sweeps.joining import Experiment
from hpc.sweeps.narrowing import Cell, Narrowing
from hpc.sweeps.own_code import OwnCode
from hpc.sweeps.set_flag import Changes
from hpc.sweeps.sweep_file import FileGrid, SweepFile, Table
from observables.experiment import limits, protocols
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.pointers import is_pointer
from observables.experiment.settings import RANDOM, StartSettings
from observables.store import archive, manifest
from observables.store.manifest import Manifest
from observables.support.errors import UserError

PRESETS = "hpc.sweeps.presets"


def load(name_or_path: str, flags: Table | None = None, changes: Changes | None = None) -> Manifest:
    """Read and check a sweep, with the `changes` of `--set` and `--name`, and narrowing `flags`."""
    return load_with_rest(name_or_path, flags or {}, changes or Changes())[0]


def load_with_rest(
    name_or_path: str, flags: Table, changes: Changes
) -> tuple[Manifest, list[Entry]]:
    """Return what `load` does, and entries that stand for what the flags leave out of `[[grids]]`.

    Such grids may have settings and variants that the narrowed part does not show.
    """
    path = Path(name_or_path)
    document = _document(name_or_path)
    try:
        return _from_document(path, document, Narrowing.from_flags(flags), changes)
    except UserError as error:
        source = f"{name_or_path} with --set" if changes.assignments else name_or_path
        raise UserError(f"{source}: {error}") from error


def names_its_protocol(name_or_path: str, changes: Changes) -> bool:
    documents = grids.documents(_document(name_or_path))
    return all("protocol" in changes.applied_to(document) for document in documents)


def _document(name_or_path: str) -> Table:
    path = Path(name_or_path)
    document = toml_file.read(name_or_path, PRESETS, "sweep")
    implied: Table = {"name": path.stem}
    if archive.is_generated(path):  # Those of a manifest of format 1 do not say so.
        implied["protocol"] = protocols.PAPER
    return implied | document


def _from_document(
    path: Path, document: Table, narrowing: Narrowing, changes: Changes
) -> tuple[Manifest, list[Entry]]:
    parsed = (sweep_file.parse(changes.applied_to(grid)) for grid in grids.documents(document))
    parts = []
    count = 0
    for grid, operations, cells in narrowing.applied_to(parsed):
        count += _count(grid.keys, operations, cells)
        limits.check_count(count)
        parts.append((grid, operations, cells))
    name = manifest.check_name(parts[0][0].keys.name)
    by_size = sweep_file.paths_by_size(grid.keys for grid, _, _ in parts)
    code_with = functools.cache(lambda files: OwnCode(path, files))
    asked: list[Entry] = []
    rest: list[Entry] = []
    for grid, operations, cells in parts:
        code = code_with(grid.keys.files)
        if cells:
            asked += _entries(grid, operations, cells, narrowing.seeds, by_size, code)
        is_whole = (operations, sorted({size for size, _ in cells})) == (
            grid.operations,
            grid.sizes,
        )
        if len(parts) > 1 and not is_whole:  # One cell of each size shows the grid's settings.
            examples = [(size, grid.fractions_at(size)[0]) for size in grid.sizes]
            limits.check_count(_count(grid.keys, grid.operations, examples))
            rest += _entries(grid, grid.operations, examples, 1, by_size, code)
    experiment = Experiment(asked)
    if experiment.contradiction:
        raise UserError(
            f"{experiment.contradiction} from the conditions that it would be judged with. "
            "[[grids]] must scan the same settings; to compare other settings, give each a table "
            "under [variants]"
        )
    return Manifest(name, joining.join(asked, experiment, joining.with_more_seeds)), rest


def _count(keys: SweepFile, operations: Sequence[str], cells: Sequence[Cell]) -> int:
    """Count a grid's entries without building them."""
    decays = sum(len(keys.weight_decays_of(variant)) for variant in keys.variants or [""])
    scanned = math.prod(len(set(values)) for values in keys.scan.values())
    return len(operations) * len(cells) * decays * len(keys.all_starts) * scanned


def is_file_or_preset(name_or_path: str) -> bool:
    return name_or_path.lower() in toml_file.packaged_names(PRESETS) or Path(name_or_path).is_file()


class _SubmittedGrid:
    """The entries of a submitted sweep that differ in size or fraction alone."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._rows: dict[int, dict[float, Entry]] = defaultdict(dict)
        for entry in entries:
            self._rows[entry.condition.p][entry.condition.fraction] = entry
        self.operations = [entries[0].condition.operation]
        self.sizes = sorted(self._rows)
        _, *self.apart_from_operation = joining.series_of(entries[0])

    def fractions_at(self, size: int) -> list[float]:
        return list(self._row_like(size))

    def nearest(self, size: int, fraction: float) -> Entry:
        row = self._row_like(size)
        return row.get(fraction) or row[min(row, key=lambda known: abs(known - fraction))]

    def _row_like(self, size: int) -> dict[float, Entry]:
        """Return a size's entries. A new size is like the next smaller one."""
        return self._rows[max((x for x in self.sizes if x <= size), default=self.sizes[0])]


def narrowed(submitted: Manifest, flags: Table, only_chooses: bool = False) -> Manifest:
    """Return what narrowing flags ask of a submitted sweep, as `load` does for a file."""
    narrowing = Narrowing.from_flags(flags, only_chooses)
    of_series = defaultdict(list)
    for entry in submitted.entries:
        of_series[joining.series_of(entry)].append(entry)
    known = {series: _SubmittedGrid(entries) for series, entries in of_series.items()}
    positions = {entry: position for position, entry in enumerate(submitted.entries)}
    asked: dict[Entry, int] = {}
    for grid, operations, cells in narrowing.applied_to(list(known.values())):
        for operation, (p, fraction) in itertools.product(operations, cells):
            # An operation that the sweep already has keeps its own settings and seeds.
            source = known.setdefault((operation, *grid.apart_from_operation), grid)
            like = source.nearest(p, fraction)
            condition = _known(submitted, like.condition, operation, p)
            condition = dataclasses.replace(condition, operation=operation, p=p, fraction=fraction)
            entry = dataclasses.replace(like, condition=condition)
            if narrowing.seeds:
                entry = entry.with_seeds(narrowing.seeds)
            limits.check_size(entry)
            asked[entry] = positions[like]
            limits.check_count(len(asked))
    return Manifest(submitted.name, tuple(sorted(asked, key=asked.__getitem__)))


def extended(earlier: Manifest, part: Manifest, rest: Sequence[Entry] = ()) -> Manifest:
    """Add a narrowed submission to what the sweep already holds at the same settings.

    Its numbers of seeds replace the earlier ones. `rest` are entries that the flags left out.
    """
    current = (*part.entries, *rest)
    kinds = {(entry.suffix, entry.condition.start_name) for entry in current}
    staying = [x for x in earlier.entries if (x.suffix, x.condition.start_name) in kinds]
    entries = joining.join((*staying, *part.entries), Experiment(current), lambda _, later: later)
    return Manifest(part.name, entries)


def _known(submitted: Manifest, like: Condition, operation: str, p: int) -> Condition:
    """Return a condition with the settings of `like`, which can be moved to this operation and
    size.

    What a user's code gives at a size is known only where the sweep has been before.
    """
    if not (like.task or like.network) or (like.operation, like.p) == (operation, p):
        return like
    for other in (entry.condition for entry in submitted.entries):
        if (other.operation, other.p, other.model) == (operation, p, like.model):
            return dataclasses.replace(
                like,
                operation=operation,
                p=p,
                fraction=other.fraction,
                task=other.task,
                network=other.network,
                files=like.files or other.files,
            )
    raise UserError(
        f"{operation} at size {p} needs your own code to run, so submit the sweep's file"
    )


def _entries(
    grid: FileGrid,
    operations: Sequence[str],
    cells: Sequence[Cell],
    seeds: int | None,
    by_size: dict[str, tuple[str, ...]],
    code: OwnCode,
) -> list[Entry]:
    """List a grid's entries at these operations and cells. `seeds` replaces its own numbers."""
    sweep = grid.keys
    sizes = sorted({size for size, _ in cells})
    counts = {cell: seeds or grid.seeds_at(*cell) for cell in cells}
    most = limits.MAX_SEEDS if sweep.generalised_seeds is None else sweep.generalised_seeds
    for count in {*counts.values(), most}:
        limits.check_seeds(count)
    if any(map(is_pointer, operations)):
        for size in sizes:
            limits.check_own_size(size)
    if len(snapshots := sorted(set(sweep.snapshots))) > limits.MAX_SNAPSHOTS:
        raise UserError(
            f"{len(snapshots):,} snapshots are over the limit of {limits.MAX_SNAPSHOTS}"
        )
    entries = []
    for variant, sections in sweep.settings(sizes, code):
        decays = sweep.weight_decays_of(variant)
        points = itertools.product(operations, cells, decays, sweep.all_starts)
        for operation, (p, fraction), decay, start in points:
            task = code.task(operation, p)
            settings: Table = sections[p] | ({"start": StartSettings()} if start == RANDOM else {})
            asked = Condition(operation, p, fraction, decay, **settings, task=task)
            condition = code.measured(asked)
            entry = Entry(
                condition,
                counts[p, fraction],
                variant,
                sweep.keep,
                tuple(step for step in snapshots if step <= condition.training.max_steps),
                tuple(sweep.scan),
                by_size=by_size[variant],
                most_seeds=limits.MAX_SEEDS if start == RANDOM else most,
            ).with_seeds(counts[p, fraction])
            limits.check_size(entry)
            code.try_out(condition)
            entries.append(
                dataclasses.replace(
                    entry,
                    host_seconds=code.host_seconds(condition),
                    gpu_obstacle=code.gpu_obstacle(condition),
                )
            )
    last = max(entry.condition.training.max_steps for entry in entries)
    if wrong := [step for step in snapshots if not 0 <= step <= last]:
        raise UserError(f"snapshots: step {wrong[0]} is outside training, 0 to max_steps = {last}")
    return entries

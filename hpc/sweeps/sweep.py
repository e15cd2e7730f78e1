"""Turning a preset or a sweep file into a manifest, the list of entries that it asks for."""

import dataclasses
import functools
import itertools
import math
from pathlib import Path

from hpc.sweeps import joining, letter_case, sections, sweep_file, toml_file
from hpc.sweeps.joining import Experiment
from hpc.sweeps.letter_case import Table
from hpc.sweeps.narrowing import Narrowing, Part
from hpc.sweeps.own_code import OwnCode
from hpc.sweeps.set_flag import Changes
from hpc.sweeps.sweep_file import FileGrid
from observables.experiment import limits, protocols
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.pointers import is_pointer
from observables.experiment.settings import GENERALISED, RANDOM, StartSettings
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


def is_preset(name: str) -> bool:
    return name.lower() in toml_file.packaged_names(PRESETS)


def names_its_protocol(name_or_path: str, changes: Changes) -> bool:
    documents = sweep_file.split_into_grids(_document(name_or_path))
    return all("protocol" in changes.applied_to(document) for document in documents)


def _document(name_or_path: str) -> Table:
    path = Path(name_or_path)
    document = letter_case.fold(toml_file.read(name_or_path, PRESETS, "sweep"), name_or_path)
    implied: Table = {"name": path.stem}
    if archive.is_generated(path):  # Those of a manifest of format 1 do not say so.
        implied["protocol"] = protocols.PAPER
    return implied | document


def _from_document(
    path: Path, document: Table, narrowing: Narrowing, changes: Changes
) -> tuple[Manifest, list[Entry]]:
    parts = _parts(document, narrowing, changes)
    name = manifest.check_name(parts[0].grid.keys.name)
    by_size = sections.paths_by_size(part.grid.keys for part in parts)
    code_with = functools.cache(lambda files: OwnCode(path, files))
    asked: list[Entry] = []
    rest: list[Entry] = []
    for part in parts:
        grid = part.grid
        code = code_with(grid.keys.files)
        if part.cells:
            asked += _entries(part, narrowing.seeds, by_size, code)
        is_whole = part.operations == grid.operations and part.sizes == grid.sizes
        if len(parts) > 1 and not is_whole:
            # One cell of each size shows the grid's settings.
            cells = [(size, grid.fractions_at(size)[0]) for size in grid.sizes]
            examples = Part(grid, grid.operations, cells)
            limits.check_count(_count(examples))
            rest += _entries(examples, 1, by_size, code)
    experiment = Experiment(asked)
    if experiment.contradiction:
        raise UserError(
            f"{experiment.contradiction} from the conditions that it would be judged with. "
            "[[grids]] must scan the same settings; to compare other settings, give each a table "
            "under [variants]"
        )
    return Manifest(name, joining.join(asked, experiment, joining.with_more_seeds)), rest


def _parts(document: Table, narrowing: Narrowing, changes: Changes) -> list[Part[FileGrid]]:
    """Return what is asked of each grid. Too large a sweep is refused before all are read."""
    documents = sweep_file.split_into_grids(document)
    grids = (sweep_file.parse(changes.applied_to(grid)) for grid in documents)
    parts = []
    count = 0
    for part in narrowing.applied_to(grids):
        count += _count(part)
        limits.check_count(count)
        parts.append(part)
    return parts


def _count(part: Part[FileGrid]) -> int:
    """Count a part's entries without building them."""
    keys = part.grid.keys
    decays = sum(len(keys.weight_decays_of(variant)) for variant in keys.all_variants)
    scanned = math.prod(len(set(values)) for values in keys.scan.values())
    return len(part.operations) * len(part.cells) * decays * len(keys.all_starts) * scanned


def _entries(
    part: Part[FileGrid], seeds: int | None, by_size: dict[str, tuple[str, ...]], code: OwnCode
) -> list[Entry]:
    """List the entries of a part of a grid. `seeds` replaces the grid's own numbers."""
    keys = part.grid.keys
    counts = {cell: seeds or part.grid.seeds_at(*cell) for cell in part.cells}
    most_seeds = {RANDOM: limits.MAX_SEEDS, GENERALISED: limits.MAX_SEEDS}
    if keys.generalised_seeds is not None:
        most_seeds[GENERALISED] = keys.generalised_seeds
    snapshots = sorted(set(keys.snapshots))
    _check_limits(part, {*counts.values(), most_seeds[GENERALISED]}, snapshots)

    entries = []
    for variant, settings_by_size in sections.expand(keys, part.sizes, code):
        decays = keys.weight_decays_of(variant)
        points = itertools.product(part.operations, part.cells, decays, keys.all_starts)
        for operation, (p, fraction), decay, start in points:
            settings = settings_by_size[p]
            if start == RANDOM:
                settings = settings | {"start": StartSettings()}
            task = code.task(operation, p)
            condition = Condition(operation, p, fraction, decay, **settings, task=task)
            condition = code.measured(condition)
            entry = Entry(
                condition,
                seeds=min(counts[p, fraction], most_seeds[start]),
                variant=variant,
                keep=keys.keep,
                snapshots=tuple(step for step in snapshots if step <= condition.training.max_steps),
                scanned=tuple(keys.scan),
                by_size=by_size[variant],
                most_seeds=most_seeds[start],
            )
            limits.check_size(entry)
            entries.append(_tried_out(entry, code))

    last = max(entry.condition.training.max_steps for entry in entries)
    for step in snapshots:
        if not 0 <= step <= last:
            raise UserError(f"snapshots: step {step} is outside training, 0 to max_steps = {last}")
    return entries


def _check_limits(part: Part[FileGrid], seed_counts: set[int], snapshots: list[int]) -> None:
    for count in seed_counts:
        limits.check_seeds(count)
    if any(map(is_pointer, part.operations)):
        for size in part.sizes:
            limits.check_own_size(size)
    if len(snapshots) > limits.MAX_SNAPSHOTS:
        raise UserError(
            f"{len(snapshots):,} snapshots are over the limit of {limits.MAX_SNAPSHOTS}"
        )


def _tried_out(entry: Entry, code: OwnCode) -> Entry:
    """Try the user's code, and return the entry with what the trials found."""
    code.try_out(entry.condition)
    return dataclasses.replace(
        entry,
        host_seconds=code.host_seconds(entry.condition),
        core_seconds=code.core_seconds(entry.condition),
        gpu_obstacle=code.gpu_obstacle(entry.condition),
    )

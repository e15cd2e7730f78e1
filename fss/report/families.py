"""Grids that are shown together: weight decays in a phase map, and the variants of one sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pandas as pd

from fss.data.training_record import TrainingRecord
from fss.report import result_tables
from fss.report.figures import training
from fss.report.formats import Table
from fss.report.plates import Picture, Plate
from fss.verdict.analysis import Analysis


@dataclass(frozen=True)
class Decays:
    """The seeds of one prime, from grids that differ only in their weight decay."""

    title: str
    seeds: pd.DataFrame
    is_only_prime: bool


@dataclass(frozen=True)
class PhaseMap:
    """What the seeds do, over fractions and weight decays."""

    title: str
    table: Table
    figure: Picture
    is_a_result: bool
    """Whether the sweep was run for this map, since it has one prime and several fractions."""


@dataclass(frozen=True)
class Family:
    """Grids that differ in one respect only."""

    title: str
    records: list[TrainingRecord]


@dataclass(frozen=True)
class Variants:
    """What the seeds do in each variant of one experiment."""

    title: str
    table: Table
    figure: Picture | None
    has_htc: bool


def beyond_phase_maps(analyses: list[Analysis]) -> list[Analysis]:
    """Leave out the grids that have one size, and of which a phase map therefore shows all."""
    records = [analysis.grid.training for analysis in analyses if analysis.grid.training]
    mapped_titles = {family.title for family in _group(records, _title_without_decay)}

    def is_mapped(analysis: Analysis) -> bool:
        record = analysis.grid.training
        if record is None or not record.has_usual_axes or len(analysis.grid.sizes) > 1:
            return False
        return _title_without_decay(record) in mapped_titles

    return [analysis for analysis in analyses if not is_mapped(analysis)]


def group_for_phase_maps(records: list[TrainingRecord]) -> list[Decays]:
    groups = []
    for family in _group(records, _title_without_decay):
        seeds = pd.concat([record.seeds for record in family.records if len(record.seeds)])
        is_only_prime = seeds["p"].nunique() == 1
        for prime, seeds_of_prime in seeds.groupby("p"):
            groups.append(Decays(f"{family.title} p={prime:g}", seeds_of_prime, is_only_prime))
    return groups


def map_phases(decays: Decays, stem: str) -> PhaseMap:
    name = f"{stem}-phases"
    caption = "What the seeds do. In (c), white is where most never grok."
    return PhaseMap(
        decays.title,
        result_tables.phases(name, decays.seeds),
        Picture(name, Plate(partial(training.phase_map, decays.seeds), caption)),
        is_a_result=decays.is_only_prime and decays.seeds["fraction"].nunique() > 1,
    )


def group_variants(records: list[TrainingRecord]) -> list[Family]:
    return _group([record for record in records if record.variant], _title_without_variant)


def compare_variants(family: Family, stem: str) -> Variants:
    name = f"{stem}-variants"
    records = family.records
    figure = None
    if any(len(record.curves) for record in records):
        caption = (
            "Means over seeds during training, at the largest size only, and at its lowest and "
            "highest fraction."
        )
        figure = Picture(name, Plate(partial(training.variants, records), caption))
    has_htc = any(record.column("htc") is not None for record in records)
    return Variants(family.title, result_tables.variants(name, records), figure, has_htc)


def _title_without_decay(record: TrainingRecord) -> str:
    return " ".join(filter(None, (record.sweep, record.variant, record.scan, record.operation)))


def _title_without_variant(record: TrainingRecord) -> str:
    title = " ".join(filter(None, (record.sweep, record.scan, record.operation)))
    return title if record.weight_decay == 1 else f"{title} wd={record.weight_decay:g}"


def _group(
    records: list[TrainingRecord], title_of: Callable[[TrainingRecord], str]
) -> list[Family]:
    """Group the records by title, and keep the groups of several that have seeds to compare."""
    groups: dict[str, list[TrainingRecord]] = {}
    for record in records:
        if record.has_outcomes and record.has_usual_axes:
            groups.setdefault(title_of(record), []).append(record)
    return [
        Family(title, group)
        for title, group in groups.items()
        if len(group) > 1 and any(len(record.seeds) for record in group)
    ]

"""How often each rule set is right about systems whose truth is known."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fss.calibrate.system import AccuracySystem, Named, Sampled, System, YesOrNoSystem
from fss.data import grid_sources
from fss.data.columns import Columns
from fss.report.formats import Table
from fss.stats.samples import Samples
from fss.verdict.chains import Chains, Networks
from fss.verdict.conclusions import RuleSetVerdict, Threshold, Verdict
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit
from observables.support import cores

THRESHOLD = "threshold"


@dataclass(frozen=True)
class ErrorRates:
    """How one rule set judged many replicates of one system.

    Each rate is a share of all replicates, or None where the system has no such truth.
    """

    system: str
    truth: str
    samples: int
    """The number of samples in each cell."""
    rules: str
    """`paper` or `audit` for a transition, or `threshold` for a yes-or-no threshold."""
    supported: float
    rejected: float
    right_order: float | None = None
    wrong_order: float | None = None
    covers: float | None = None
    """How often the interval of the critical point holds the true one."""
    right_location: float | None = None
    """How often the threshold is rightly called fixed or moving."""
    wrong_location: float | None = None
    right_law: float | None = None
    """How often the law that the midpoints truly follow is named."""


def measure(
    systems: Sequence[Sampled], replicates: int, counts: list[int], seed: int, rules: Rules
) -> Iterator[ErrorRates]:
    """Yield the rates for each system, each count of samples in a cell, and each rule set."""
    for system in systems:
        for count in counts:
            arguments = [(system, count, seed, rules, number) for number in range(replicates)]
            if isinstance(system, YesOrNoSystem):
                yield threshold_rates(system, count, cores.map_over(threshold_of, arguments))
            elif isinstance(system, System):
                verdicts = cores.map_over(replicate, arguments)
                for name in ("paper", "audit"):
                    yield rates_of(system, count, name, [getattr(v, name) for v in verdicts])


def stream(system: Named, *numbers: int) -> np.random.Generator:
    """Return a generator seeded by the system's name and these numbers.

    A system's replicates therefore do not depend on which other systems are run.
    """
    return np.random.default_rng([zlib.crc32(system.name.encode()), *numbers])


def replicate(system: System, count: int, seed: int, rules: Rules, number: int) -> Verdict:
    samples = system.sample(stream(system, seed, count, number), count)
    return Chains.run(Study.of(samples, rules, system.dimension)).verdict


def threshold_of(system: Sampled, count: int, seed: int, rules: Rules, number: int) -> Threshold:
    samples = system.sample(stream(system, seed, count, number), count)
    if not isinstance(system, AccuracySystem):
        return ThresholdFit.of(Study.of(samples, rules)).verdict
    (grid,) = grid_sources.from_seed_table(_seed_table(samples), "", Columns())
    assert grid.training is not None
    fit = Networks(grid, grid.training, Study.of(grid.samples(), rules, independent=True)).threshold
    assert fit is not None
    return fit.verdict


def _seed_table(accuracies: Samples) -> pd.DataFrame:
    """Lay accuracies out as the seeds of a sweep, each of which has its own split."""
    table = pd.concat(
        pd.DataFrame(
            {"p": series.size, "fraction": x, "seed": cell.seeds, "test_accuracy": cell.values}
        )
        for series in accuracies.series
        for x, cell in zip(series.controls, series.cells, strict=True)
    )
    accuracy, settings = table["test_accuracy"], '{"data.split": "per-seed"}'
    grok_step = np.where(accuracy > 0.98, 1, np.nan)
    table = table.assign(htc=accuracy, grok_step=grok_step, operation="add", settings=settings)
    return table.reset_index(drop=True)


def rates_of(system: System, count: int, rules: str, verdicts: list[RuleSetVerdict]) -> ErrorRates:
    transitions, orders = [v.transition for v in verdicts], [v.order for v in verdicts]
    right, wrong, covers = None, None, None
    if system.order and system.critical is not None:
        right, wrong = _share(orders, system.order), 1 - _share(orders, system.order, "unresolved")
        intervals = [verdict.f_c for verdict in verdicts if verdict.f_c]
        covers = sum(bool(x.low <= system.critical <= x.high) for x in intervals) / len(verdicts)
    supported, rejected = _share(transitions, "supported"), _share(transitions, "rejected")
    return ErrorRates(
        system.name, system.order or "none", count, rules, supported, rejected, right, wrong, covers
    )


def threshold_rates(system: YesOrNoSystem, count: int, verdicts: list[Threshold]) -> ErrorRates:
    sharp, locations = [v.sharp for v in verdicts], [v.location for v in verdicts]
    return ErrorRates(
        system.name,
        f"{'sharp' if system.is_sharp else 'coarse'}, {system.location}",
        count,
        THRESHOLD,
        _share(sharp, "supported"),
        _share(sharp, "rejected"),
        right_location=_share(locations, system.location),
        wrong_location=1 - _share(locations, system.location, "inconclusive"),
        right_law=_share([v.law or "" for v in verdicts], system.law) if system.law else None,
    )


def as_tables(rates: list[ErrorRates]) -> list[Table]:
    """Return one table for the transitions, and one for the thresholds."""
    paper, audit, thresholds = (
        [x for x in rates if x.rules == k] for k in ("paper", "audit", THRESHOLD)
    )
    of_order = {"right_order": "Right order", "wrong_order": "Wrong order", "covers": "Covers f_c"}
    of_location = {"right_location": "Right location", "wrong_location": "Wrong location"}
    of_location["right_law"] = "Right law"
    return [
        _table("calibration", list(zip(paper, audit, strict=True)), of_order),
        _table("calibration-thresholds", [(each,) for each in thresholds], of_location),
    ]


def _table(name: str, groups: Sequence[tuple[ErrorRates, ...]], more: dict[str, str]) -> Table:
    columns, rows = {"supported": "Supported", "rejected": "Rejected"} | more, []
    for group in groups:
        shares = ([getattr(each, key) for each in group] for key in columns)
        texts = (" / ".join(f"{x:.1%}" for x in cell if x is not None) for cell in shares)
        rows.append([group[0].system, group[0].truth, str(group[0].samples), *texts])
    return Table(name, ["System", "Truth", "Samples", *columns.values()], rows)


def _share(outcomes: Sequence[str], *wanted: str) -> float:
    return sum(outcome in wanted for outcome in outcomes) / len(outcomes)

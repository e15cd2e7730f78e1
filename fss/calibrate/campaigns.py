"""Whole campaigns on systems whose truth is known: their error rates, and what they save."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fss.advice import moves, rounds
from fss.advice.scope import Design, SampleScope
from fss.advice.situation import Situation
from fss.calibrate.error_rates import stream
from fss.calibrate.system import Sampled, System, YesOrNoSystem
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.report.formats import Table
from fss.verdict.conclusions import Threshold
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit
from observables.support import cores

BUDGET = 2
"""A campaign may draw this many times the samples of the system's fixed grid."""


@dataclass(frozen=True)
class CampaignRates:
    system: str
    truth: str
    samples: int
    """In each cell of the fixed grid."""
    supported: float
    rejected: float
    wrong_location: float | None
    rounds: float
    spent: float
    """The mean of the samples drawn, over the fixed grid's."""
    for_equal_precision: float | None
    """The samples with which a campaign's midpoints are as good as the grid's, over the grid's."""


class _Replicate(NamedTuple):
    answer: str
    rounds: int
    samples: int
    threshold: Threshold | None = None
    fixed: Threshold | None = None


def run(
    system: Sampled, count: int, random: np.random.Generator, rules: Rules
) -> tuple[Situation, int]:
    """The campaign as it ends, and its number of rounds."""
    scope = SampleScope(_fixed_grid(system, count))
    dimension = system.dimension if isinstance(system, System) else None
    question: rounds.Question = "transition" if isinstance(system, System) else "threshold"
    step: moves.Step | rounds.Ending = moves.start(scope)
    design, parts, number = Design(), [], 0
    while isinstance(step, moves.Step):
        for (size, control), seeds in step.design.seeds.items():
            if len(new := np.arange(design.seeds.get((size, control), 0), seeds)):
                values = system.sampler(random, int(size), control, len(new))
                parts.append(np.broadcast_arrays(size, control, new, values))
        rows = pd.DataFrame(np.hstack(parts).T, columns=["size", "control", "seed", "value"])
        design, number = step.design, number + 1
        found = Situation(Grid("", rows, Columns(), is_campaign=True), scope, rules, dimension)
        if question == "transition":
            found.outcomes = None  # A few samples of a magnet may all be 0 or 1.
        step = rounds.next_round(found, question, BUDGET * scope.asked.total - design.total)
    return found, number


def measure(
    systems: Sequence[Sampled], replicates: int, counts: list[int], seed: int, rules: Rules
) -> Iterator[CampaignRates]:
    for system in systems:
        for count in counts:
            arguments = [(system, count, seed, rules, number) for number in range(replicates)]
            yield _rates(system, count, cores.map_over(_replicate, arguments))


def as_tables(rates: list[CampaignRates]) -> list[Table]:
    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.0%}"

    header = ["System", "Truth", "Samples", "Supported", "Rejected", "Wrong location", "Rounds"]
    rows = [
        [
            *(x.system, x.truth, str(x.samples)),
            *map(percent, (x.supported, x.rejected, x.wrong_location)),
            f"{x.rounds:.1f}",
            *map(percent, (x.spent, x.for_equal_precision)),
        ]
        for x in rates
    ]
    return [Table("calibration-campaigns", [*header, "Spent", "For equal precision"], rows)]


def _fixed_grid(system: Sampled, count: int) -> Design:
    cells = ((float(size), float(x)) for size in system.sizes for x in system.controls_at(size))
    return Design(dict.fromkeys(cells, count))


def _replicate(system: Sampled, count: int, seed: int, rules: Rules, number: int) -> _Replicate:
    random = stream(system, seed, count, number)
    found, rounds_run = run(system, count, random, rules)
    if isinstance(system, System):
        return _Replicate(found.analysis.verdict.audit.transition, rounds_run, found.design.total)
    fixed = ThresholdFit.of(Study.of(system.sample(random, count), rules)).verdict
    return _Replicate(found.threshold.sharp, rounds_run, found.design.total, found.threshold, fixed)


def _rates(system: Sampled, count: int, found: list[_Replicate]) -> CampaignRates:
    answers = np.array([each.answer for each in found])
    spent = np.array([each.samples for each in found]) / _fixed_grid(system, count).total
    truth, wrong, equal = getattr(system, "order", None) or "none", None, None
    if isinstance(system, YesOrNoSystem):
        truth = f"{'sharp' if system.is_sharp else 'coarse'}, {system.location}"
        right = (system.location, "inconclusive")
        wrong = float(np.mean([x.threshold.location not in right for x in found if x.threshold]))
        equal = _for_equal_precision(found, spent)
    supported, rejected = (float(np.mean(answers == x)) for x in ("supported", "rejected"))
    mean_rounds = float(np.mean([each.rounds for each in found]))
    return CampaignRates(
        system.name, truth, count, supported, rejected, wrong, mean_rounds, spent.mean(), equal
    )


def _for_equal_precision(found: list[_Replicate], spent: np.ndarray) -> float:
    """Errors are in widths, from the fixed grids' mean, and their squares go as 1 / samples."""

    def table(thresholds: list[Threshold | None], name: str) -> pd.DataFrame:
        located = (each.located for each in thresholds if each)
        return pd.DataFrame([{x.size: getattr(x, name).value for x in own} for own in located])

    fixed = [each.fixed for each in found]
    theirs, widths = table(fixed, "midpoint"), table(fixed, "width").median()
    ours = table([each.threshold for each in found], "midpoint")
    squares = (((ours - theirs.mean()) / widths) ** 2).mul(spent, axis=0).mean()
    return float(squares.mean() / (theirs.var() / widths**2).mean())

"""Whole campaigns on systems whose truth is known: do repeated looks inflate the error rates?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fss.advice import proposals, rounds
from fss.advice.proposals import Proposal
from fss.advice.scope import Design, SampleScope
from fss.advice.situation import Situation
from fss.calibrate.error_rates import stream
from fss.calibrate.system import Sampled, System, YesOrNoSystem
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.report.formats import Table
from fss.verdict.rules import Rules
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


class Replicate(NamedTuple):
    answer: str
    location: str | None
    rounds: int
    spent: float


def run(
    system: Sampled,
    asked: Design,
    random: np.random.Generator,
    rules: Rules,
    choose: Callable[[Situation], Proposal | rounds.Ending],
) -> tuple[Situation, int]:
    """The campaign as it ends, and its number of rounds."""
    scope, dimension = SampleScope(asked), system.dimension if isinstance(system, System) else None
    step: Proposal | rounds.Ending = proposals.start(scope)
    design, parts, number = Design(), [], 0
    while isinstance(step, Proposal):
        for (size, control), seeds in step.design.seeds.items():
            if len(new := np.arange(design.seeds.get((size, control), 0), seeds)):
                values = system.sampler(random, int(size), control, len(new))
                parts.append(np.broadcast_arrays(size, control, new, values))
        rows = pd.DataFrame(np.hstack(parts).T, columns=["size", "control", "seed", "value"])
        design, number = step.design, number + 1
        found = Situation(Grid("", rows, Columns(), is_campaign=True), scope, rules, dimension)
        if isinstance(system, System):
            found.outcomes = None  # A few samples of a magnet may all be 0 or 1.
        step = choose(found)
    return found, number


def replicate(system: Sampled, count: int, seed: int, rules: Rules, number: int) -> Replicate:
    cells = ((float(size), float(x)) for size in system.sizes for x in system.controls_at(size))
    asked = Design(dict.fromkeys(cells, count))
    question: rounds.Question = "transition" if isinstance(system, System) else "threshold"

    def choose(found: Situation) -> Proposal | rounds.Ending:
        return rounds.next_round(found, question, BUDGET * asked.total - found.design.total)

    found, taken = run(system, asked, stream(system, seed, count, number), rules, choose)
    spent = found.design.total / asked.total
    if isinstance(system, System):
        return Replicate(found.analysis.verdict.audit.transition, None, taken, spent)
    return Replicate(found.threshold.sharp, found.threshold.location, taken, spent)


def measure(
    systems: Sequence[Sampled], replicates: int, counts: list[int], seed: int, rules: Rules
) -> Iterator[CampaignRates]:
    for system in systems:
        for count in counts:
            arguments = [(system, count, seed, rules, number) for number in range(replicates)]
            yield _rates(system, count, pd.DataFrame(cores.map_over(replicate, arguments)))


def as_tables(rates: list[CampaignRates]) -> list[Table]:
    header = ["System", "Truth", "Samples", "Supported", "Rejected", "Wrong location"]
    rows = []
    for each in rates:
        shares = (each.supported, each.rejected, each.wrong_location)
        texts = ["" if share is None else f"{share:.1%}" for share in shares]
        costs = [f"{each.rounds:.1f}", f"{each.spent:.0%}"]
        rows.append([each.system, each.truth, str(each.samples), *texts, *costs])
    return [Table("calibration-campaigns", [*header, "Rounds", "Spent"], rows)]


def _rates(system: Sampled, count: int, found: pd.DataFrame) -> CampaignRates:
    truth: str = system.order if isinstance(system, System) and system.order else "none"
    wrong = None
    if isinstance(system, YesOrNoSystem):
        truth = f"{'sharp' if system.is_sharp else 'coarse'}, {system.location}"
        wrong = float(1 - found["location"].isin((system.location, "inconclusive")).mean())
    supported, rejected = (float(found["answer"].eq(x).mean()) for x in ("supported", "rejected"))
    taken, spent = float(found["rounds"].mean()), float(found["spent"].mean())
    return CampaignRates(system.name, truth, count, supported, rejected, wrong, taken, spent)

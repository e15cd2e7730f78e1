"""The error rates of whole campaigns, which show whether repeated looks inflate them."""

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
    """The results of many campaigns on one system. The rates are shares of all replicates."""

    system: str
    truth: str
    samples: int
    """The number of samples in each cell of the fixed grid."""
    supported: float
    rejected: float
    wrong_location: float | None
    """How often a moving threshold was called fixed, or the reverse. None for a transition."""
    rounds: float
    """The mean number of rounds."""
    spent: float
    """The mean number of samples drawn, as a share of the fixed grid's."""


class Replicate(NamedTuple):
    """How one simulated campaign ended."""

    answer: str
    """The verdict on the transition or, for a yes-or-no system, on the threshold's sharpness."""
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
    """Simulate a campaign, and return its last situation and its number of rounds.

    `choose` is the policy, which gives the next proposal or an ending after each round.
    """
    scope, dimension = SampleScope(asked), system.dimension if isinstance(system, System) else None
    proposal: Proposal | rounds.Ending = proposals.start(scope)
    design, parts, number = Design(), [], 0
    while isinstance(proposal, Proposal):
        for (size, control), seeds in proposal.design.seeds.items():
            if len(new := np.arange(design.seeds.get((size, control), 0), seeds)):
                values = system.sampler(random, int(size), control, len(new))
                parts.append(np.broadcast_arrays(size, control, new, values))
        rows = pd.DataFrame(np.hstack(parts).T, columns=["size", "control", "seed", "value"])
        design, number = proposal.design, number + 1
        grid = Grid("", rows, Columns(), is_campaign=True)
        is_magnet = isinstance(system, System)  # A few samples of a magnet may all be 0 or 1.
        situation = Situation(grid, scope, rules, dimension, ignore_outcomes=is_magnet)
        proposal = choose(situation)
    return situation, number


def replicate(system: Sampled, count: int, seed: int, rules: Rules, number: int) -> Replicate:
    """Simulate one campaign, whose budget is `BUDGET` times a grid of `count` samples a cell."""
    cells = ((float(size), float(x)) for size in system.sizes for x in system.controls_at(size))
    asked = Design(dict.fromkeys(cells, count))
    question: rounds.Question = "transition" if isinstance(system, System) else "threshold"

    def choose(situation: Situation) -> Proposal | rounds.Ending:
        return rounds.next_round(situation, question, BUDGET * asked.total - situation.design.total)

    situation, taken = run(system, asked, stream(system, seed, count, number), rules, choose)
    spent = situation.design.total / asked.total
    if isinstance(system, System):
        return Replicate(situation.analysis.verdict.audit.transition, None, taken, spent)
    return Replicate(situation.threshold.sharp, situation.threshold.location, taken, spent)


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


def _rates(system: Sampled, count: int, replicates: pd.DataFrame) -> CampaignRates:
    truth: str = system.order if isinstance(system, System) and system.order else "none"
    wrong = None
    if isinstance(system, YesOrNoSystem):
        truth = f"{'sharp' if system.is_sharp else 'coarse'}, {system.location}"
        wrong = float(1 - replicates["location"].isin((system.location, "inconclusive")).mean())
    supported, rejected = (
        float(replicates["answer"].eq(x).mean()) for x in ("supported", "rejected")
    )
    taken, spent = float(replicates["rounds"].mean()), float(replicates["spent"].mean())
    return CampaignRates(system.name, truth, count, supported, rejected, wrong, taken, spent)

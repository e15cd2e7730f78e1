"""The error rates of whole campaigns, which show whether repeated looks inflate them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fss.advice import proposals, rounds
from fss.advice.proposals import Proposal
from fss.advice.situation import Situation
from fss.calibrate import learners
from fss.calibrate.learners import Learner
from fss.calibrate.simulation import Simulation
from fss.calibrate.system import Sampled, System, YesOrNoSystem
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
    """The number of samples in each cell of the fixed grid. A learner has none, and gets 0."""
    supported: float
    rejected: float
    wrong_location: float | None
    """How often a moving threshold was called fixed, or the reverse. None for a transition."""
    rounds: float
    """The mean number of rounds."""
    spent: float
    """The mean number of samples drawn, as a share of the fixed grid's or a learner's budget."""
    decided: float
    """How often the campaign ended as `decided`."""
    settled: float | None
    """How often a learner's every size had trained until its true shift was negligible."""
    falsely_settled: float | None
    """How often it had not, although the verdict said that it had converged."""


class Replicate(NamedTuple):
    """How one simulated campaign ended."""

    answer: str
    """The verdict on the transition or, for a yes-or-no system, on the threshold's sharpness."""
    location: str | None
    rounds: int
    spent: float
    ending: rounds.Ending
    is_settled: bool
    time: str | None


def run(
    simulation: Simulation, choose: Callable[[Situation], Proposal | rounds.Ending]
) -> tuple[Situation, int, rounds.Ending]:
    """Simulate a campaign, and return its last situation, its number of rounds and its ending.

    `choose` is the policy, which gives the next proposal or an ending after each round.
    """
    proposal: Proposal | rounds.Ending = proposals.start(simulation.scope)
    number = 0
    while isinstance(proposal, Proposal):
        situation, number = simulation.after(proposal.design), number + 1
        proposal = choose(situation)
    return situation, number, proposal


def replicate(
    system: Sampled | Learner, count: int, seed: int, rules: Rules, number: int
) -> Replicate:
    """Simulate one campaign, whose budget is `BUDGET` times a grid of `count` samples a cell.

    A learner's budget is `learners.SEEDS` instead.
    """
    simulation = Simulation.of(system, count, (seed, count, number), rules, is_campaign=True)
    whole = learners.SEEDS if isinstance(system, Learner) else simulation.scope.asked.total
    budget = whole if isinstance(system, Learner) else BUDGET * whole

    def choose(situation: Situation) -> Proposal | rounds.Ending:
        return rounds.next_round(situation, simulation.question, budget - situation.design.total)

    situation, taken, ending = run(simulation, choose)
    shifts = (learners.true_shift(*each) for each in situation.design.steps.items())
    course = taken, situation.design.total / whole, ending
    is_settled = all(shift < rules.negligible_shift for shift in shifts)
    if isinstance(system, System):
        return Replicate(situation.analysis.verdict.audit.transition, None, *course, True, None)
    verdict = situation.threshold
    return Replicate(verdict.sharp, verdict.location, *course, is_settled, verdict.time)


def measure(
    systems: Sequence[Sampled | Learner],
    replicates: int,
    counts: list[int],
    seed: int,
    rules: Rules,
) -> Iterator[CampaignRates]:
    for system in systems:
        for count in [0] if isinstance(system, Learner) else counts:
            arguments = [(system, count, seed, rules, number) for number in range(replicates)]
            yield _rates(system, count, pd.DataFrame(cores.map_over(replicate, arguments)))


def as_tables(rates: list[CampaignRates]) -> list[Table]:
    header = ["System", "Truth", "Samples", "Supported", "Rejected", "Wrong location", "Decided"]
    header += ["Settled", "Falsely settled", "Rounds", "Spent"]
    rows = []
    for x in rates:
        shares = (x.supported, x.rejected, x.wrong_location, x.decided, x.settled)
        texts = ["" if share is None else f"{share:.1%}" for share in (*shares, x.falsely_settled)]
        costs = [f"{x.rounds:.1f}", f"{x.spent:.0%}"]
        rows.append([x.system, x.truth, str(x.samples or ""), *texts, *costs])
    return [Table("calibration-campaigns", header, rows)]


def _rates(system: Sampled | Learner, count: int, replicates: pd.DataFrame) -> CampaignRates:
    truth: str = system.order if isinstance(system, System) and system.order else "none"
    wrong = settled = falsely_settled = None
    if isinstance(system, YesOrNoSystem | Learner):
        truth = f"{'sharp' if system.is_sharp else 'coarse'}, {system.location}"
        wrong = float(1 - replicates["location"].isin((system.location, "inconclusive")).mean())
    if isinstance(system, Learner):
        settled = float(replicates["is_settled"].mean())
        falsely_settled = float(
            np.mean(~replicates["is_settled"] & replicates["time"].eq("converged"))
        )
    supported, rejected = (
        float(replicates["answer"].eq(x).mean()) for x in ("supported", "rejected")
    )
    taken, spent = float(replicates["rounds"].mean()), float(replicates["spent"].mean())
    decided = float(replicates["ending"].eq("decided").mean())
    return CampaignRates(
        *(system.name, truth, count, supported, rejected, wrong, taken, spent),
        *(decided, settled, falsely_settled),
    )

"""How the chances that the report's advice quotes compare with what then happens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from fss.advice import next_step, proposals, rounds
from fss.advice.proposals import Proposal
from fss.advice.scope import Design
from fss.calibrate.learners import Learner
from fss.calibrate.simulation import Simulation
from fss.calibrate.system import Sampled
from fss.report.formats import Table
from fss.verdict.rules import Rules
from observables.support import cores

_BANDS = {"Under 50%": (0, 0.5), "50% to under 80%": (0.5, 0.8), "80% or more": (0.8, math.inf)}


@dataclass(frozen=True)
class Forecasts:
    """The advised steps of one system, or of all systems in one band of quoted chances."""

    group: str
    steps: int
    """The number of steps for which a chance was quoted. Each comes from another replicate."""
    quoted: float
    """Their mean chance."""
    decided: float
    """The share of them that decided their target."""


def replicate(
    system: Sampled | Learner, count: int, seed: int, rules: Rules, number: int
) -> tuple[float, bool] | None:
    """Take an advised step, and return its quoted chance and whether it decided its target.

    The study begins as the system's fixed grid, or for a learner as a campaign does, and first
    takes any steps that only prepare. Returns None if no chance is then quoted.
    """
    simulation = Simulation.of(system, count, (seed, count, number), rules, is_campaign=False)
    scope = simulation.scope
    step: Proposal | rounds.Ending = (
        proposals.start(scope) if isinstance(system, Learner) else Proposal(scope.asked, ())
    )
    while isinstance(step, Proposal) and step.target in ("midpoints", "time"):
        situation = simulation.after(step.design)
        step = rounds.next_round(situation, simulation.question, math.inf)
    advice = next_step.advise_on(situation, simulation.question)
    if advice is None or advice.chance is None:
        return None
    cells = {(x["size"], x["control"]): int(x["samples"]) for x in advice.cells}
    after = simulation.after(Design(cells, situation.design.steps))
    verdict = after.analysis.verdict.audit if advice.target == "transition" else after.threshold
    return advice.chance, getattr(verdict, advice.target) != "inconclusive"


def measure(
    systems: Sequence[Sampled | Learner],
    replicates: int,
    counts: list[int],
    seed: int,
    rules: Rules,
) -> Iterator[Forecasts]:
    """Yield the comparison for each system, and then for each band of chances."""
    rows = []
    for system in systems:
        for count in [0] if isinstance(system, Learner) else counts:
            arguments = [(system, count, seed, rules, number) for number in range(replicates)]
            rows += [(system.name, *x) for x in cores.map_over(replicate, arguments) if x]
    steps = pd.DataFrame(rows, columns=["system", "chance", "decided"])
    groups = dict(list(steps.groupby("system", sort=False)))
    groups |= {name: steps[steps["chance"].between(*x, "left")] for name, x in _BANDS.items()}
    for name, own in groups.items():
        if len(own):
            yield Forecasts(
                name, len(own), float(own["chance"].mean()), float(own["decided"].mean())
            )


def as_tables(rates: list[Forecasts]) -> list[Table]:
    rows = [[x.group, str(x.steps), f"{x.quoted:.0%}", f"{x.decided:.0%}"] for x in rates]
    return [Table("calibration-forecasts", ["Steps of", "Number", "Quoted", "Decided"], rows)]

"""How a campaign's midpoints, from a third of a fixed grid's samples, compare with the grid's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fss.advice import proposals, rounds
from fss.advice.proposals import Proposal
from fss.advice.scope import Design, SampleScope
from fss.advice.situation import Situation
from fss.calibrate import campaigns
from fss.calibrate.error_rates import stream
from fss.calibrate.simulation import Simulation
from fss.calibrate.system import Sampled
from fss.report.formats import Table
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit
from observables.support import cores

SHARE = 1 / 3
"""The share of the fixed grid's samples that the campaign may draw."""


@dataclass(frozen=True)
class Precision:
    """The errors of the midpoints of one system, from a fixed grid and from a campaign."""

    system: str
    samples: int
    """The number of samples in each cell of the fixed grid."""
    fixed_error: float
    """The root mean square error of the grid's midpoints, divided by the threshold's width."""
    campaign_error: float
    """The campaign's error. For both, the truth is the grid's mean over the replicates."""
    spent: float
    """The campaign's mean number of samples, as a share of the grid's."""
    for_equal_precision: float
    """The share at which it would match the grid, if squared errors go as 1 / samples."""
    in_the_rise: float
    """The mean of 4 q (1 − q) over the grid, where q is a cell's share of yeses.

    A sample at the midpoint counts 1, so no design can match the grid with much under this share.
    """


def measure(
    systems: Sequence[Sampled], replicates: int, counts: list[int], seed: int, rules: Rules
) -> Iterator[Precision]:
    for system in systems:
        for count in counts:
            arguments = [(system, count, seed, rules, number) for number in range(replicates)]
            midpoints = pd.concat(cores.map_over(replicate, arguments))
            by_size = midpoints.groupby(level=0)
            truth, width = by_size["fixed"].mean(), by_size["width"].median()
            fixed = float((by_size["fixed"].var() / width**2).mean())
            squares = ((midpoints["campaign"] - truth) ** 2).groupby(level=0).mean()
            campaign, spent = float((squares / width**2).mean()), float(midpoints["spent"].mean())
            rise = float(midpoints["in_the_rise"].mean())
            yield Precision(
                system.name, count, fixed**0.5, campaign**0.5, spent, spent * campaign / fixed, rise
            )


def replicate(system: Sampled, count: int, seed: int, rules: Rules, number: int) -> pd.DataFrame:
    """Run one campaign and one fixed grid, and return their midpoints with a row for each size.

    The campaign does not stop for a decision, only for its budget.
    """
    controls, random = _one_list_of_controls(system), stream(system, seed, count, number)
    asked = Design({(float(size), float(x)): count for size in system.sizes for x in controls})

    def choose(situation: Situation) -> Proposal | rounds.Ending:
        if situation.unlocated or len(situation.design.sizes) < len(system.sizes):
            return rounds.next_round(situation, "threshold", np.inf)
        candidates = (proposals.measure(situation, "location", x) for x in (2, 1.6, 1.3, 1.1))
        fitting = (
            x for x in candidates if situation.design.total < x.design.total <= SHARE * asked.total
        )
        return next(fitting, "budget")

    def near(size: int) -> np.ndarray:
        """Keep the controls near this size's own. Farther ones give all yes or all no."""
        usual = system.controls_at(size)
        return controls[(controls >= usual.min() / 2) & (controls <= 2 * usual.max())]

    situation, *_ = campaigns.run(Simulation(system, SampleScope(asked), random, rules), choose)
    samples = Sampled(system.name, system.sampler, system.sizes, near).sample(random, count)
    fixed = ThresholdFit.of(Study.of(samples, rules, independent=True)).verdict.located
    columns = {
        "fixed": {x.size: x.midpoint.value for x in fixed if x.midpoint},
        "width": {x.size: x.width.value for x in fixed if x.width},
        "campaign": {x.size: x.midpoint.value for x in situation.threshold.located if x.midpoint},
    }
    in_the_rise = sum(4 * cell.values.var(ddof=1) for cell in samples.cells) / len(asked.seeds)
    spent = situation.design.total / asked.total
    return pd.DataFrame(columns).assign(spent=spent, in_the_rise=in_the_rise)


def as_tables(rates: list[Precision]) -> list[Table]:
    header = ["System", "Samples", "Grid's error", "Campaign's error", "Spent"]
    rows = [
        [
            *(x.system, str(x.samples), f"{x.fixed_error:.3f}", f"{x.campaign_error:.3f}"),
            *(f"{share:.0%}" for share in (x.spent, x.for_equal_precision, x.in_the_rise)),
        ]
        for x in rates
    ]
    return [Table("calibration-precision", [*header, "For equal precision", "In the rise"], rows)]


def _one_list_of_controls(system: Sampled) -> np.ndarray:
    """Return controls that all sizes share, as in a sweep that does not know its answer.

    They span the controls of every size, and are as dense on a logarithmic axis.
    """
    if not callable(system.controls):
        return system.controls
    by_size = [system.controls_at(size) for size in system.sizes]
    spacing = np.mean([np.log(each.max() / each.min()) / (len(each) - 1) for each in by_size])
    low, high = np.min(by_size), np.max(by_size)
    return np.geomspace(low, high, 1 + round(np.log(high / low) / spacing))

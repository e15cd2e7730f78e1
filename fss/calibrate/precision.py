"""How a campaign's midpoints, from a third of a fixed grid's samples, compare with the grid's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fss.advice import proposals, rounds
from fss.advice.proposals import Proposal
from fss.advice.scope import Design
from fss.advice.situation import Situation
from fss.calibrate import campaigns
from fss.calibrate.error_rates import stream
from fss.calibrate.system import Sampled
from fss.report.formats import Table
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit
from observables.support import cores

SHARE = 1 / 3


@dataclass(frozen=True)
class Precision:
    system: str
    samples: int
    fixed_error: float
    """This and the next are root mean squares over sizes and replicates, in widths."""
    campaign_error: float
    spent: float
    for_equal_precision: float
    """The share of the grid's samples that matches it, if squared errors go as 1 / samples."""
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
            found = pd.concat(cores.map_over(replicate, arguments))
            by_size = found.groupby(level=0)
            truth, width = by_size["fixed"].mean(), by_size["width"].median()
            fixed = float((by_size["fixed"].var() / width**2).mean())
            squares = ((found["campaign"] - truth) ** 2).groupby(level=0).mean()
            ours, spent = float((squares / width**2).mean()), float(found["spent"].mean())
            rise = float(found["in_the_rise"].mean())
            yield Precision(
                system.name, count, fixed**0.5, ours**0.5, spent, spent * ours / fixed, rise
            )


def replicate(system: Sampled, count: int, seed: int, rules: Rules, number: int) -> pd.DataFrame:
    """A row for each size. The campaign does not stop for a decision, only for its budget."""
    controls, random = _one_list_of_controls(system), stream(system, seed, count, number)
    asked = Design({(float(size), float(x)): count for size in system.sizes for x in controls})

    def choose(found: Situation) -> Proposal | rounds.Ending:
        if found.unlocated or len(found.design.sizes) < len(system.sizes):
            return rounds.next_round(found, "threshold", np.inf)
        steps = (proposals.measure(found, factor) for factor in (2, 1.6, 1.3, 1.1))
        fitting = (x for x in steps if found.design.total < x.design.total <= SHARE * asked.total)
        return next(fitting, "budget")

    def near(size: int) -> np.ndarray:
        """Further away every outcome is the same, and some are slow to draw."""
        own = system.controls_at(size)
        return controls[(controls >= own.min() / 2) & (controls <= 2 * own.max())]

    found, _ = campaigns.run(system, asked, random, rules, choose)
    samples = Sampled(system.name, system.sampler, system.sizes, near).sample(random, count)
    fixed = ThresholdFit.of(Study.of(samples, rules, independent=True)).verdict.located
    columns = {
        "fixed": {x.size: x.midpoint.value for x in fixed if x.midpoint},
        "width": {x.size: x.width.value for x in fixed if x.width},
        "campaign": {x.size: x.midpoint.value for x in found.threshold.located if x.midpoint},
    }
    in_the_rise = sum(4 * cell.values.var(ddof=1) for cell in samples.cells) / len(asked.seeds)
    spent = found.design.total / asked.total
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
    """As in a sweep that does not know its answer. It spans every size's own, and is as dense."""
    if not callable(system.controls):
        return system.controls
    own = [system.controls_at(size) for size in system.sizes]
    step = np.mean([np.log(each.max() / each.min()) / (len(each) - 1) for each in own])
    low, high = np.min(own), np.max(own)
    return np.geomspace(low, high, 1 + round(np.log(high / low) / step))

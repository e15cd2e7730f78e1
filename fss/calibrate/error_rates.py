"""How often each rule set is right about the systems of `systems`."""

from dataclasses import dataclass

import numpy as np

from fss.calibrate.systems import SYSTEMS, System
from fss.report.formats import Table
from fss.verdict.analysis import Chain
from fss.verdict.conclusions import RuleSetVerdict, Verdict
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from observables.support import cores


@dataclass(frozen=True)
class Rates:
    """Shares of all replicates. The last three are None where there is no transition."""

    system: str
    truth: str
    samples: int
    rules: str
    supported: float
    rejected: float
    right_order: float | None
    wrong_order: float | None
    covers: float | None


def measure(replicates: int, counts: list[int], seed: int, rules: Rules) -> list[Rates]:
    rates = []
    for index, system in enumerate(SYSTEMS):
        for count in counts:
            arguments = ((index, count, seed, rules, number) for number in range(replicates))
            verdicts = cores.map_over(replicate, arguments)
            for name in ("paper", "audit"):
                rates.append(rates_of(system, count, name, [getattr(v, name) for v in verdicts]))
    return rates


def replicate(index: int, count: int, seed: int, rules: Rules, number: int) -> Verdict:
    system, random = SYSTEMS[index], np.random.default_rng([seed, index, count, number])
    return Chain.run(Study.of(system.sample(random, count), rules, system.dimension)).verdict


def rates_of(system: System, count: int, rules: str, verdicts: list[RuleSetVerdict]) -> Rates:
    transitions, orders = [v.transition for v in verdicts], [v.order for v in verdicts]
    total, right, wrong, covers = len(verdicts), None, None, None
    if system.order and system.critical is not None:
        right = orders.count(system.order) / total
        wrong = sum(order not in (system.order, "unresolved") for order in orders) / total
        intervals = [verdict.f_c for verdict in verdicts if verdict.f_c]
        covers = sum(bool(f_c.low <= system.critical <= f_c.high) for f_c in intervals) / total
    supported, rejected = (transitions.count(name) / total for name in ("supported", "rejected"))
    return Rates(
        system.name, system.order or "none", count, rules, supported, rejected, right, wrong, covers
    )


def as_table(rates: list[Rates]) -> Table:
    rows = []
    for paper, audit in zip(rates[::2], rates[1::2], strict=True):
        shares = [
            ""
            if getattr(paper, key) is None
            else f"{getattr(paper, key):.1%} / {getattr(audit, key):.1%}"
            for key in ("supported", "rejected", "right_order", "wrong_order", "covers")
        ]
        rows.append([paper.system, paper.truth, str(paper.samples), *shares])
    header = [
        "System",
        "Truth",
        "Samples",
        "Supported",
        "Rejected",
        "Right order",
        "Wrong order",
        "Covers f_c",
    ]
    return Table("calibration", header, rows)

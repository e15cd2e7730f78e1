"""The round that serves the audit, which needs both phases and not only the threshold."""

import math
from itertools import pairwise

import numpy as np

from fss.advice.situation import DesignBuilder, Proposal, Situation, doubled
from fss.verdict.audit.transition import FEWEST_AUDIT_SIZES, FEWEST_INDEPENDENT


def can_help(situation: Situation) -> bool:
    """Tell whether more data bear on the audit. They do not if the value misses grokking."""
    analysis = situation.analysis
    return not (analysis.verdict.audit.misses_grokking or analysis.main.audited.is_yes_or_no)


def propose(situation: Situation, factor: float, with_remedies: bool) -> Proposal | None:
    """Propose the user's whole grid, with `factor` times its median seeds in each cell.

    `with_remedies` also makes it wider, finer, larger or longer, if the audit asks for that.
    """
    design = situation.design
    scope = situation.scope
    remedies = situation.analysis.verdict.audit.remedies if with_remedies else ()
    if remedies == ("longer training",) and (proposal := doubled(design, scope)):
        return proposal
    unfit = set(design.sizes) - set(situation.rises) if situation.measured else set()
    sizes = sorted({*design.sizes, *scope.asked.sizes} - unfit)
    wants_a_size = len(sizes) < FEWEST_AUDIT_SIZES or remedies == ("larger sizes",)
    if with_remedies and wants_a_size and sizes and not unfit:
        sizes += filter(None, [scope.size_after(sizes[-1])])
    present = [design.seeds.get(cell, 0) for cell in scope.asked.seeds if cell[0] in sizes]
    seeds = max(FEWEST_INDEPENDENT, math.ceil(factor * np.median(present or [0])))
    builder = DesignBuilder(design, scope)
    for size in sizes:
        known = {*design.controls(size), *scope.asked.controls(size)}
        controls = sorted(known or scope.asked.controls(scope.asked.sizes[-1]))
        spacing = float(np.median(np.diff(controls))) if len(controls) > 1 else controls[0] / 8
        targets: list[float] = []
        if "wider grid" in remedies:
            targets += [controls[0] - steps * spacing for steps in (1, 2)]
            targets += [controls[-1] + steps * spacing for steps in (1, 2)]
        if "finer grid" in remedies:
            targets += _across_the_jump(situation, size)
        controls += [builder.control_near(size, x, abs(spacing) / 10) for x in targets]
        for control in controls:
            builder.raise_to(size, control, seeds)
    return builder.proposal()


def _across_the_jump(situation: Situation, size: float) -> list[float]:
    """Return the middles of the interval where the mean changes most, and of the two beside it."""
    curve = min(situation.analysis.main.study.curves, key=lambda curve: abs(curve.size - size))
    steepest = abs(curve.mean.diff()).argmax().value
    near = curve.controls[max(steepest - 1, 0) : steepest + 3]
    return [float(low + high) / 2 for low, high in pairwise(near)]

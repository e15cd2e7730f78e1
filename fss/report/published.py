"""The paper's own numbers (arXiv:2603.24746v1, Tables 1 and 2), to stand beside ours."""

import dataclasses

from fss.data.grids import Grid
from observables.experiment.condition import Condition
from observables.experiment.settings import SECTIONS

GRIDS = {
    "coarse": (
        [53, 59, 67, 79, 89, 97, 107, 113, 131, 149, 179, 211, 251],
        [percent / 100 for percent in range(15, 61, 5)],
    ),
    "near-critical": ([149, 179, 211, 251, 307, 397], [percent / 100 for percent in range(36, 47)]),
}

SEEDS = 50

# The headings of rows that the paper names more briefly, in ways that our own rows would confuse.
CROSSING = "Binder crossing f_c"
TRANSITION = "Transition, by the paper's rules"
ORDER = "Order, by the paper's rules"
MEAN_OF_ALL = "Mean of all crossings"
SPREAD_OF_ALL = "Spread of all crossings"

TABLE_1 = {
    "coarse": {
        CROSSING: "0.390",
        "Crossing spread": "0.057",
        "Crossing drift": "not significant",
        "ΔAIC": "11.4",
        "U₄ minimum, infinite size": "0.001 ± 0.157",
        TRANSITION: "supported",
        "Crossover null": "disfavoured",
        ORDER: "continuity-leaning",
    },
    "near-critical": {
        CROSSING: "0.418",
        "Crossing spread": "0.019",
        "Crossing drift": "not significant",
        "ΔAIC": "16.8",
        "U₄ minimum, infinite size": "−0.67 ± 0.11",
        "Seed bimodality": "absent",
        TRANSITION: "strengthened",
        "Crossover null": "strongly disfavoured",
        ORDER: "unresolved",
    },
}

TABLE_2 = {
    "add": {MEAN_OF_ALL: "0.411", SPREAD_OF_ALL: "0.057", "ΔAIC": "11.4"},
    "sub": {MEAN_OF_ALL: "0.465", SPREAD_OF_ALL: "0.064", "ΔAIC": "9.2"},
    "mul": {MEAN_OF_ALL: "0.431", SPREAD_OF_ALL: "0.071", "ΔAIC": "8.7"},
}

ASSUMED = {
    f"{section}.{field.name}": field.metadata["assumed"]
    for section in SECTIONS
    for field in dataclasses.fields(getattr(Condition, section))
}
"""For each setting, whether we had to assume its value because the paper does not state it."""


def has_grid(grid: Grid) -> bool:
    """Tell whether trained networks have the primes and fractions of one of the paper's grids."""
    has_axes = grid.training is not None and grid.training.has_usual_axes
    return has_axes and (grid.sizes, grid.controls) in GRIDS.values()


def has_doubtful_spread(grid: Grid) -> bool:
    """Tell whether this grid stands beside the spread that the paper gives in both its tables."""
    return table_1(grid) is TABLE_1["coarse"]


def grid_of(grid: Grid) -> str | None:
    """Return the name of the paper's grid that this one reproduces, or None.

    It must judge the HTC at the same sizes and controls, and change no setting that the paper
    states.
    """
    record = grid.training
    if (
        record is None
        or not record.judges_order_parameter
        or record.weight_decay != 1
        or not record.has_usual_axes
    ):
        return None
    if not all(ASSUMED[name] for name in record.settings or {}):
        return None
    return next((name for name, axes in GRIDS.items() if axes == (grid.sizes, grid.controls)), None)


def table_1(grid: Grid) -> dict[str, str] | None:
    """Return the column of the paper's Table 1 that matches this grid, if there is one."""
    return TABLE_1.get(grid_of(grid) or "") if grid.operation == "add" else None


def table_2(grid: Grid) -> dict[str, str] | None:
    """Return the entries of the paper's Table 2 that match this grid, if there are any."""
    return TABLE_2.get(grid.operation or "") if grid_of(grid) == "coarse" else None

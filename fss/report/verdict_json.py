"""The verdicts as `verdict.json`."""

import dataclasses
import json

from fss.advice.next_step import Advice
from fss.verdict.analysis import Analysis

FORMAT = 2


def as_json(analyses: list[Analysis], advice: dict[Analysis, Advice | None]) -> str:
    """Return the text of `verdict.json`, with each grid's verdict and advice."""
    grids = []
    for analysis in analyses:
        grid, verdict = analysis.grid, dataclasses.asdict(analysis.verdict)
        about = {"name": grid.name, "operation": grid.operation, "complete": grid.complete}
        missing = grid.training.missing if grid.training else []
        next_step = dataclasses.asdict(own) if (own := advice.get(analysis)) else None
        grids.append(about | {"missing": missing} | verdict | {"next": next_step})
    document = {"format": FORMAT, "grids": grids}
    return json.dumps(document, indent=1, allow_nan=False, ensure_ascii=False) + "\n"

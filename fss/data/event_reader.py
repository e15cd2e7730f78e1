"""Reading the scalars of a TensorBoard event file. This needs the extra `tensorboard`."""

from pathlib import Path

import pandas as pd
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.util import tensor_util


def read(path: Path) -> pd.DataFrame:
    """Return a table with the column `step` and one for each tag, in the order of writing."""
    rows: list[dict[str, float]] = []
    for event in LegacyEventFileLoader(str(path)).Load():
        for entry in event.summary.value:
            if entry.HasField("simple_value"):
                value = entry.simple_value
            elif entry.HasField("tensor") and not entry.tensor.tensor_shape.dim:
                value = tensor_util.make_ndarray(entry.tensor).item()
            else:
                continue
            if not isinstance(value, float) or entry.tag == "step":
                continue
            if not rows or rows[-1]["step"] != event.step or entry.tag in rows[-1]:
                rows.append({"step": event.step})
            # An event has single precision, in which 0.98 would lie above the mark of 0.98.
            rows[-1][entry.tag] = float(f"{value:.7g}")
    return pd.DataFrame(rows, index=range(1, len(rows) + 1))

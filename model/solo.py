"""An ensemble that steps and logs in this process."""

from collections.abc import Callable

import numpy as np

from model import device as devices
from model import evaluation
from model.ensemble import Ensemble
from model.own.observables import measure_observables

Log = dict[str, np.ndarray]


class Solo(Ensemble):
    """An ensemble that also takes its logs, and so offers the trainer all that a `Team` does."""

    def start_log(self, stop: Callable[[], bool]) -> Callable[[], Log] | None:
        """Queue a log, and return the function that finishes it, or None if `stop` came first."""
        measured = evaluation.measure(self, stop)
        if measured is None:
            return None
        arrived = devices.download(measured)
        custom = {}
        if functions := self.condition.observables.own_functions.values():
            weights = self.hold_weights(copy=False)()
            custom = measure_observables(self.condition, weights, functions)
        return lambda: evaluation.finish(self.condition, arrived()) | custom

    def end_first_stage(self) -> None:
        """Also measure whether the seeds have generalised, which every later log repeats."""
        super().end_first_stage()
        measured = evaluation.measure(self)
        assert measured is not None
        self.start_accuracy[: len(self.seeds)] = measured["test_accuracy"]

    def close(self) -> None:
        """Do nothing, since there are no processes to end."""

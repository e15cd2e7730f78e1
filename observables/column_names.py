"""The names that have a meaning in a sweep's tables and files, which no user's observable may take.

`fss.data` builds the tables from these names.
"""

SCALARS = (
    "train_loss",
    "train_accuracy",
    "test_loss",
    "test_accuracy",
    "weight_norm",
    "grad_norm",
    "htc",
    "fourier",
)
"""The built-in observables that have one number for each seed and log."""
CONDITION_KEYS = ["sweep", "variant", "operation", "p", "fraction", "weight_decay"]
SPECTRAL = ("spectral_entropy", "effective_rank", "participation_ratio", "top_mass")
TIMES = ("grok_step", "fit_step", "generalise_step")
"""The columns that hold the step of an event. They are empty where it never happened."""
START = "start"
"""The column that says whether a seed had a "random" or a "generalised" start."""
START_ACCURACY = "start_accuracy"
"""The held-out accuracy of a generalised start at the end of its first stage."""
COLLAPSED_SHARE = "collapsed_share"
"""The share of the logs that give a seed's final values in which an accuracy has collapsed."""
COLLAPSES = "collapse_count"
"""How often a seed's held-out accuracy collapsed after it had generalised."""
BAND = ("_low", "_median", "_high")
"""The endings of the columns that hold an accuracy's or a loss's spread over seeds."""
CAMPAIGN = "campaign"
"""The column that marks a seed table as a campaign's."""

_OF_SEEDS = ("seed", "steps", "phase", "complete", "settings", "key")
_OF_CONDITIONS = ("seeds", "state", "file", "file_state", "diverged")
_OF_GROKKING = ("grok_share", "grok_step_mean", "grok_step_median")
_OF_GRIDS = ("size", "control", "value", "f")
_OF_LOGS = ("step", "logs", "spectrum", "checkpoints", "power", "covariance")
_RESERVED = {
    *SCALARS,
    *CONDITION_KEYS,
    *SPECTRAL,
    *TIMES,
    START,
    START_ACCURACY,
    COLLAPSED_SHARE,
    COLLAPSES,
    CAMPAIGN,
    "test_accuracy_eighth",
    *_OF_SEEDS,
    *_OF_CONDITIONS,
    *_OF_GROKKING,
    *_OF_GRIDS,
    *_OF_LOGS,
}
_WITH_A_BAND = ("train_accuracy", "test_accuracy", "train_loss", "test_loss")
_EARLIER_VALUES = ("_half", "_quarter", "_previous")


def is_reserved(name: str) -> bool:
    """Tell whether this lower-case name is one of the above, or has the form of a derived one."""
    is_derived = name.startswith("htc_") or name.endswith(_EARLIER_VALUES)
    is_band = name.startswith(_WITH_A_BAND) and name.endswith(BAND)
    return is_derived or is_band or name in _RESERVED

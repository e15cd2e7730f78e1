"""The settings that a sweep's choice of network, optimiser, sampling or probe makes idle.

They are dropped, so that they make no new condition. But a request for something that the network
cannot do, such as dropout, is refused.
"""

from typing import Any

from observables.experiment import architectures
from observables.experiment.condition import Condition
from observables.experiment.pointers import is_pointer
from observables.support.errors import UserError

_OF_BUILT_IN_OPTIMISERS = ("betas", "eps", "decay", "momentum")


def paths(tables: dict[str, dict[str, Any]]) -> list[str]:
    """List the idle settings as `section.name`, given a sweep file's unchecked sections."""
    kind, training = tables["model"].get("kind", Condition.model.kind), tables["training"]
    idle = [f"model.{key}" for key in architectures.unused_settings(kind)]
    if str(training.get("sampling")).lower() == "full":
        idle.append("training.batch_size")
    if str(tables["data"].get("probe")).lower() == "fixed":
        idle.append("data.probe_share")
    if is_pointer(str(training.get("optimiser"))):
        idle += [f"training.{key}" for key in _OF_BUILT_IN_OPTIMISERS]
    return idle


def refuse_unmet(model: dict[str, Any]) -> None:
    """Raise `UserError` if this table [model] asks its kind of network for what it cannot do."""
    kind = str(model.get("kind", Condition.model.kind)).lower()
    if kind not in architectures.BUILT_IN:
        return
    unused = architectures.unused_settings(kind)
    if model.get("options"):
        raise UserError(
            f'[model.options] is for a class of your own, and kind = "{kind}" takes none'
        )
    if model.get("dropout") and "dropout" in unused:
        raise UserError(f'kind = "{kind}" has no dropout; use "mlp" or a class of your own')
    if model.get("layer_norm") is False and "layer_norm" in unused and "final_norm" not in unused:
        raise UserError(f'kind = "{kind}" cannot go without LayerNorm; use "decoder"')

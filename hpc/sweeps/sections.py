"""The settings that a sweep file's sections ask for, in each variant, scanned point and size.

A setting that the choice of network, optimiser, sampling or probe makes idle is dropped, so that it
makes no new condition. But a request for something that the network cannot do is refused.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hpc.sweeps import toml_file
from hpc.sweeps.letter_case import Table
from hpc.sweeps.own_code import OwnCode
from hpc.sweeps.sweep_file import SweepFile, lies_within, merged
from observables.column_names import is_reserved
from observables.experiment import architectures, protocols
from observables.experiment.condition import Condition
from observables.experiment.pointers import is_pointer
from observables.experiment.settings import BY_SIZE, GENERALISED, SECTIONS, check_init, default_of
from observables.support.errors import UserError

_NAMED_CODE = ("model.kind", "training.optimiser", "training.loss", "training.schedule")
"""The settings whose value is either a built-in name or FILE.py:NAME."""
_OF_BUILT_IN_OPTIMISERS = ("betas", "eps", "decay", "momentum")

Sections = dict[str, Table]
"""The unchecked tables of settings, by the names of their sections."""


def expand(
    keys: SweepFile, sizes: Sequence[int], code: OwnCode
) -> Iterator[tuple[str, dict[int, Table]]]:
    """Yield each variant's name with its checked settings by size, at each scanned point."""
    scanned_values = [sorted(set(values)) for values in keys.scan.values()]
    for variant, overrides in keys.all_variants.items():
        where = f"variant {variant}, " if variant else ""
        for point in itertools.product(*scanned_values):
            sections = _sections_at(keys, overrides, point)
            if "kind" in overrides.get("model", {}):
                # What the sweep gives for its own kind of network need not suit this one.
                _refuse_unmet(overrides["model"])
                _drop_init_of_another_kind(sections["model"])
            else:
                _refuse_unmet(sections["model"])
            _refuse_idle_position_std(sections["model"], overrides.get("model", {}))
            names_optimiser = "optimiser" in overrides.get("training", {})
            _refuse_idle_options(overrides["training"] if names_optimiser else sections["training"])
            yield variant, _check_each_size(keys, sections, sizes, where, code)


def paths_by_size(grids: Iterable[SweepFile]) -> dict[str, tuple[str, ...]]:
    """Return for each variant the settings that a table of sizes gives, or that grids differ in."""
    given: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for grid in grids:
        for variant, overrides in grid.all_variants.items():
            for path in BY_SIZE:
                section, name = path.split(".")
                if section == "start" and GENERALISED not in grid.all_starts:
                    continue
                table = getattr(grid, section) | overrides.get(section, {})
                given[variant][path].append(table.get(name, default_of(path)))
    return {
        variant: tuple(path for path, values in by_path.items() if _varies(values))
        for variant, by_path in given.items()
    }


def _varies(values: list[Any]) -> bool:
    return any(isinstance(value, dict) or value != values[0] for value in values)


def _sections_at(keys: SweepFile, overrides: Table, point: Sequence[float]) -> Sections:
    """Lay a scanned point over a variant, that over the sweep, and that over its protocol."""
    sections = {name: merged(getattr(keys, name), overrides.get(name, {})) for name in SECTIONS}
    for path, value in protocols.SETTINGS[keys.protocol].items():
        section, name = path.split(".")
        sections[section].setdefault(name, value)
    for path, value in zip(keys.scan, point, strict=True):
        section, name, *option = path.split(".", 2)
        scanned = {option[0]: value} if option else value
        sections[section] = merged(sections[section], {name: scanned})
    return sections


def _check_each_size(
    keys: SweepFile, sections: Sections, sizes: Sequence[int], where: str, code: OwnCode
) -> dict[int, Table]:
    """Check the settings of each size. They differ only where one is a table of sizes."""
    tables_of_sizes = {}
    for path in BY_SIZE:
        section, name = path.split(".")
        if isinstance(sections[section].get(name), dict):
            tables_of_sizes[path] = sections[section][name]
    if not tables_of_sizes:
        return dict.fromkeys(sizes, _check(keys, sections, where, code))
    by_size = {}
    for size in sizes:
        at_size = {section: dict(table) for section, table in sections.items()}
        for path, table in tables_of_sizes.items():
            section, name = path.split(".")
            at_size[section][name] = _value_at(table, size, f"{where}[{path}]")
        by_size[size] = _check(keys, at_size, where, code)
    return by_size


def _value_at(table: Table, size: int, heading: str) -> Any:
    for key in table:
        if not key.isdecimal():
            raise UserError(f"{heading} has a number for each size, and {key!r} is no size")
    if str(size) not in table:
        raise UserError(f"{heading} has no number for the size {size}")
    return table[str(size)]


def _check(keys: SweepFile, sections: Sections, where: str, code: OwnCode) -> Table:
    """Turn the tables into a condition's settings, by section. It changes `sections`."""
    for path in _NAMED_CODE:
        section, name = path.split(".")
        value = sections[section].get(name)
        if isinstance(value, str) and is_pointer(value):
            sections[section][name] = str(code.pin(value))
    _drop_idle_settings(keys, sections, where)
    if sections["model"].get("dropout") == 0:
        code.check_can_go_without_dropout(str(sections["model"].get("kind")))
    custom = sections["observables"].get("custom")
    if isinstance(custom, list):
        sections["observables"]["custom"] = _pin_observables(custom, code)
    if GENERALISED in keys.all_starts and not any(sections["start"].values()):
        raise UserError(
            f'{where}a "{GENERALISED}" start needs the table [start], with the fraction and '
            "the steps of its first stage"
        )
    settings = {}
    for section, table in sections.items():
        kind = type(getattr(Condition, section))
        settings[section] = toml_file.validate(kind, table, f"{where}[{section}] ")
    return settings


def _drop_idle_settings(keys: SweepFile, sections: Sections, where: str) -> None:
    for path in _idle_paths(sections):
        for scanned in keys.scan:
            if lies_within(scanned, path):
                raise UserError(
                    f"{where}[scan] {scanned} has no effect on this network, optimiser, "
                    "sampling or probe"
                )
        section, name = path.split(".")
        sections[section].pop(name, None)


def _idle_paths(sections: Sections) -> list[str]:
    kind = sections["model"].get("kind", Condition.model.kind)
    training = sections["training"]
    idle = [f"model.{name}" for name in architectures.unused_settings(kind)]
    if sections["model"].get("init") == "normal":
        idle.append("model.position_std")
    if training.get("sampling") == "full":
        idle.append("training.batch_size")
    if sections["data"].get("probe") == "fixed":
        idle.append("data.probe_share")
    if is_pointer(str(training.get("optimiser"))):
        idle += [f"training.{name}" for name in _OF_BUILT_IN_OPTIMISERS]
    else:
        idle.append("training.options")
    return idle


def _refuse_unmet(model: Table) -> None:
    """Raise `UserError` if this table [model] asks its kind of network for what it cannot do."""
    kind = str(model.get("kind", Condition.model.kind))
    if not _is_kind(kind):
        return
    unused = architectures.unused_settings(kind)
    check_init(kind, model.get("init", Condition.model.init))
    # The quadratic network has no biases to leave out.
    if model.get("biases") == "feedforward" and "biases" in unused and kind != "quadratic":
        raise UserError(f'kind = "{kind}" cannot take biases = "feedforward"; use "decoder"')
    if is_pointer(kind):
        return
    if model.get("options"):
        raise UserError(
            f'[model.options] is for a class of your own, and kind = "{kind}" takes none'
        )
    if model.get("dropout") and "dropout" in unused:
        raise UserError(f'kind = "{kind}" has no dropout; use "mlp" or a class of your own')
    if model.get("layer_norm") is False and "layer_norm" in unused and "final_norm" not in unused:
        raise UserError(f'kind = "{kind}" cannot go without LayerNorm; use "decoder"')


def _is_kind(kind: str) -> bool:
    """Tell whether `model.kind` is valid. If not, checking the settings will say so."""
    return kind in architectures.BUILT_IN or is_pointer(kind)


def _drop_init_of_another_kind(model: Table) -> None:
    """Take out an inherited `init` that only other kinds have. A misspelt one stays an error."""
    kind = str(model["kind"])
    init = model.get("init")
    is_known = any(init in other.inits for other in architectures.BUILT_IN.values())
    if is_known and _is_kind(kind) and init not in architectures.of_kind(kind).inits:
        del model["init"]


def _refuse_idle_position_std(model: Table, of_variant: Table) -> None:
    """Raise `UserError` if `position_std` is asked of an initialisation that has its own."""
    asked = of_variant if "init" in of_variant else model
    if model.get("init") == "normal" and "position_std" in asked:
        raise UserError(
            'init = "normal" draws the positions like the other weights, so it takes no '
            "position_std"
        )


def _refuse_idle_options(training: Table) -> None:
    optimiser = str(training.get("optimiser", Condition.training.optimiser))
    if training.get("options") and not is_pointer(optimiser):
        raise UserError(
            f'[training.options] is for an optimiser of your own, and "{optimiser}" takes none'
        )


def _pin_observables(texts: list[Any], code: OwnCode) -> list[str]:
    pointers = sorted({code.pin(str(text)) for text in texts})
    names = [pointer.name.lower() for pointer in pointers]
    for name in names:
        if is_reserved(name) or names.count(name) > 1:
            raise UserError(f"[observables] custom: the name {name} is taken; rename the function")
    return [str(pointer) for pointer in pointers]

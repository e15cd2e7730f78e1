"""Saving the whole state of a user's optimiser as bytes, and restoring it, without pickles.

`state_dict` is not enough, because optimisers in research code keep state in plain attributes, in
other optimisers and in hooks. So everything that an optimiser refers to is walked. Data is stored.
Code is not: restoring starts from a newly built optimiser, keeps its functions and objects, and
puts the stored data back into them. It imports nothing and calls nothing that the bytes name.

The bytes are a line of JSON that describes the state, and then the contents of its tensors.
"""

import json
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}
_DTYPES = {str(x): x for x in vars(torch).values() if isinstance(x, torch.dtype)}


def save(optimiser: torch.optim.Optimizer, parameters: Mapping[str, Tensor]) -> np.ndarray:
    """Return the optimiser's state as an array of bytes. Its `parameters` are only referred to."""
    writer = _Writer(list(parameters.values()))
    description = json.dumps(writer.describe(optimiser)).encode()
    return np.frombuffer(description + b"\n" + writer.contents, np.uint8)


def restore(
    optimiser: torch.optim.Optimizer, parameters: Mapping[str, Tensor], saved: np.ndarray
) -> None:
    """Put a saved state into a newly built optimiser.

    Raises `TypeError` if the state holds an object that the new optimiser lacks.
    """
    description, _, contents = saved.tobytes().partition(b"\n")
    _Reader(list(parameters.values()), contents).rebuild(json.loads(description), optimiser)


def rows_of(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays [seed, byte] of saved states into one, padding the shorter ones with zeros."""
    length = max(part.shape[1] for part in parts)
    return np.concatenate([np.pad(x, ((0, 0), (0, length - x.shape[1]))) for x in parts])


def _inside(thing: Any) -> Any:
    """Return what an object that is not itself data refers to, or None if that holds no state."""
    if isinstance(thing, FunctionType):
        return [list(thing.__closure__ or ()), thing.__defaults__]
    if isinstance(thing, MethodType):
        return thing.__self__
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    is_standard = type(thing).__module__.partition(".")[0] in sys.stdlib_module_names
    if isinstance(thing, type | ModuleType) or (is_standard and type(thing) is not SimpleNamespace):
        return None
    return getattr(thing, "__dict__", None)


def _is_table_of_hooks(thing: Any) -> bool:
    """Tell whether this is one of torch's tables of hooks, whose keys differ between processes."""
    return isinstance(thing, dict) and any(type(k) is int and callable(x) for k, x in thing.items())


class _Writer:
    """Describes a state as JSON values. Whatever is referred to twice is described once."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.contents = bytearray()
        # Holding each object keeps its id from being used again.
        self._seen = {id(x): (number, x) for number, x in enumerate(parameters)}

    def describe(self, thing: Any) -> Any:
        if thing is None or type(thing) in (bool, int, float, str):
            return thing
        if id(thing) in self._seen:
            return {"same": self._seen[id(thing)][0]}
        self._seen[id(thing)] = (number := len(self._seen), thing)
        return {"number": number, **self._described(thing)}

    def _described(self, thing: Any) -> dict[str, Any]:
        if isinstance(thing, Tensor):
            return {"kind": "tensor", "on_host": thing.is_cpu, **self._store(thing)}
        if isinstance(thing, np.ndarray | np.generic):
            stored = self._store(torch.from_numpy(np.array(thing)))
            return {"kind": "array" if isinstance(thing, np.ndarray) else "scalar", **stored}
        if isinstance(thing, torch.Generator):
            return {"kind": "generator", **self._store(thing.get_state())}
        if isinstance(thing, CellType):
            return {"kind": "cell", "inside": self.describe(thing.cell_contents)}
        if _is_table_of_hooks(thing):
            return {"kind": "hooks", "inside": self.describe(list(thing.values()))}
        if isinstance(thing, dict):
            items = [[self.describe(key), self.describe(x)] for key, x in thing.items()]
            return {"kind": "dict", "items": items}
        for name, kind in _SEQUENCES.items():
            if isinstance(thing, kind):
                items = [self.describe(x) for x in thing]
                return {"kind": name, "items": items, "longest": getattr(thing, "maxlen", None)}
        name = type(thing).__name__
        return {"kind": "object", "type": name, "inside": self.describe(_inside(thing))}

    def _store(self, tensor: Tensor) -> dict[str, Any]:
        start, values = len(self.contents), tensor.detach().cpu()
        flat = values.new_empty(values.numel()).copy_(values.flatten())
        self.contents += flat.view(torch.uint8).numpy().tobytes()
        # A matrix product may round differently in another layout.
        layout = {"shape": list(values.shape), "strides": torch.empty_like(values).stride()}
        return {"dtype": str(values.dtype), "bytes": [start, len(self.contents)], **layout}


class _Reader:
    """Rebuilds a described state, in the newly built objects wherever there are any."""

    def __init__(self, parameters: list[Tensor], contents: bytes) -> None:
        self._contents, self._device = contents, parameters[0].device
        self._built: dict[int, Any] = dict(enumerate(parameters))
        self._reused: dict[int, Any] = {id(x): x for x in parameters}

    def rebuild(self, node: Any, new: Any) -> Any:
        """Return the value that `node` describes. `new` is what stands in its place, or None."""
        if not isinstance(node, dict):
            return node
        if "same" in node:
            return self._built[node["same"]]
        # Two values that began as one object may have parted since.
        is_free = id(new) not in self._reused
        self._reused[id(new)] = new
        kind = node["kind"]
        if kind == "dict":
            return self._dict(node, new if isinstance(new, dict) and is_free else {})
        if kind in _SEQUENCES:
            return self._sequence(node, new if isinstance(new, _SEQUENCES[kind]) else (), is_free)
        if kind in ("tensor", "array", "scalar"):
            return self._noted(node, self._data(node, new if is_free else None))
        return self._object(node, new)

    def _noted(self, node: dict[str, Any], value: Any) -> Any:
        self._built[node["number"]] = value
        return value

    def _dict(self, node: dict[str, Any], new: dict[Any, Any]) -> dict[Any, Any]:
        before = dict(self._noted(node, new))
        new.clear()
        for key_node, value_node in node["items"]:
            key = self.rebuild(key_node, None)
            # A defaultdict knows what its values should be, such as deques of a fixed length.
            default = getattr(new, "default_factory", None)
            new[key] = self.rebuild(value_node, before.get(key, default and default()))
        return new

    def _sequence(self, node: dict[str, Any], new: Any, is_free: bool) -> Any:
        kind, before = _SEQUENCES[node["kind"]], iter(list(new))
        if kind is tuple:
            items = [self.rebuild(x, next(before, None)) for x in node["items"]]
            return self._noted(node, new._make(items) if hasattr(new, "_make") else tuple(items))
        if not (is_free and isinstance(new, kind)):
            new = deque(maxlen=node["longest"]) if kind is deque else kind()
        self._noted(node, new).clear()
        items = [self.rebuild(x, next(before, None)) for x in node["items"]]
        (new.update if kind is set else new.extend)(items)
        return new

    def _data(self, node: dict[str, Any], new: Any) -> Any:
        values = self._load(node)
        if node["kind"] != "tensor":
            return values.numpy() if node["kind"] == "array" else values.numpy()[()]
        if isinstance(new, Tensor) and (new.shape, new.dtype) == (values.shape, values.dtype):
            new.detach().copy_(values)  # Others may be views of it.
            return new
        return values if node["on_host"] and not values.ndim else values.to(self._device)

    def _object(self, node: dict[str, Any], new: Any) -> Any:
        kind = node["kind"]
        if new is None:
            raise TypeError(
                f"its state holds a {node.get('type', kind)} that only a step made, which cannot "
                "be saved; make that in the constructor, or keep only tensors and numbers"
            )
        self._noted(node, new)
        if kind == "generator":
            new.set_state(self._load(node))
        elif kind == "cell":
            new.cell_contents = self.rebuild(node["inside"], new.cell_contents)
        else:
            self.rebuild(node["inside"], list(new.values()) if kind == "hooks" else _inside(new))
        return new

    def _load(self, node: dict[str, Any]) -> Tensor:
        raw = np.frombuffer(self._contents[slice(*node["bytes"])], np.uint8)
        dtype = _DTYPES[node["dtype"]]
        tensor = torch.empty_strided(node["shape"], node["strides"], dtype=dtype)
        if len(raw):
            tensor.copy_(torch.from_numpy(raw.copy()).view(dtype).view(node["shape"]))
        return tensor

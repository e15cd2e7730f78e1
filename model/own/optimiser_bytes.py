"""Saving the whole state of a user's optimiser as bytes, and restoring it, without pickles.

`state_dict` is not enough, because optimisers in research code keep state in plain attributes, in
other optimisers and in hooks. So everything that an optimiser refers to is walked. Data is stored.
Code is not: restoring starts from a newly built optimiser, keeps its functions and objects, and
puts the stored data back into them. An object that a step made is made again without its
constructor, if its class is the user's or one of torch's optimisers. Restoring imports nothing,
and calls nothing that the bytes name. An object whose state cannot be seen, such as a generator, is
refused.

The bytes are a line of JSON that describes the state, and then the contents of its tensors.
"""

import io
import itertools
import json
import logging
import re
import struct
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (dict, list, int, float)}
_DTYPES = {str(item): item for item in vars(torch).values() if isinstance(item, torch.dtype)}
_METHODS = (MethodType, BuiltinFunctionType, MethodWrapperType)
_CONSTANTS = (Enum, bytes, complex, range, slice, frozenset, Decimal, torch.dtype, np.dtype)
"""These are not stored. A restore only checks that the new optimiser has the same ones."""
_STATELESS = (
    *(type, ModuleType, np.ufunc, torch.device, torch.finfo, weakref.ref, re.Pattern),
    *(PurePath, io.IOBase, logging.Logger, type(threading.Lock()), type(cache(len))),
)


def save(
    optimiser: torch.optim.Optimizer, parameters: Mapping[str, Tensor], with_weights: bool = False
) -> np.ndarray:
    """Return the optimiser's state as an array of bytes, by default without its `parameters`.

    Raises `TypeError` if it holds an object whose state cannot be seen.
    """
    writer = _Writer(list(parameters.values()))
    description = writer.describe(optimiser)
    if any(attributes := [vars(parameter) for parameter in parameters.values()]):
        description["of_parameters"] = writer.describe(attributes)
    if with_weights:
        description["weights"] = [writer.store(parameter) for parameter in parameters.values()]
    return np.frombuffer(json.dumps(description).encode() + b"\n" + writer.contents, np.uint8)


def restore(
    optimiser: torch.optim.Optimizer,
    parameters: Mapping[str, Tensor],
    saved: np.ndarray,
    modules: Sequence[ModuleType] = (),
) -> None:
    """Put a saved state into a newly built optimiser, or back into the one that it came from.

    Raises `TypeError` if the state holds an object that the optimiser lacks, and whose class is
    not in `modules`, which are the user's.
    """
    line, _, contents = saved.tobytes().partition(b"\n")
    description = json.loads(line)
    reader = _Reader(list(parameters.values()), contents, _plain_classes(modules))
    reader.rebuild(description, optimiser)
    reader.rebuild(description.get("of_parameters"), [vars(item) for item in parameters.values()])
    for parameter, node in zip(parameters.values(), description.get("weights", ()), strict=False):
        parameter.detach().copy_(reader.load(node))


def fingerprint(thing: Any) -> bytes:
    """Return bytes that change when a step changes anything that can be seen in this object."""
    writer = _Writer([], is_strict=False)
    # A global may be anything, such as an array of text, or a library's endless graph of objects.
    with suppress(TypeError, ValueError, RuntimeError):
        return json.dumps(writer.describe(thing)).encode() + writer.contents
    return b""


def rows_of(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays [seed, byte] of saved states into one, padding the shorter ones with zeros."""
    length = max(part.shape[1] for part in parts)
    return np.concatenate([np.pad(item, ((0, 0), (0, length - item.shape[1]))) for item in parts])


def _plain_classes(modules: Sequence[ModuleType]) -> dict[str, type]:
    """Return by name the classes whose objects may be made without their constructor."""
    classes: dict[str, type] = {"SimpleNamespace": SimpleNamespace}
    for module in (torch.optim, torch.optim.lr_scheduler, *reversed(modules)):
        defined = [item for item in vars(module).values() if isinstance(item, type)]
        defined = [kind for kind in defined if kind.__module__.startswith(module.__name__)]
        nested = [
            item for kind in defined for item in vars(kind).values() if isinstance(item, type)
        ]
        for kind in (*nested, *defined):
            if kind.__new__ is object.__new__:
                classes[kind.__name__] = kind
    return classes


def _inside(thing: Any) -> Any:
    """Return what an object that is not itself data refers to, or None if that holds no state."""
    if isinstance(thing, FunctionType):
        closure = list(thing.__closure__ or ())
        return [closure, thing.__defaults__, thing.__kwdefaults__, vars(thing)]
    if isinstance(thing, _METHODS):
        return thing.__self__
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    return None if isinstance(thing, _STATELESS + _CONSTANTS) else getattr(thing, "__dict__", None)


def _identity(thing: Any) -> str | None:
    """Describe code or a constant in a way that is the same in every process."""
    if isinstance(thing, frozenset):
        return repr(sorted(repr(item) for item in thing if isinstance(item, str | int | float)))
    if isinstance(thing, _CONSTANTS):
        return repr(thing)
    if isinstance(thing, (type, FunctionType, *_METHODS)):
        return getattr(thing, "__qualname__", None)
    return None


def _slots(thing: Any) -> dict[str, MemberDescriptorType]:
    """Return the descriptors of an object's slots, by name."""
    if isinstance(thing, _STATELESS + _CONSTANTS):
        return {}
    return {
        name: member
        for kind in reversed(type(thing).__mro__)
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
    }


def _in_slots(thing: Any) -> dict[str, Any]:
    values = {}
    for name, member in _slots(thing).items():
        with suppress(AttributeError):  # The slot is empty.
            values[name] = member.__get__(thing)
    return values


def _is_opaque(thing: Any) -> bool:
    """Tell whether an object has room for more than its attributes, which is pickle's test too."""
    if isinstance(thing, (FunctionType, partial, *_METHODS, *_STATELESS, *_CONSTANTS)):
        return False
    kind = type(thing)
    pointers = len(_slots(thing)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + pointers * struct.calcsize("P")


def _is_table_of_hooks(thing: Any) -> bool:
    """Tell whether this is one of torch's tables of hooks, whose keys differ between processes."""
    return isinstance(thing, dict) and any(
        type(k) is int and callable(item) for k, item in thing.items()
    )


def _made_by_a_step(what: str) -> TypeError:
    return TypeError(
        f"its state holds a {what} that only a step made or put there, which cannot be saved; do "
        "that in the constructor, or change only tensors, numbers and text"
    )


class _Writer:
    """Describes a state as JSON values. Whatever is referred to twice is described once."""

    def __init__(self, parameters: list[Tensor], is_strict: bool = True) -> None:
        self._is_strict = is_strict
        self.contents = bytearray()
        # Holding each object keeps its id from being used again.
        self._seen = {id(item): (number, item) for number, item in enumerate(parameters)}

    def describe(self, thing: Any) -> Any:
        if thing is None or type(thing) in (bool, int, float, str):
            return thing
        if id(thing) in self._seen:
            return {"same": self._seen[id(thing)][0]}
        self._seen[id(thing)] = (number := len(self._seen), thing)
        node = {"number": number, **self._described(thing)}
        # A tensor or a container may have attributes besides its items.
        if node["kind"] != "object" and (attributes := getattr(thing, "__dict__", None)):
            node["attributes"] = self.describe(attributes)
        if slots := _in_slots(thing):
            node["slots"] = self.describe(slots)
        return node

    def _described(self, thing: Any) -> dict[str, Any]:
        if isinstance(thing, Tensor) and thing.is_sparse:
            parts = [thing._indices(), thing._values(), list(thing.shape), thing.is_coalesced()]
            return {"kind": "sparse", "inside": self.describe(parts)}
        if isinstance(thing, Tensor):
            return {"kind": "tensor", "on_host": thing.is_cpu, **self.store(thing)}
        if isinstance(thing, np.ndarray | np.generic):
            stored = self.store(torch.from_numpy(np.array(thing)))
            return {"kind": "array" if isinstance(thing, np.ndarray) else "scalar", **stored}
        if isinstance(thing, torch.Generator):
            return {"kind": "generator", **self.store(thing.get_state())}
        if type(thing) is itertools.count:  # Only its text shows where it stands.
            return {"kind": "count", "arguments": json.loads(f"[{repr(thing)[6:-1]}]")}
        if isinstance(thing, CellType):
            return {"kind": "cell", "inside": self.describe(thing.cell_contents)}
        if _is_table_of_hooks(thing):
            return {"kind": "hooks", "inside": self.describe(list(thing.values()))}
        if isinstance(thing, dict):
            items = [[self.describe(key), self.describe(item)] for key, item in thing.items()]
            factory = getattr(thing, "default_factory", None)
            return {"kind": "dict", "items": items, "default": getattr(factory, "__name__", None)}
        for name, kind in _SEQUENCES.items():
            if isinstance(thing, kind):
                items = [self.describe(item) for item in thing]
                return {"kind": name, "items": items, "longest": getattr(thing, "maxlen", None)}
        name = type(thing).__name__
        if self._is_strict and _is_opaque(thing):
            raise TypeError(
                f"it holds a {name}, whose state cannot be saved; keep tensors and numbers in "
                "containers and plain objects, and draw random numbers with torch"
            )
        inside = self.describe(_inside(thing))
        return {"kind": "object", "type": name, "is": _identity(thing), "inside": inside}

    def store(self, tensor: Tensor) -> dict[str, Any]:
        start = len(self.contents)
        values = tensor.detach().cpu()
        flat = values.new_empty(values.numel()).copy_(values.flatten())
        self.contents += flat.view(torch.uint8).numpy().tobytes()
        # A matrix product may round differently in another layout.
        layout = {"shape": list(values.shape), "strides": torch.empty_like(values).stride()}
        return {"dtype": str(values.dtype), "bytes": [start, len(self.contents)], **layout}


class _Reader:
    """Rebuilds a described state, in the newly built objects wherever there are any."""

    def __init__(self, parameters: list[Tensor], contents: bytes, classes: dict[str, type]) -> None:
        self._classes = classes
        self._contents = contents
        self._device = parameters[0].device
        self._built: dict[int, Any] = dict(enumerate(parameters))
        self._reused: dict[int, Any] = {id(item): item for item in parameters}

    def rebuild(self, node: Any, new: Any) -> Any:
        """Return the value that `node` describes. `new` is what stands in its place, or None."""
        if not isinstance(node, dict):
            return node
        if "same" in node:
            return self._built[node["same"]]
        value = self._value(node, new)
        if "attributes" in node:
            if not hasattr(value, "__dict__"):
                raise _made_by_a_step(f"{node['kind']} with attributes")
            self.rebuild(node["attributes"], vars(value))
        if "slots" in node:
            members = _slots(value)
            for name, item in self.rebuild(node["slots"], _in_slots(value)).items():
                members[name].__set__(value, item)
        return value

    def _value(self, node: dict[str, Any], new: Any) -> Any:
        # Two values that began as one object may have parted since.
        is_free = id(new) not in self._reused
        self._reused[id(new)] = new
        kind = node["kind"]
        if kind == "dict":
            factory = _FACTORIES.get(node.get("default", ""))
            empty: dict[Any, Any] = defaultdict(factory) if factory else {}
            return self._dict(node, new if isinstance(new, dict) and is_free else empty)
        if kind in _SEQUENCES:
            return self._sequence(node, new if isinstance(new, _SEQUENCES[kind]) else (), is_free)
        if kind in ("tensor", "array", "scalar"):
            return self._noted(node, self._data(node, new if is_free else None))
        if kind == "sparse":
            *parts, is_coalesced = self.rebuild(node["inside"], None)
            tensor = torch.sparse_coo_tensor(
                *parts, is_coalesced=is_coalesced, check_invariants=True
            )
            return self._noted(node, tensor)
        if kind == "count":
            return self._noted(node, itertools.count(*node["arguments"]))
        made = self._classes.get(node.get("type", ""))
        if made and not (is_free and type(new).__name__ == node["type"]):
            new = object.__new__(made)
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
        kind = _SEQUENCES[node["kind"]]
        before = iter(list(new))
        if kind is tuple:
            items = [self.rebuild(item, next(before, None)) for item in node["items"]]
            return self._noted(node, new._make(items) if hasattr(new, "_make") else tuple(items))
        if not (is_free and isinstance(new, kind)):
            new = deque(maxlen=node["longest"]) if kind is deque else kind()
        self._noted(node, new).clear()
        items = [self.rebuild(item, next(before, None)) for item in node["items"]]
        (new.update if kind is set else new.extend)(items)
        return new

    def _data(self, node: dict[str, Any], new: Any) -> Any:
        values = self.load(node)
        if node["kind"] != "tensor":
            return values.numpy() if node["kind"] == "array" else values.numpy()[()]
        if isinstance(new, Tensor) and (new.shape, new.dtype) == (values.shape, values.dtype):
            new.detach().copy_(values)  # Others may be views of it.
            return new
        return values if node["on_host"] and not values.ndim else values.to(self._device)

    def _object(self, node: dict[str, Any], new: Any) -> Any:
        kind = node["kind"]
        is_another_kind = node.get("type") not in (None, type(new).__name__)
        if new is None or is_another_kind or node.get("is") not in (None, _identity(new)):
            raise _made_by_a_step(node.get("type", kind))
        self._noted(node, new)
        if kind == "generator":
            new.set_state(self.load(node))
        elif kind == "cell":
            new.cell_contents = self.rebuild(node["inside"], new.cell_contents)
        else:
            self.rebuild(node["inside"], list(new.values()) if kind == "hooks" else _inside(new))
        return new

    def load(self, node: dict[str, Any]) -> Tensor:
        raw = np.frombuffer(self._contents[slice(*node["bytes"])], np.uint8)
        dtype = _DTYPES[node["dtype"]]
        tensor = torch.empty_strided(node["shape"], node["strides"], dtype=dtype)
        if len(raw):
            tensor.copy_(torch.from_numpy(raw.copy()).view(dtype).view(node["shape"]))
        return tensor

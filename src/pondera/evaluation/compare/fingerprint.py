"""A digest of arbitrary configuration objects that is equal in every process."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from types import MethodType
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Fingerprint(NamedTuple):
    """The result of `compute_fingerprint`."""

    digest: str
    has_external_code: bool
    """Whether it covers an object from outside pondera, whose behaviour it cannot capture."""


def compute_fingerprint(value: object) -> Fingerprint:
    """Digest `value` by its structure, so that new options are covered without being listed.

    `repr` would not do: it orders sets by the hash seed, and omits fields with `repr=False`.
    """
    encoder = _Encoder()
    encoded = json.dumps(encoder.encode(value)).encode()
    return Fingerprint(hashlib.sha256(encoded).hexdigest(), encoder.has_external_code)


class _Encoder:
    """Converts objects to canonical JSON data."""

    def __init__(self) -> None:
        self.has_external_code = False
        self._ancestor_ids: set[int] = set()

    def encode(self, value: object) -> object:
        if value is None or isinstance(value, str | int | float):
            return value
        if type(value) is object:
            return "sentinel"  # it has no state and no code
        if id(value) in self._ancestor_ids:
            return "cycle"
        self._ancestor_ids.add(id(value))
        encoded = self._encode_compound(value)
        self._ancestor_ids.remove(id(value))
        return encoded

    def _encode_compound(self, value: object) -> object:
        match value:
            case os.PathLike():
                return os.fsdecode(value)
            case np.ndarray() | np.generic():
                return self.encode(value.tolist())
            case Mapping():
                return sorted(json.dumps(self.encode(item)) for item in value.items())
            case Set():
                return sorted(json.dumps(self.encode(item)) for item in value)
            case list() | tuple():
                return [self.encode(item) for item in value]
            case partial():
                return self.encode([value.func, value.args, value.keywords])
            case MethodType():
                return self.encode([value.__func__, value.__self__])
        definition = value if hasattr(value, "__qualname__") else type(value)
        module = str(getattr(definition, "__module__", ""))
        is_external = module.partition(".")[0] != "pondera"
        self.has_external_code |= is_external
        name = f"{module}.{getattr(definition, '__qualname__', '')}"
        return name if definition is value else [name, self.encode(_get_state(value, is_external))]


def _get_state(value: object, is_external: bool) -> object:
    """Return the attributes that configure `value`."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, Enum) or not hasattr(value, "__dict__"):
        return _MEMORY_ADDRESS.sub("", repr(value))
    # Of an external object's undeclared attributes, strings are model names and URLs. The others
    # are often counters, caches or connections, which differ between runs.
    return {
        name: attribute
        for name, attribute in vars(value).items()
        if not name.startswith("_") and (isinstance(attribute, str) or not is_external)
    }

"""Identify a model: its name, its label in messages, and its cache key."""

import os
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field

_keys: dict[int, object] = {}


def get_model_name(model: object) -> str | None:
    """Return the model's name or directory, or None for an object."""
    return os.fsdecode(model) if isinstance(model, str | os.PathLike) else None


def get_model_label(model: object) -> str:
    """Return the model's name, or an object's class name, for use in messages."""
    return get_model_name(model) or type(_unwrap(model)).__name__


def get_model_key(model: object, *, keep_alive: bool = False) -> Hashable:
    """Return a key that no other model gets, including a later object at the same address.

    Args:
        model: a name, a directory or an object. An object that does not support weak references
            gets a new key on each call, so nothing is cached for it.
        keep_alive: give such an object a stable key that holds a reference to it.
    """
    if (name := get_model_name(model)) is not None:
        return name
    model = _unwrap(model)
    if id(model) not in _keys:
        try:
            weakref.finalize(model, _keys.pop, id(model), None)
        except TypeError:
            return _IdentityKey(id(model), model) if keep_alive else object()
    return _keys.setdefault(id(model), object())


def _unwrap(model: object) -> object:
    """Return the wrapped model, since several adapters may wrap the same one."""
    return getattr(model, "__wrapped__", model)


@dataclass(frozen=True)
class _IdentityKey:
    address: int
    model: object = field(compare=False)

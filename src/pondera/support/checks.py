"""Argument validation. Each error names the parameter and the invalid value."""

import math
from collections.abc import Collection, Iterable, Mapping, Sized
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pondera.support.arrays import Floats
from pondera.support.limits import MAX_PASSAGES, check_limit

_MAX_ABSOLUTE_VALUE = 1e100  # beyond this, squares overflow


def check_count(name: str, value: object, *, minimum: int = 1) -> None:
    """Require an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}.")


def check_number(
    name: str,
    value: object,
    minimum: float = 0.0,
    maximum: float = math.inf,
    *,
    exclusive_minimum: bool = False,
) -> None:
    """Require a finite number from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    number = float(value)
    if (
        not math.isfinite(number)
        or not minimum <= number <= maximum
        or (exclusive_minimum and number == minimum)
    ):
        opening = "(" if exclusive_minimum or minimum == -math.inf else "["
        closing = ")" if maximum == math.inf else "]"
        interval = f"{opening}{minimum:g}, {maximum:g}{closing}"
        raise ValueError(f"{name} must be a finite number in {interval}, got {value}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Require one of `choices`."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def check_type(name: str, value: object, expected_type: Any, expected: str) -> None:
    """Require an instance of `expected_type`, which the error calls `expected`."""
    if not isinstance(value, expected_type):
        raise TypeError(f"{name} must be {expected}, got {type(value).__name__}.")


def validate_array(name: str, values: ArrayLike, dimensions: int) -> Floats:
    """Return a finite float64 copy with the given number of dimensions."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, in rows of equal length: {error}") from error
    if array.shape == (0,):
        array = array.reshape((0,) * dimensions)
    if array.ndim != dimensions:
        raise ValueError(f"{name} must have {dimensions} dimension(s), got shape {array.shape}.")
    is_valid = np.abs(array) < _MAX_ABSOLUTE_VALUE
    if not is_valid.all():
        index = tuple(np.argwhere(~is_valid)[0])
        raise ValueError(
            f"{name} holds {array[index]} at position {index[0]}. Every value must be finite: "
            "compute it again or leave that passage out."
        )
    return array


def check_length(name: str, length: int, passage_count: int) -> None:
    """Require one entry for each passage."""
    if length != passage_count:
        raise ValueError(
            f"{name} has {length} entries for {passage_count} passages. Give one for each passage."
        )


def validate_column(
    name: str, values: ArrayLike, passage_count: int, dimensions: int = 1
) -> Floats:
    """A validated array with one entry for each passage."""
    array = validate_array(name, values, dimensions)
    check_length(name, len(array), passage_count)
    return array


def to_list(name: str, values: Iterable[Any], max_length: int | None = MAX_PASSAGES) -> list[Any]:
    """`values` by position, never by pandas labels. An iterator over `max_length` is refused."""
    if isinstance(values, str | bytes | Mapping | set | frozenset) or hasattr(values, "columns"):
        raise TypeError(
            f"{name} must be a list of strings or values, in order, got {type(values).__name__}. "
            "Of a table, give one column."
        )
    check_type(name, values, Iterable, "a list")
    if max_length is None or isinstance(values, Sized):
        return list(values)
    items = list(islice(values, max_length + 1))
    check_limit(f"Items read from the iterator {name}", len(items), max_length, "Pass fewer.")
    return items

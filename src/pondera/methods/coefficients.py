"""Tables of fitted coefficients, and their shipped values."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from pondera.support.arrays import Floats
from pondera.support.checks import check_choice, check_number, check_type

Table = Mapping[str, Mapping[str, float]]
"""Coefficients by row and then by signal. A signal that is left out counts as 0."""


def load_defaults(*keys: str) -> Any:
    """A value from defaults.json. Every caller gets a copy of its own."""
    return reduce(getitem, keys, json.loads(_read_defaults()))


@cache
def _read_defaults() -> bytes:
    return (Path(__file__).parents[1] / "defaults.json").read_bytes()


def to_vector(row: Mapping[str, float], signals: Iterable[str]) -> Floats:
    """One row's coefficients in the order of `signals`, with 0 for any that it omits."""
    return np.array([row.get(signal, 0.0) for signal in signals])


def check_table(name: str, table: Table, rows: Mapping[str, Sequence[str]]) -> None:
    """`rows` gives the signals that each row may have."""
    check_type(name, table, Mapping, "a mapping")
    if set(table) != set(rows):
        raise ValueError(f"{name} must have the rows {list(rows)}, got {list(table)}.")
    for row, coefficients in table.items():
        check_type(f"{name}[{row!r}]", coefficients, Mapping, "a mapping")
        for signal, value in coefficients.items():
            check_choice(f"A signal in {name}[{row!r}]", signal, rows[row])
            check_number(f"{name}[{row!r}][{signal!r}]", value, -math.inf)

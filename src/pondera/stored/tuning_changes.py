"""Apply the differences between tuned and default coefficients to a later release's defaults."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from pondera.methods.coefficients import Table

_log = logging.getLogger(__name__)

_MONOTONIC_SIGNALS = ("logit", "place", "plausible", "strong")  # never negative in a ranking


def load_shipped_values(format_version: int) -> Any:
    """The default coefficients of the release that wrote `format_version`."""
    return json.loads(Path(__file__).with_name(f"shipped-{format_version}.json").read_bytes())


def compute_changes(tuned: Table, shipped: Table) -> dict[str, float]:
    """Each signal's mean change from `shipped` to `tuned`, over the rows that have it."""
    row_pairs = [(tuned[name], shipped.get(name, {})) for name in tuned]
    signals = {signal for pair in row_pairs for row in pair for signal in row}
    return {
        signal: fmean(
            new.get(signal, 0) - old.get(signal, 0)
            for new, old in row_pairs
            if signal in new or signal in old
        )
        for signal in sorted(signals)
    }


def apply_changes(row: dict[str, float], changes: Mapping[str, float]) -> None:
    """Add each change to `row`, if it has that signal."""
    for signal in row.keys() & changes.keys():
        row[signal] = round(row[signal] + changes[signal], 6)


def clip_monotonic_signals(row: dict[str, float]) -> None:
    """Raise a ranking row's negative coefficients of the logit and its rank to 0."""
    for signal in row.keys() & _MONOTONIC_SIGNALS:
        row[signal] = max(row[signal], 0.0)


def carry_over_tuning(
    name: str,
    tuned: Table,
    old_defaults: Table,
    new_defaults: dict[str, dict[str, float]],
    merged_signals: Mapping[str, tuple[str, ...]] | None = None,
) -> Table:
    """`new_defaults` plus the changes from `old_defaults` to `tuned`. Lost changes are logged.

    `merged_signals` maps a new signal of the "scored" row to the old ones that it replaces.
    """
    lost_descriptions = []
    for row_name, row in tuned.items():
        changes = compute_changes({row_name: row}, old_defaults)
        if row_name == "scored":
            for signal, old_signals in (merged_signals or {}).items():
                changes[signal] = fmean(changes.pop(old, 0.0) for old in old_signals)
        new_row = new_defaults.get(row_name, {})
        apply_changes(new_row, changes)
        if name == "ranking":
            clip_monotonic_signals(new_row)
        if lost := [key for key, change in changes.items() if change and key not in new_row]:
            lost_descriptions.append(f"{row_name} ({', '.join(lost)})")
    if lost_descriptions:
        description = "; ".join(lost_descriptions)
        _log.warning("In %s, the tuning of %s did not carry over. Tune again.", name, description)
    return new_defaults


def migrate_tables(
    data: Mapping[str, Any],
    old_defaults: Mapping[str, Any],
    new_defaults: Mapping[str, Any],
    merged_signals: Mapping[str, tuple[str, ...]] | None = None,
) -> dict[str, Any]:
    """A stored method with its tuning carried over. Values that were defaults are left unset."""
    method = dict(data)
    if method.get("type") != "LinkedInfoMax":
        return method
    for name in method.keys() & {"ranking", "chance"}:
        merged = merged_signals if name == "ranking" else None
        method[name] = carry_over_tuning(
            name, method[name], old_defaults[name], new_defaults[name], merged
        )
    remove_default_values(method, old_defaults)
    return method


def remove_default_values(method: dict[str, Any], old_defaults: Mapping[str, Any]) -> None:
    """Delete the margin and the flow if they were the release's defaults, and so not a choice."""
    for name in ("anchor_margin", "flow"):
        if method.get(name) == old_defaults[name]:
            del method[name]


def migrate_calibration(
    calibration: Mapping[str, Any], old_defaults: Mapping[str, Any], new_defaults: Mapping[str, Any]
) -> Mapping[str, Any]:
    """A stored calibration with its tuning carried over."""
    if not (tuned := calibration.get("coefficients")):
        return calibration
    old, new = old_defaults["coefficients"], new_defaults["coefficients"]
    return {"coefficients": carry_over_tuning("calibration", tuned, old, new)}

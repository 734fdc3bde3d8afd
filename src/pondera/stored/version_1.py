"""Migrate format 1 to format 2."""

import logging
from collections.abc import Mapping
from typing import Any

from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER
from pondera.stored.tuning_changes import (
    apply_changes,
    clip_monotonic_signals,
    compute_changes,
    load_shipped_values,
    remove_default_values,
)

_log = logging.getLogger(__name__)

# Version 2's signal for each of version 1's, and the sign of their correlation.
_SUCCESSORS = {
    "logit": ("strong", 1.0),
    "plausible": ("plausible", 1.0),
    "cosine": ("cosine", 1.0),
    "central": ("agreement", 1.0),
    "bm25": ("bm25", 1.0),
    "opening_in_query": ("phrase", 1.0),
    "uncovered": ("uncovered", 1.0),
    "uncovered_names": ("uncovered", 1.0),
    "new_subject": ("subject_asked", 1.0),
    "subject_in_picks": ("subject_named", 1.0),
    "shared_name": ("shared_name", 1.0),
    "shared_name_early": ("shared_term", 1.0),
    "similar": ("gain", -1.0),
    "repeat": ("gain", -1.0),
}


def migrate_options(options: dict[str, Any]) -> dict[str, Any]:
    """Version 1 wrote the default models for "unset", and kept options that it never used."""
    unused = {
        "scorer": options.get("scorer") == DEFAULT_SCORER
        or options.get("score_key") is not None
        or options.get("use_node_scores"),
        "embedder": options.get("embedder") == DEFAULT_EMBEDDER,
        "scorer_scale": isinstance(options.get("scorer"), str | None),
        "count_tokens": options.get("max_tokens") is None,
    }
    migrations = {
        "method": _migrate_method,
        "style": _remove_type_tags,
        "settings": migrate_settings,
    }
    return {
        name: migrations[name](value)
        if name in migrations and isinstance(value, Mapping)
        else value
        for name, value in options.items()
        if not unused.get(name)
    }


def migrate_settings(data: Mapping[str, Any]) -> dict[str, Any]:
    """A format 2 settings file, with the tuning of its method and its calibration."""
    settings: dict[str, Any] = _remove_type_tags(data) | {"format_version": 2}
    if isinstance(method := data.get("method"), Mapping):
        settings["method"] = _migrate_method(method)
    if tuned := settings.get("calibration", {}).get("coefficients"):
        old_defaults, new_table = (
            load_shipped_values(1)["calibration"],
            load_shipped_values(2)["calibration"]["coefficients"],
        )
        source_rows = {"scored": "scored", "unscored": "unscored", "unembedded": "scored"}
        for row, source_row in source_rows.items():
            apply_changes(
                new_table[row], compute_changes({source_row: tuned[source_row]}, old_defaults)
            )
        settings["calibration"] = {"coefficients": new_table}
    return settings


def _migrate_method(data: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 had a table for each of three kinds of pool, and other signals.

    The tuning differences, averaged over the kinds, are added to version 2's defaults.
    """
    method = {"type": data.get("type"), **_remove_type_tags(data)}
    if method["type"] != "LinkedInfoMax":
        return method
    old_defaults = load_shipped_values(1)
    ranking, chance = (load_shipped_values(2)["method"][name] for name in ("ranking", "chance"))
    changes = {
        name: compute_changes(method.pop(name, old_defaults[name]), old_defaults[name])
        for name in ("ranking", "scouting", "chance")
    }
    lost_signals = sorted(
        name for name, change in changes["ranking"].items() if change and name not in _SUCCESSORS
    )
    if lost_signals:
        _log.warning("The tuning of %s did not carry over. Tune again.", ", ".join(lost_signals))
    for row, source_row in (
        ("scored", "ranking"),
        ("unscored", "scouting"),
        ("scouting", "scouting"),
    ):
        for signal, change in changes[source_row].items():
            successor, sign = _SUCCESSORS.get(signal, ("", 0))
            apply_changes(ranking[row], {successor: sign * change})
    clip_monotonic_signals(ranking["scored"])
    for row in chance.values():
        apply_changes(row, changes["chance"])
    remove_default_values(method, old_defaults)
    return method | {"ranking": ranking, "chance": chance}


def _remove_type_tags(data: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 named the class of every object. Now only a method's is named."""
    return {
        key: _remove_type_tags(value) if isinstance(value, Mapping) else value
        for key, value in data.items()
        if key != "type"
    }

"""Migrate data from earlier releases to the current format."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from pondera.methods.coefficients import load_defaults
from pondera.methods.linked import LinkedInfoMax
from pondera.stored import version_1
from pondera.stored.tuning_changes import load_shipped_values, migrate_calibration, migrate_tables
from pondera.support.checks import check_type

FORMAT_VERSION = 4


def migrate_settings(data: Any) -> dict[str, Any]:
    """A settings file's contents in the current format."""
    version = _get_format_version(data)
    settings = version_1.migrate_settings(data) if version == 1 else dict(data)
    for old_version in range(max(version, 2), FORMAT_VERSION):
        if isinstance(method := settings.get("method"), Mapping):
            settings["method"] = _METHOD_MIGRATIONS[old_version](method)
        if isinstance(calibration := settings.get("calibration"), Mapping):
            old, new = (_load_defaults(old_version + step)["calibration"] for step in (0, 1))
            settings["calibration"] = migrate_calibration(calibration, old, new)
    return settings | {"format_version": FORMAT_VERSION}


def migrate_options(data: Mapping[str, Any]) -> dict[str, Any]:
    """An adapter's options in the current format, without a version, which `data` may omit.

    Settings within them have a version of their own, and are migrated when they are loaded.
    """
    version = _get_format_version({"format_version": FORMAT_VERSION, **data})
    options = {key: value for key, value in data.items() if key != "format_version"}
    if version == 1:
        options = version_1.migrate_options(options)
    for old_version in range(max(version, 2), FORMAT_VERSION):
        if isinstance(method := options.get("method"), Mapping):
            options["method"] = _METHOD_MIGRATIONS[old_version](method)
    return options


def _migrate_method_2(data: Mapping[str, Any]) -> dict[str, Any]:
    """Format 3 has fewer signals, and one for the logit instead of one for each of two ranges."""
    old, new = _load_defaults(2)["method"], _load_defaults(3)["method"]
    return migrate_tables(data, old, new, {"logit": ("plausible", "strong")})


def _migrate_method_3(data: Mapping[str, Any]) -> dict[str, Any]:
    """In format 4, `anchor_margin` is a ratio of information gains instead of a ratio of odds."""
    method = migrate_tables(data, _load_defaults(3)["method"], _load_defaults(4)["method"])
    margin = method.get("anchor_margin") if method.get("type") == "LinkedInfoMax" else None
    if isinstance(margin, int | float) and 0 < margin < math.inf:
        precision = 1 / LinkedInfoMax.noise
        method["anchor_margin"] = math.log1p(precision) / math.log1p(precision / (1 + margin)) - 1
    return method


_METHOD_MIGRATIONS: dict[int, Callable[[Mapping[str, Any]], dict[str, Any]]] = {
    2: _migrate_method_2,
    3: _migrate_method_3,
}


def _load_defaults(version: int) -> Any:
    return load_defaults() if version == FORMAT_VERSION else load_shipped_values(version)


def _get_format_version(data: Any) -> int:
    check_type("Stored data", data, Mapping, "a JSON object")
    if (version := data.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"its format_version is {version!r} and this release reads 1 to {FORMAT_VERSION}. "
            "If a newer pondera wrote it, upgrade."
        )
    return int(version)

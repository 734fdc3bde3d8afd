"""Declared versions of a document, and which of them a query prefers. None is ever inferred."""

import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from packaging.version import InvalidVersion, Version

from pondera.core.history import RECENT_USER_MESSAGE_COUNT
from pondera.core.metadata import PassageMetadata, is_missing

DEFAULT_VERSION_KEY = "version"
_MAX_LABEL_LENGTH = 40  # characters; a longer value is not a version

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})*+"
# A bare integer directory is as often a year or a chapter, so it needs a prefix or a dot.
_VERSION_DIRECTORY = re.compile(
    rf"(?i)(?:(?:version|release)[-_]?v?|v|(?=[0-9]+\.))({_NUMBER}(?:\.x)?)|(latest)"
)
_NUMBER_WITH_SUFFIX = re.compile(rf"(?i)v?({_NUMBER})(?:\.x)?(?:[ _-]?([a-z][\w.-]*))?")
_EXPLICIT_VERSION = re.compile(rf"(?i)\b(?:v|(?:version|release)\s+v?)({_NUMBER})")
_BARE_NUMBER = re.compile(rf"(?<![\w.]){_NUMBER}(?:-[0-9]{{2}}-[0-9]{{2}})?")
# 30.11.2024, 5-Mar-2024 and 03-2024 would be ordered by their first number.
_DATE_ENDING_IN_YEAR = re.compile(r"[0-9]{1,2}[ ./-](?:.*[ ./-])?(?:19|20)[0-9]{2}")
_PATH_SEPARATOR = re.compile(r"[/\\]")
_LATEST = Version("999999!0")  # the epoch sorts it after every real version


class PassageVersion(NamedTuple):
    """A passage's declared version.

    Attributes:
        label: the version string, as the prompt's header shows it.
        family: equal for all versions of one document; None if the document is unknown.
        is_superseded: the pool has its document in the preferred version, and this is another.
    """

    label: str
    family: Hashable = None
    is_superseded: bool = False


class VersionRequest(NamedTuple):
    """What the caller, the query and the history say about versions.

    Attributes:
        explicit: the requested versions, if any.
        bare_numbers: numbers that may or may not be versions.
    """

    explicit: frozenset[str] = frozenset()
    bare_numbers: frozenset[str] = frozenset()


def parse_version_request(
    version: str | None, query: str, user_messages: Sequence[str]
) -> VersionRequest:
    """`version` overrides the query, and the query overrides the history's latest mention."""
    if version is not None:
        return VersionRequest(frozenset([unicodedata.normalize("NFKC", version).strip()]))
    texts = [unicodedata.normalize("NFKC", text) for text in (query, *reversed(user_messages))]
    for text in texts:
        if versions := _EXPLICIT_VERSION.findall(text):
            return VersionRequest(frozenset(versions))
    recent_text = " ".join(texts[: 1 + RECENT_USER_MESSAGE_COUNT])
    return VersionRequest(bare_numbers=frozenset(_BARE_NUMBER.findall(recent_text)))


def find_declared_versions(
    passages: Sequence[PassageMetadata], version_key: str
) -> dict[int, PassageVersion]:
    """By passage index: the value of `version_key`, or else a version directory in its path."""
    directories = _find_version_directories({passage.document for passage in passages})
    versions = {}
    for index, passage in enumerate(passages):
        family, directory_label = directories.get(passage.document, (passage.document, None))
        if label := _get_label(passage, version_key) or directory_label:
            versions[index] = PassageVersion(label, family)
    return versions


def mark_superseded(
    versions: dict[int, PassageVersion], request: VersionRequest
) -> dict[int, PassageVersion]:
    """The same versions, with `is_superseded` set."""
    labels_by_family = defaultdict[Hashable, set[str]](set)
    for version in versions.values():
        if version.family is not None:
            labels_by_family[version.family].add(version.label)
    superseded = {
        (family, label)
        for family, labels in labels_by_family.items()
        if len(labels) > 1 and (preferred := _find_preferred_labels(labels, request))
        for label in labels - preferred
    }
    return {
        index: version._replace(is_superseded=(version.family, version.label) in superseded)
        for index, version in versions.items()
    }


def _get_label(passage: PassageMetadata, version_key: str) -> str | None:
    values = (value for key, value in passage.values.items() if str(key).lower() == version_key)
    if is_missing(value := next(values, None)):
        return None
    label = str(value).strip()
    return label if len(label) <= _MAX_LABEL_LENGTH else None


def _find_version_directories(
    documents: Collection[Hashable],
) -> dict[Hashable, tuple[Hashable, str]]:
    """The family and label of each path that equals another but for one version directory."""
    labels_by_family = defaultdict[Hashable, dict[Hashable, str]](dict)
    for document in sorted(filter(None, documents), key=str):
        components = _PATH_SEPARATOR.split(str(document))
        for position, component in enumerate(components[:-1]):
            if match := _VERSION_DIRECTORY.fullmatch(component):
                family = (tuple(components[:position]), tuple(components[position + 1 :]))
                labels_by_family[family][document] = match[1] or match[2]
    return {
        document: (family, label)
        for family, labels in labels_by_family.items()
        if len(set(labels.values())) > 1
        for document, label in labels.items()
    }


def _find_preferred_labels(labels: set[str], request: VersionRequest) -> set[str]:
    """An empty set if no version is preferred."""
    keys = {label: _parse_sort_key(label) for label in labels}
    if request.explicit:
        return set().union(*(_match_version(version, keys) for version in request.explicit))
    valid_keys: set[Hashable] = {key for key in keys.values() if key is not None}
    is_ambiguous = any(
        number in labels or _parse_sort_key(number) in valid_keys for number in request.bare_numbers
    )
    return set() if is_ambiguous else _find_newest(keys)


def _match_version(version: str, keys: dict[str, Any]) -> set[str]:
    """The labels that equal `version` or, failing that, the newest that starts with it."""
    requested = _parse_sort_key(version)
    if version in keys:
        return {version}
    if requested is None:
        return set()
    if equal_labels := {label for label, key in keys.items() if key == requested}:
        return equal_labels
    if requested is _LATEST:
        return _find_newest(keys)
    if not isinstance(requested, Version):
        return set()
    prefix = requested.release
    return _find_newest(
        {
            label: key
            for label, key in keys.items()
            if isinstance(key, Version)
            and key is not _LATEST
            and key.release[: len(prefix)] == prefix
        }
    )


def _find_newest(keys: dict[str, Any]) -> set[str]:
    """An empty set unless all keys can be ordered against each other."""
    if len({type(key) for key in keys.values()}) != 1 or None in keys.values():
        return set()
    newest = max(keys.values())
    return {label for label, key in keys.items() if key == newest}


def _parse_sort_key(label: str) -> Version | datetime.datetime | None:
    """None for a label that has no unambiguous order, such as 11/30/2024."""
    label = unicodedata.normalize("NFKC", label)
    if label.lower() == "latest":
        return _LATEST
    if _DATE_ENDING_IN_YEAR.fullmatch(label):
        return None
    if "-" in label:
        with suppress(ValueError):
            timestamp = datetime.datetime.fromisoformat(label)
            return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=datetime.UTC)
    with suppress(InvalidVersion):
        return Version(label)
    if match := _NUMBER_WITH_SUFFIX.fullmatch(label):
        # As in Semantic Versioning, a suffix such as SNAPSHOT sorts before the plain number.
        return Version(match[1] + (".dev0" if match[2] else ""))
    return None

"""Parse a passage's metadata: its source, position, title and labels, in any framework's keys."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from numbers import Integral
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from pondera.support.checks import check_type
from pondera.text.cleaning import clean_text
from pondera.text.headings import HEADING_SEPARATOR

_SOURCE_KEYS = ("source", "file_name", "filename", "title")
_DOCUMENT_KEYS = (
    "source",
    "file_path",
    "url",
    "file_name",
    "filename",
    "document",
    "document_id",
    "doc_id",
    "title",
)
_POSITION_KEYS = ("start_index", "start_char_idx", "position", "chunk_index", "start")
_PAGE_KEYS = ("page_label", "page_number", "page")
CITATION_KEYS = frozenset((*_DOCUMENT_KEYS, *_PAGE_KEYS))
"""The keys that say where a passage is from."""

# The whole key must match, since a title is shown in the prompt: `auth_header` is none.
_TITLE_KEY = re.compile(
    r"((document|doc|page|section|chapter|slide)[_ ])?(title|heading|header|section|chapter)s?"
    r"([_ ]?(\d|path|name))?|h\d"
)
# Values from retrievers, splitters and pondera itself say nothing about the subject.
_IGNORED_KEY = re.compile(
    r"^pondera_|(^|_)score$|^(start|end)(_index|_char_idx)?$|^(position|chunk_index)$"
)
_PATH_SEPARATOR = re.compile(r"[/\\]")
_MAX_LABEL_LENGTH = 300  # characters; a longer value is content, such as a sentence window
_MAX_LIST_ITEMS = 20  # in a label such as authors or tags; a longer list is data
_PAGE_STRIDE = 10**7  # characters; splitters count offsets from the start of each page


class PassageMetadata(NamedTuple):
    """What is known of a passage besides its text.

    Attributes:
        source: the name under which the prompt cites it.
        document: identifies its document, or is None.
        position: its chunk number or character offset in that document.
        page: its page label.
        title: its titles and headings that the text does not already start with.
        labels: its other short metadata, as pairs of a lower-case key and a string.
        values: the caller's mapping.
    """

    source: str | None = None
    document: Hashable = None
    position: int | None = None
    page: str | None = None
    title: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    values: Mapping[str, Any] = MappingProxyType({})

    @property
    def citation(self) -> str | None:
        """The source as a prompt shows it, with the page unless the source already has that."""
        if self.page is None:
            return self.source
        if not self.source:
            return f"page {self.page}"
        page_pattern = rf"(?i)\bpage(_label|_number)?:? {re.escape(self.page)}(,|\n|$)"
        has_page = re.search(page_pattern, self.source)
        return self.source if has_page else f"{self.source}, page {self.page}"

    @property
    def heading(self) -> str | None:
        """The title for a prompt's header, unless the source already shows it."""
        return self.title if self.title and self.title != self.source else None

    @property
    def label_text(self) -> str:
        """The title and the labels' values, in which a question may name the passage's source."""
        return " ".join([self.title, *(value for _, value in self.labels)])


def parse_metadata(
    texts: Sequence[str], sources: Sequence[Any], positions: Sequence[Any], mappings: Sequence[Any]
) -> list[PassageMetadata]:
    """Each passage's metadata. An explicit source or position overrides the mapping's."""
    return list(map(_parse_one, texts, sources, positions, mappings, strict=True))


def get_source(mapping: Mapping[str, Any]) -> str | None:
    """The name under which a prompt cites a passage with this metadata."""
    source = _get_first(mapping, _SOURCE_KEYS)
    return None if source is None else str(source)


def is_missing(value: object) -> bool:
    """Whether it is None, a blank string, or one of pandas' markers for an empty cell."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def format_label(text: str) -> str:
    """One line, in which the words of `contract_2024.pdf` are separate."""
    return " ".join(clean_text(text).replace("_", " ").split())


def disambiguate_sources(passages: Sequence[PassageMetadata]) -> list[PassageMetadata]:
    """Where different files have one name, extend each source by the directories that differ."""
    paths_by_name = defaultdict[str, dict[Hashable, list[str]]](dict)
    for source, document in {(passage.source, passage.document) for passage in passages}:
        if (
            source
            and source != document
            and (path := _PATH_SEPARATOR.split(str(document)))[-1] == source
        ):
            paths_by_name[source][document] = path
    new_sources: dict[tuple[str, Hashable], str] = {}
    for name, paths in paths_by_name.items():
        length, max_length = 1, max(map(len, paths.values()))
        while length < max_length and len({(*p[-length:],) for p in paths.values()}) < len(paths):
            length += 1
        new_sources |= {(name, key): "/".join(path[-length:]) for key, path in paths.items()}
    return [
        passage._replace(source=source)
        if (source := new_sources.get((passage.source or "", passage.document)))
        else passage
        for passage in passages
    ]


def _parse_one(text: str, source: Any, position: Any, mapping: Any) -> PassageMetadata:
    source, position = (None if is_missing(value) else value for value in (source, position))
    check_type("Each source", source, str | None, "a string or None")
    if position is not None:
        check_type("Each position", position, Integral, "a whole number or None")
    if mapping is not None:
        check_type("Each passage's metadata", mapping, Mapping, "a mapping or None")
    original = dict(mapping or {})
    values = {str(key).lower(): value for key, value in original.items() if not is_missing(value)}
    document = _get_first(values, _DOCUMENT_KEYS)
    titles: list[str] = []
    labels = [("source", format_label(source))] if source and not original else []
    for key, value in values.items():
        if (key_type := _classify_key(key)) == "ignored":
            continue
        if 0 < len(value_text := _format_value(value)) <= _MAX_LABEL_LENGTH:
            if key_type == "title" and isinstance(value, str | list | tuple):
                titles += [value_text] if isinstance(value, str) else map(str, value)
            else:
                labels.append((key, format_label(value_text)))
    opening = text[: 2 * _MAX_LABEL_LENGTH].lstrip("#*= \n")
    new_titles = (title for title in dict.fromkeys(titles) if not opening.startswith(title))
    return PassageMetadata(
        source=get_source(values) if source is None else source,
        document=source if document is None else str(document),
        position=_parse_position(values) if position is None else int(position),
        page=_parse_page(values),
        title=" ".join(clean_text(HEADING_SEPARATOR.join(new_titles)).split()) if titles else "",
        labels=tuple(labels),
        values=original,
    )


@lru_cache(maxsize=1024)
def _classify_key(key: str) -> Literal["ignored", "title", "label"]:
    if _IGNORED_KEY.search(key):
        return "ignored"
    return "title" if _TITLE_KEY.fullmatch(key) else "label"


def _parse_position(values: Mapping[str, Any]) -> int | None:
    if not isinstance(start := _get_first(values, _POSITION_KEYS), Integral):
        return None
    page = str(_get_first(values, _PAGE_KEYS[::-1]))
    return int(start) + _PAGE_STRIDE * (int(page) if page.isdecimal() else 0)


def _parse_page(values: Mapping[str, Any]) -> str | None:
    """A page of 0 is an index and not a page label, so it is not cited."""
    page = _get_first(values, _PAGE_KEYS)
    if isinstance(page, float) and page.is_integer():  # pandas stores a column with gaps as floats
        page = int(page)
    return None if page is None or str(page) == "0" else str(page)


def _format_value(value: Any) -> str:
    """A value of any type as a string. A long list, such as a vector, gives an empty one."""
    if isinstance(value, np.ndarray):
        value = list(np.atleast_1d(value)[: _MAX_LIST_ITEMS + 1])
    if isinstance(value, list | tuple | set | frozenset):
        items = list(islice(value, _MAX_LIST_ITEMS + 1))
        return ", ".join(map(str, items)) if len(items) <= _MAX_LIST_ITEMS else ""
    return str(value).strip("/ ")


def _get_first(values: Mapping[str, Any], keys: Sequence[str]) -> Any:
    for key in keys:
        if key in values and not is_missing(values[key]):
            return values[key]
    return None

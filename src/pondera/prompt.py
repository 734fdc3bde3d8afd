"""How passages and their weights are written into a prompt."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import Any, Literal, NamedTuple

from pondera.passage import Passage, Shortfall
from pondera.support.checks import check_choice, check_type
from pondera.text.cleaning import clean_text

SEPARATOR = "\n\n"
NOTHING_SHOWN = "No passages are shown."
"""The prompt for an empty context whose reason is not known."""

MAX_HEADER_SOURCES = 5
"""A header names this many sources of an equal text, and counts the rest."""

_TEMPLATE_FIELDS = ("number", "source", "version", "heading", "weight", "text", "metadata[KEY]")
_METADATA_FIELD = re.compile(r"metadata\[(?!\d+\])([^\]]+)\]")
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
_EXPLANATIONS = {
    "share": "Each passage's weight is its share of the evidence: rely more on heavier passages.",
    "word": "Each passage's weight is high, medium or low: rely more on heavier passages.",
    "none": "",
}
# Each states what happened. None says that no answer exists, which the scorer cannot know.
_SHORTFALL_LINES: dict[Shortfall, str] = {
    "empty pool": "No passage was retrieved for {}.",
    "weak match": "The retrieved passages match {} only weakly.",
    "already shown": "The best match for {} was already shown.",
    "no room": "There was no room for the best match for {}.",
    "no time": "There was no time to judge the passages for {}.",
}
_MIN_HIGH_WEIGHT, _MIN_MEDIUM_WEIGHT = 0.3, 0.1


class Entry(NamedTuple):
    """What a prompt shows of one passage.

    Attributes:
        text: the passage.
        weight: its share of the context.
        source: its citation, or those of all passages with equal text.
        metadata: the values that a template can show.
        version: its declared version.
        heading: its title or heading path.
    """

    text: str
    weight: float
    source: str | Sequence[str] | None = None
    metadata: Mapping[str, Any] | None = None
    version: str | None = None
    heading: str | None = None

    @classmethod
    def of(cls, passage: Passage) -> Entry:
        """The entry for a selected `passage`."""
        return cls(
            passage.text,
            passage.weight,
            passage.sources,
            passage.metadata,
            passage.version,
            passage.heading,
        )


@dataclass(frozen=True, kw_only=True)
class PromptStyle:
    """The layout of a context. Every line of a passage is quoted, so none can pose as a header.

    Args:
        weights: show each weight as a percentage, as a word, or not at all.
        order: as selected, heaviest first, or heaviest at both ends.
        template: one passage, with `{text}` and any of `{number}`, `{source}`, `{version}`,
            `{heading}`, `{weight}` and `{metadata[KEY]}`.
        note: the sentence before the passages; by default it says what the weights mean.
    """

    weights: Literal["share", "word", "none"] = "share"
    order: Literal["reading", "weight", "ends"] = "reading"
    template: str | None = None
    note: str | None = None

    def __post_init__(self) -> None:
        check_choice("weights", self.weights, _EXPLANATIONS)
        check_choice("order", self.order, ("reading", "weight", "ends"))
        check_type("template", self.template, str | None, "a string")
        check_type("note", self.note, str | None, "a string")
        if self.template is not None:
            for name in self._field_names:
                if not _METADATA_FIELD.fullmatch(name):
                    check_choice("A field of the template", name, _TEMPLATE_FIELDS)
            if "text" not in self._field_names:
                raise ValueError("The template has no {text}, so the passage would be left out.")

    @property
    def explanation(self) -> str:
        """The sentence that tells the model what the weights mean."""
        return _EXPLANATIONS[self.weights] if self.note is None else self.note

    @property
    def metadata_keys(self) -> list[str]:
        """The keys that the template shows."""
        return [match[1] for match in map(_METADATA_FIELD.fullmatch, self._field_names) if match]

    @property
    def _field_names(self) -> list[str]:
        return [
            name for _, name, _, _ in Formatter().parse(self.template or "") if name is not None
        ]

    def label(self, weight: float) -> str:
        """`weight` as this style shows it."""
        if self.weights == "word":
            if weight >= _MIN_HIGH_WEIGHT:
                return "high"
            return "medium" if weight >= _MIN_MEDIUM_WEIGHT else "low"
        if self.weights == "share":
            return f"{weight:.0%}" if weight > 0.005 else "<1%"
        return ""

    def arrange(self, weights: Sequence[float]) -> list[int]:
        """The indices of `weights`, in the order in which their passages are shown."""
        if self.order == "reading":
            return list(range(len(weights)))
        order = sorted(range(len(weights)), key=lambda index: -weights[index])
        return order if self.order == "weight" else order[::2] + order[1::2][::-1]

    def passage(self, entry: Entry, number: int | None = None) -> str:
        """The header and the quoted text of `entry`, which is shown as passage `number`."""
        text = quote_lines(_LEADING_BLANK_LINES.sub("", clean_text(entry.text)).rstrip())
        fields = {
            "weight": self.label(entry.weight),
            "source": _format_sources(entry.source),
            "version": _quote_value(entry.version),
            "heading": _quote_value(entry.heading),
        }
        if self.template is not None:
            metadata = {
                key: _quote_value((entry.metadata or {}).get(key)) for key in self.metadata_keys
            }
            return self.template.format(number=number or "", text=text, metadata=metadata, **fields)
        if fields["heading"] == fields["source"]:  # a title is the source if there is no other
            del fields["heading"]
        header = ", ".join(f"{name}: {value}" for name, value in fields.items() if value)
        return f"[{number or 'passage'}] {header}".rstrip() + "\n" + text

    def render(self, entries: Sequence[Entry], lacking: str = "") -> str:
        """The explanation, `entries` in this style's order, and the closing lines `lacking`."""
        order = self.arrange([entry.weight for entry in entries])
        blocks = [self.passage(entries[index], number) for number, index in enumerate(order, 1)]
        return SEPARATOR.join(filter(None, [self.explanation * bool(blocks), *blocks, lacking]))


def format_shortfall(shortfall: Shortfall, part: str | None = None) -> str:
    """The line that tells the model why the question, or this `part`, lacks its best evidence."""
    subject = "the question" if part is None else _quote_value(part)
    return _SHORTFALL_LINES[shortfall].format(subject)


def quote_lines(text: str) -> str:
    """`text` with `> ` before each line, for every character that can end a line."""
    return "\n".join(f"> {line}" for line in text.splitlines())


def _format_sources(source: str | Sequence[str] | None) -> str:
    sources = list(filter(None, [source] if isinstance(source, str) else source or ()))
    names = ", ".join(map(_quote_value, sources[:MAX_HEADER_SOURCES]))
    omitted_count = len(sources) - MAX_HEADER_SOURCES
    return f"{names} and {omitted_count} more" if omitted_count > 0 else names


def _quote_value(value: object) -> str:
    """A value from the user's data, in a form that cannot pose as part of the layout."""
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    return json.dumps(" ".join(clean_text(str(value)).split()), ensure_ascii=False)

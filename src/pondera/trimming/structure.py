"""Parse a text into units and the dependencies between them.

Ambiguity is resolved by merging units or adding a dependency, both of which only keep more text.
"""

from itertools import groupby
from typing import NamedTuple

from pondera.text.headings import MAX_UNMARKED_HEADING_LENGTH, get_heading_level
from pondera.trimming.code import add_code_units, looks_like_code
from pondera.trimming.line_kinds import LineKind, classify_lines
from pondera.trimming.paragraphs import (
    LABEL,
    LEAD_IN_END,
    LIST_MARKER,
    MIN_WRAP_WIDTH,
    get_list_style,
    split_paragraphs,
)
from pondera.trimming.prose import SENTENCE_END, qualifies_previous, refers_forward, split_sentences
from pondera.trimming.tables import RULE, add_table_units, is_grid
from pondera.trimming.units import Line, Unit, parse_lines

_TITLE_LEVEL = 0  # an unmarked heading at the start of the text; above Markdown's 1 to 6
_PLAIN_LEVEL = 7  # any other unmarked heading; below them
_MAX_TABLE_BREAK_LINES = 2  # lines of prose, such as a page footer, that do not end a table
_MAX_LIST_DEPTH = 8  # levels searched for an item's sibling; keeps the time linear


class _Parent(NamedTuple):
    """A paragraph or list item that later ones may depend on. `unit` is its last sentence."""

    indent: int
    marker: str
    unit: int
    is_lead_in: bool


def parse_units(text: str) -> list[Unit]:
    """Return the units of `text` in order. They cover all but the white space between them."""
    lines = parse_lines(text)
    parser = _OutlineParser(text)
    for kind, group in groupby(
        zip(classify_lines(lines), lines, strict=True), lambda pair: pair[0]
    ):
        parser.add(kind, [line for _, line in group])
    return parser.units


class _OutlineParser:
    """Accumulates units, and tracks the open headings, lead-ins and list items."""

    def __init__(self, text: str) -> None:
        self.units: list[Unit] = []
        self._text = text
        self._headings: list[tuple[int, int]] = []
        self._parents: list[_Parent] = []
        self._opener: int | None = None
        self._header: int | None = None
        self._unfinished: int | None = None
        self._last_sentence: int | None = None

    def add(self, kind: LineKind, lines: list[Line]) -> None:
        """Add the units of a run of lines of one kind."""
        if kind == "prose":
            if len(lines) > _MAX_TABLE_BREAK_LINES or get_heading_level(lines[-1].text):
                self._header = None
            if self.units and self.units[-1].is_row and lines[0].text[0].islower():
                self._unfinished = len(self.units) - 1
            for paragraph in split_paragraphs(lines):
                self._add_paragraph(paragraph)
            return
        unit_index, dependencies = len(self.units), self._get_dependencies()
        if kind == "table":
            # The header still applies after a wrapped cell or page number interrupts a table.
            if self._header is not None and not (lines[1:] and RULE.fullmatch(lines[1].text)):
                dependencies.append(self._header)
            self._header = add_table_units(self.units, lines, dependencies)
        elif kind in ("code", "fenced"):
            dependencies += [] if self._opener is None else [self._opener]
            if any(looks_like_code(line.text) for line in lines) or not is_grid(lines):
                add_code_units(self.units, self._text, lines, dependencies)
            else:
                add_table_units(self.units, lines, dependencies)
        else:
            self.units.append(
                Unit(lines[0].start, lines[-1].end, dependencies, is_standalone=False)
            )
            if self._opener is not None:
                self.units[self._opener].dependencies.append(unit_index)
            self._opener = unit_index if kind == "opener" else None
        self._link_unfinished(unit_index)

    def _get_dependencies(self) -> list[int]:
        heading = [unit for _, unit in self._headings[-1:]]
        return heading + [parent.unit for parent in self._parents[-1:]]

    def _link_unfinished(self, unit: int) -> None:
        """Make a possibly incomplete line and the `unit` after it depend on each other."""
        if self._unfinished is not None:
            self.units[self._unfinished].dependencies.append(unit)
            self.units[unit].dependencies.append(self._unfinished)
        self._unfinished = None

    def _add_paragraph(self, lines: list[Line]) -> None:
        first, last, unit_index = lines[0], lines[-1], len(self.units)
        marker, is_lead_in = get_list_style(first.text), bool(LEAD_IN_END.match(last.text))
        is_terminated = is_lead_in or SENTENCE_END.match(last.text) or RULE.fullmatch(last.text)
        if level := get_heading_level(first.text):
            self._add_heading(lines, level)
        elif len(lines) == 2 and RULE.fullmatch(last.text) and not last.after_blank:
            self._add_heading(lines, 1 if last.text[0] == "=" else 2)
        elif (
            not (is_terminated or marker)
            and len(lines) == 1
            and len(first.text) <= MAX_UNMARKED_HEADING_LENGTH
        ):
            self._add_heading(lines, _PLAIN_LEVEL if unit_index else _TITLE_LEVEL)
            if not self._is_unambiguous_heading(first):
                self._unfinished = unit_index
        else:
            if self._headings and self._headings[-1][1] == unit_index - 1:
                self.units[-1].is_standalone = False
            self._close_parents(first, marker, is_lead_in)
            self._add_sentences(first, last, self._get_dependencies())
            self._link_unfinished(unit_index)
            self.units[-1].is_standalone = not is_lead_in
            # An unindented continuation line may be the next list's lead-in.
            if marker and any(
                line.indent <= first.indent and line.text[0].isupper() for line in lines[1:]
            ):
                marker = "run on"
            self._parents.append(_Parent(first.indent, marker, len(self.units) - 1, is_lead_in))
            if not (is_terminated or marker):
                self._unfinished = len(self.units) - 1

    def _is_unambiguous_heading(self, line: Line) -> bool:
        """Return whether the next line is too long for `line` to have been wrapped."""
        next_text = self._text[line.end : line.end + 4 * MAX_UNMARKED_HEADING_LENGTH].lstrip()
        width = len(next_text.partition("\n")[0])
        return width > max(2 * len(line.text), MIN_WRAP_WIDTH) and line.text.istitle()

    def _add_heading(self, lines: list[Line], level: int) -> None:
        unit_index = len(self.units)
        is_stacked = level == _PLAIN_LEVEL and self._headings[-1:] == [(level, unit_index - 1)]
        while self._headings and self._headings[-1][0] >= level and not is_stacked:
            self._headings.pop()
        # An unmarked heading may be just an entry under a lead-in.
        if level != _PLAIN_LEVEL or not (self._parents and self._parents[-1].is_lead_in):
            self._parents.clear()
        self.units.append(
            Unit(lines[0].start, lines[-1].end, self._get_dependencies(), level == _PLAIN_LEVEL)
        )
        self._link_unfinished(unit_index)
        self._headings.append((level, unit_index))

    def _close_parents(self, line: Line, marker: str, is_lead_in: bool) -> None:
        parents = self._parents
        while parents and parents[-1].indent > line.indent and parents[-1].marker:
            parents.pop()
        if marker:
            for index in range(len(parents) - 1, max(len(parents) - _MAX_LIST_DEPTH, -1), -1):
                if parents[index].marker == "run on" or parents[index].indent < line.indent:
                    break
                if parents[index].marker == marker:
                    del parents[index:]
                    break
            return
        while parents and parents[-1].indent >= line.indent:
            if parents[-1].is_lead_in and not parents[-1].marker:
                # The scope of a lead-in has no end marker, so it lasts until the next one.
                if is_lead_in and parents[-1].unit != len(self.units) - 1:
                    parents.pop()
                break
            if parents[-1].is_lead_in and parents[-1].unit == len(self.units) - 1:
                break
            parents.pop()

    def _add_sentences(self, first: Line, last: Line, dependencies: list[int]) -> None:
        text, units, first_index = self._text, self.units, len(self.units)
        marker = LIST_MARKER.match(first.text)
        # The first sentence contains the item number or speaker name.
        label_dependencies = [first_index] if marker or LABEL.match(first.text) else []
        for start, end in split_sentences(
            text, first.start + len(marker[0] if marker else ""), last.end
        ):
            unit_index = len(units)
            unit = (
                Unit(start, end, dependencies + label_dependencies)
                if unit_index > first_index
                else Unit(first.start, end, [*dependencies])
            )
            # The previous list item is a sibling, not context.
            starts_item = bool(marker) and unit_index == first_index
            unit.follows_sentence = self._last_sentence == unit_index - 1 and not starts_item
            if unit_index and (qualifies_previous(text, start) or text[units[-1].end - 1] in "?？"):
                units[-1].dependencies.append(unit_index)
                unit.dependencies.append(unit_index - 1)
            elif unit.follows_sentence and refers_forward(text, units[-1].start, units[-1].end):
                unit.dependencies.append(unit_index - 1)
            units.append(unit)
            self._last_sentence = unit_index

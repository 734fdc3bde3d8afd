"""Group wrapped lines of prose into paragraphs and list items."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import regex

from pondera.text.headings import get_heading_level
from pondera.text.words import UNSPACED
from pondera.trimming.prose import SENTENCE_END, split_sentences
from pondera.trimming.tables import RULE
from pondera.trimming.units import Line

MIN_WRAP_WIDTH = 40  # characters; a shorter line ends in a hard break, not a wrap

LIST_MARKER = regex.compile(
    r"(?:([-*+–—])|([•◦▪●○■‣·✓✗✅❌])\s*?|\(?(?:([ivx]{1,4})|([a-z])|([A-Z])|(\d{1,3}))([.)])"
    r"|\d{1,3}((?:\.\d{1,3})++)\.?)\s++(?=\S)|([•◦▪●]|\d{1,2}、)"
)
"""The bullet or number of a list item."""
LEAD_IN_END = regex.compile(r"(?r)[:：][*_]{0,2}\Z")
"""The colon that ends a lead-in. The pattern is reversed: `match` anchors at the end."""
LABEL = regex.compile(r"[^.:\n]{1,40}+:\s")
"""A speaker or field name at the start of a line."""
_UNSPACED = regex.compile(f"[{UNSPACED}]")


def is_list_item(line: str) -> bool:
    """Return whether `line` starts a list item and is not a table row."""
    return "|" not in line and bool(LIST_MARKER.match(line))


def get_list_style(line: str) -> str:
    """Return a key that the items of one list share: equal for "(a)" and "(b)", not for "1."."""
    match = LIST_MARKER.match(line)
    if not match:
        return ""
    matched_groups = [index for index, group in enumerate(match.groups()) if group]
    return f"{matched_groups}{match[1]}{match[2]}{match[7]}{(match[8] or '').count('.')}"


def split_paragraphs(lines: Sequence[Line]) -> Iterator[list[Line]]:
    """Yield the lines of each paragraph, list item and heading."""
    paragraph = [lines[0]]
    for previous, line in pairwise(lines):
        if _starts_paragraph(paragraph, previous, line):
            yield paragraph
            paragraph = []
        paragraph.append(line)
    yield paragraph


def _starts_paragraph(paragraph: list[Line], previous: Line, line: Line) -> bool:
    if RULE.fullmatch(line.text):
        return False
    if (
        get_heading_level(line.text)
        or get_heading_level(previous.text)
        or RULE.fullmatch(previous.text)
    ):
        return True
    first, ends_sentence = paragraph[0], SENTENCE_END.match(previous.text)
    if marker := LIST_MARKER.match(line.text):
        # Wrapping can put a number or an initial, with its period, at the start of a line.
        is_ambiguous = marker[0][0].isalnum() and len(previous.text) >= MIN_WRAP_WIDTH
        is_item_expected = ends_sentence or line.after_blank or LEAD_IN_END.match(previous.text)
        return bool(is_item_expected or not is_ambiguous or LIST_MARKER.match(first.text))
    if LEAD_IN_END.match(previous.text):
        return True
    if line.text[0].islower() or line.after_blank:
        return not line.text[0].islower()
    if ends_sentence:
        in_list = LIST_MARKER.match(first.text) and line.indent <= first.indent
        if in_list or previous.text[:2] == line.text[:2] or LABEL.match(line.text):
            return True
        may_be_heading = len(line.text) < MIN_WRAP_WIDTH and not SENTENCE_END.match(line.text)
        joined = f"{previous.text} {line.text}"
        ends = (end for _, end in split_sentences(joined, 0, len(joined)))
        return may_be_heading and len(previous.text) in ends
    if LIST_MARKER.match(first.text):
        return line.indent <= first.indent and bool(
            LEAD_IN_END.match(line.text) and len(previous.text) < MIN_WRAP_WIDTH
        )
    min_width = 0 if _UNSPACED.search(previous.text) else MIN_WRAP_WIDTH
    return previous is first and len(previous.text) < max(min_width, len(line.text) // 2)

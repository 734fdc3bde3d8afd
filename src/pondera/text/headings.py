"""Recognise headings: marked ones, underlined ones, and short lines that may be unmarked ones.

A whole Markdown file is parsed by markdown-it instead (`files/blocks.py`). A retrieved passage is
a fragment in an unknown format, so here each line is classified by its form.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pondera.text.names import is_proper_name
from pondera.text.words import split_words

HEADING_SEPARATOR = " > "
"""Separates the levels of a heading path on the first line of a chunk."""
MAX_UNMARKED_HEADING_LENGTH = 80  # characters; a longer line with no mark is a sentence

_MAX_HEADING_WORDS = 12  # a longer first line is body text
_MAX_FIRST_LINE_LENGTH = 400  # characters; bounds the search for the end of the first line
_NAME_SEARCH_LENGTH = 4_000  # characters searched for a repetition of the heading's name

_HASHES = re.compile(r"(#{1,6})\s")
# Code comments also start with "#", but usually end in punctuation.
_MARKED_LINE = re.compile(r"#{1,6} .{1,100}(?<![.:;])|[-=~^*]{3,}")
_COMMON_UNDERLINES = "-=~^*"
_ANY_UNDERLINE = re.compile(r"([!-/:-@\[-`{-~])\1{2,}")
_SHORT_PHRASE = re.compile(r"[^\W\d_]+(?:[ &/-]+[^\W\d_]+){0,9}")


class UnderlinedHeading(NamedTuple):
    """A reStructuredText-style heading, optionally with an overline."""

    title: str
    character: str
    is_overlined: bool


def is_only_headings(text: str) -> bool:
    """Return whether `text` consists only of marked or underlined headings."""
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    is_underlined = len(lines) == 2 and not lines[1].strip(_COMMON_UNDERLINES)
    return is_underlined or (bool(lines) and all(map(_MARKED_LINE.fullmatch, lines)))


def may_be_title(text: str) -> bool:
    """Return whether `text` is a few words with no digit or period. Short answers match too."""
    return bool(_SHORT_PHRASE.fullmatch(text.strip()))


def get_heading_level(line: str) -> int:
    """Return the Markdown heading level of `line`, from 1 to 6, or 0 if it is not a heading."""
    return len(hashes[1]) if (hashes := _HASHES.match(line)) else 0


def is_underline(line: str) -> bool:
    """Return whether `line` is one punctuation character repeated at least three times."""
    return bool(_ANY_UNDERLINE.fullmatch(line))


def parse_underlined_heading(lines: Sequence[str]) -> UnderlinedHeading | None:
    """Return the heading at the start of `lines`, if any. No line may be blank."""
    is_overlined = len(lines) > 2 and lines[0] == lines[2]
    title, underline, *_ = [*lines[is_overlined : is_overlined + 2], ""]
    if is_underline(underline) and (is_overlined or not title[0].isspace()):
        return UnderlinedHeading(title.strip(), underline[0], is_overlined)
    return None


def count_heading_words(passage: str) -> int:
    """Return the word count of the first line up to any "(", or 0 if it is not a heading."""
    line, _, rest = passage[:_MAX_FIRST_LINE_LENGTH].partition("\n")
    count = len(split_words(line.partition("(")[0]))
    return count if rest and count <= _MAX_HEADING_WORDS else 0


def get_entry_name(passage: str) -> str | None:
    """Return the heading of `passage` if it is a proper name that the body repeats."""
    heading, _, body = passage[:_NAME_SEARCH_LENGTH].strip().partition("\n")
    name = heading.rpartition(HEADING_SEPARATOR)[2].strip("# ")
    return name if is_proper_name(name) and name in body else None

"""The units and lines that describe the structure of a text."""

from dataclasses import dataclass, field
from typing import NamedTuple

import regex

_LINE = regex.compile(r"[^\r\n]+")
_FENCE = regex.compile(r"(`{3,}+)[^`]*+|(~{3,}+)[^~]*+")
_TAB_WIDTH = 4  # columns, as in Markdown


@dataclass(slots=True)
class Unit:
    """A span of text that is kept or removed as a whole."""

    start: int
    end: int
    dependencies: list[int] = field(default_factory=list)
    """Indices of the units that must be kept with this one."""
    is_standalone: bool = True
    """False for a heading, lead-in or similar unit that is kept only as a dependency."""
    is_row: bool = False
    follows_sentence: bool = False
    """Whether this unit and the one before it are both sentences of prose."""


class Line(NamedTuple):
    """A non-blank line. `text` and its offsets exclude the surrounding white space."""

    text: str
    start: int
    end: int
    indent: int
    after_blank: bool


def parse_lines(text: str) -> list[Line]:
    """Return the non-blank lines of `text`."""
    lines: list[Line] = []
    for match in _LINE.finditer(text):
        if content := match[0].strip():
            indentation = match[0][: match[0].index(content[0])]
            start = match.start() + len(indentation)
            after_blank = bool(lines) and text.count("\n", lines[-1].end, start) > 1
            indent = len(indentation.expandtabs(_TAB_WIDTH))
            lines.append(Line(content, start, start + len(content), indent, after_blank))
    return lines


def parse_opening_fence(line: str) -> str:
    """Return the backticks or tildes with which `line` opens a code block, or ""."""
    match = _FENCE.fullmatch(line)
    return str(match[1] or match[2]) if match else ""


def closes_fence(line: str, fence: str) -> bool:
    """Return whether `line` closes the code block that `fence` opened."""
    return line.startswith(fence) and not line.strip(fence[0])

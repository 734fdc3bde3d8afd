"""Render the kept spans of a text, with a marker for each omission."""

from collections.abc import Sequence
from itertools import pairwise

import regex

from pondera.passage import Span
from pondera.trimming.units import closes_fence, parse_opening_fence

CUT_MARK = "…"
MAX_GAP_LENGTH = 80  # characters of white space that are kept between units; about one line

_NON_SPACE = regex.compile(r"\S")
_INDENTATION = regex.compile(r"(?r)(?<![^\r\n])[^\S\r\n]*+")
_LINE_END = regex.compile(r"[^\S\r\n]*+(?:[\r\n]|\Z)")


def excerpt(text: str, spans: Sequence[Span]) -> str:
    """Return the text of `spans`, with `CUT_MARK` at each omission and code fences closed.

    Args:
        text: the whole passage.
        spans: ascending, non-overlapping character ranges of `text`.
    """
    if not spans:
        return ""
    if tuple(spans) == ((0, len(text)),):
        return text
    padded_spans = [(0, 0), *spans, (len(text), len(text))]
    pieces = []
    for (_, end), (start, stop) in pairwise(padded_spans):
        pieces += [_render_gap(text, end, start), text[start:stop]]
    result, fence = "".join(pieces).rstrip(), ""
    for line in map(str.strip, result.splitlines()):
        if fence:
            fence = "" if closes_fence(line, fence) else fence
        elif line.strip("~") or len(line) == len("~~~"):  # a longer run underlines a title
            fence = parse_opening_fence(line)
    return f"{result}\n{fence}" if fence else result


def _render_gap(text: str, end: int, start: int) -> str:
    """Return the replacement for the omitted `text[end:start]`."""
    indentation = _INDENTATION.match(text, 0, start)
    indent = indentation[0][:MAX_GAP_LENGTH] if indentation and start < len(text) else ""
    if not _NON_SPACE.search(text, end, start):
        newlines = "\n" * min(text.count("\n", end, start), 2)
        return indent if end == 0 else newlines + indent if newlines else " " * (end < start)
    at_line_end = end == 0 or bool(_LINE_END.match(text, end))
    at_line_start = start == len(text) or bool(indentation)
    prefix = "" if end == 0 else "\n" if at_line_end else " "
    suffix = "" if start == len(text) else f"\n{indent}" if at_line_start else " "
    if at_line_end or at_line_start or text.find("\n", end, start) < 0:
        return f"{prefix}{CUT_MARK}{suffix}"
    return f" {CUT_MARK}\n{CUT_MARK} "

"""Classify lines as prose, table rows or code."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Literal

from pondera.text.headings import get_heading_level
from pondera.trimming.code import looks_like_code
from pondera.trimming.paragraphs import is_list_item
from pondera.trimming.tables import find_table_rows
from pondera.trimming.units import Line, closes_fence, parse_opening_fence

LineKind = Literal["prose", "table", "code", "fenced", "opener", "closer"]
"""The last three are the content, opening fence and closing fence of a code block."""

_LINES_PER_CODE_LINE = 3  # a block is code if at least one line in this many looks like code


def classify_lines(lines: list[Line]) -> Iterator[LineKind]:
    """Yield the kind of each line."""
    fence, start = _find_inherited_fence(lines), 0
    for index, line in enumerate(lines):
        if fence and closes_fence(line.text, fence):
            yield "closer"
            fence, start = "", index + 1
        elif fence:
            yield "fenced"
        elif (fence := parse_opening_fence(line.text)) and _is_tilde_underline(lines, index):
            fence = ""
        elif fence:
            yield from _classify_unfenced_lines(lines[start:index])
            yield "opener"
    if not fence:
        yield from _classify_unfenced_lines(lines[start:])


def _is_tilde_underline(lines: list[Line], index: int) -> bool:
    line = lines[index]
    is_tildes = not line.text.strip("~") and not line.after_blank
    return index > 0 and is_tildes and len(line.text) >= len(lines[index - 1].text)


def _find_inherited_fence(lines: list[Line]) -> str:
    """Return the fence of the code block that the chunk starts in, or "" if there is none."""
    for line, next_line in pairwise(lines):
        if line.text.startswith("```"):
            is_closing = next_line.after_blank and not line.after_blank and line is not lines[0]
            return line.text if is_closing and not line.text.strip("`") else ""
    return ""


def _classify_unfenced_lines(lines: list[Line]) -> Iterator[LineKind]:
    starts = [index for index, line in enumerate(lines) if line.after_blank or not index]
    is_code: list[bool] = []
    for start, end in pairwise([*starts, len(lines)]):
        block = lines[start:end]
        code_line_count = sum(looks_like_code(line.text) for line in block)
        continues_code = is_code[-1:] == [True] and (block[0].indent > 0 or code_line_count > 0)
        continues_code |= block[0].text.startswith("/*")
        is_code += [continues_code or code_line_count * _LINES_PER_CODE_LINE >= len(block)] * len(
            block
        )

    def get_known_kind(index: int) -> LineKind | None:
        line = lines[index]
        if is_code[index] and (line.indent or not line.text.startswith(("## ", "### "))):
            return "code"
        return "prose" if get_heading_level(line.text) or is_list_item(line.text) else None

    for known_kind, group in groupby(range(len(lines)), get_known_kind):
        run = [lines[index] for index in group]
        for is_row in [False] * len(run) if known_kind else find_table_rows(run):
            yield known_kind or ("table" if is_row else "prose")

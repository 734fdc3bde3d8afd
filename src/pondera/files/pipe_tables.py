"""Markdown pipe tables, the text form of a table from any format."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_DELIMITER_ROW = re.compile(r"\n(?=[^|\n]*+\|)(?=[^-\n]*+-)[-|: \t>]++\n")
_BODY_ROWS = re.compile(r"(?:[^|\n]*+\|.*+\n?)*+")


class TableSpan(NamedTuple):
    """The offsets of a table in a text. The header includes the delimiter row."""

    start: int
    body_start: int
    end: int


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows` as a pipe table whose header is the first row."""
    header, *body = ([" ".join(cell.replace("|", r"\|").split()) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def find_tables(text: str) -> Iterator[TableSpan]:
    """Yield the pipe tables of `text`, in order."""
    end = 0
    while delimiter := _DELIMITER_ROW.search(text, end):
        start = text.rfind("\n", 0, delimiter.start()) + 1
        body = _BODY_ROWS.match(text, delimiter.end())
        end = body.end() if body else delimiter.end()
        yield TableSpan(start, delimiter.end(), end)

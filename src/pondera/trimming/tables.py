"""Detect tables, with or without markup, and make each row depend on its header."""

from collections.abc import Sequence
from itertools import groupby

import regex

from pondera.trimming.prose import SENTENCE_END
from pondera.trimming.units import Line, Unit

RULE = regex.compile(r"(?=.*?[-=~*_^─]{2})[-=~*_^─+|:\s]++|\|[-|:\s]++")
"""A horizontal rule: a table border or a heading underline."""

_COLUMN_SEPARATOR = regex.compile(r"[|\t│]|[^\s.!?] {3,}+\S")
_TIGHT_SEPARATOR = regex.compile(r"(?<!\d)[,;]\S|[,;][^\s\d]|;\d|,(?!\d{3}\b)\d")
_NUMBER = regex.compile(r"(?<!\S)[^\s\d]*+\d")
_COLUMN_GAP = regex.compile(r"[^\s.!?]  ")
_CJK_TERMINATOR = regex.compile("[。！？]")
_DIGIT = regex.compile(r"\d")
_LINE_CONTINUES = regex.compile(
    r"(?r)(?:[,;:(]|\w-|\b(?:the|an?|of|to|and|or|not|with|in|is|be|by))\Z"
)

_MIN_DELIMITED_ROWS = 3  # rows with column separators that make a table
_MIN_PLAIN_ROWS = 4  # rows without separators that make a table
_MAX_CELL_LENGTH = 50  # characters; a longer span with no separator or number is prose
_CELLS_PER_NUMBER = 3  # a line with at least one number per this many words is a row
_COMMON_PREFIX_LENGTH = 4  # characters that adjacent records or log lines share
_MAX_HEADER_LINES = 3  # a caption, the column names and a row of years


def find_table_rows(lines: Sequence[Line]) -> list[bool]:
    """Return, for each line, whether it is in a run of row-like lines long enough for a table."""
    row_mask: list[bool] = []
    for are_rows, group in groupby(range(len(lines)), lambda index: _may_be_row(lines, index)):
        run = [lines[index].text for index in group]
        is_delimited = sum(map(has_columns, run)) >= _MIN_DELIMITED_ROWS
        row_mask += [are_rows and (is_delimited or len(run) >= _MIN_PLAIN_ROWS)] * len(run)
    return row_mask


def add_table_units(units: list[Unit], rows: Sequence[Line], dependencies: list[int]) -> int:
    """Append a unit for each row, and return the index of the header unit."""
    numeric = [bool(_DIGIT.search(row.text)) for row in rows]
    mostly_numeric = 2 * sum(numeric) > len(rows)
    first = header = group = len(units)
    header_lines = 1
    if not has_columns(rows[0].text) and True in numeric[:_MAX_HEADER_LINES]:
        # The first line may be a caption, and the first with a number a row of years.
        header_lines = numeric.index(True) + 1
    units.append(Unit(rows[0].start, rows[header_lines - 1].end, [*dependencies], is_row=True))
    ancestors: list[tuple[int, int]] = []
    for index in range(header_lines, len(rows)):
        row, previous = rows[index], rows[index - 1]
        if RULE.fullmatch(row.text):
            units[-1].end = row.end
            if len(units) - 1 != header and (previous.after_blank or not numeric[index - 1]):
                units[-1].dependencies = [*dependencies] if previous.after_blank else [first]
                header = group = len(units) - 1
            continue
        # A row that breaks the pattern may be a subheader of the rows after it.
        is_subheader = (mostly_numeric and not numeric[index]) or (
            index > 1 and row.after_blank > previous.after_blank
        )
        is_subheader |= has_columns(row.text) != has_columns(previous.text)
        follows_subheader = group == len(units) - 1
        parent = group if follows_subheader or not is_subheader else header
        units.append(Unit(row.start, row.end, [parent], is_row=True))
        group = len(units) - 1 if is_subheader else group
        while ancestors and ancestors[-1][0] >= row.indent:
            ancestors.pop()
        units[-1].dependencies += [unit for _, unit in ancestors[-1:]]
        # Right-aligned numbers are indented but not nested.
        if not row.text[0].isdigit():
            ancestors.append((row.indent, len(units) - 1))
    units[first].is_standalone = header_lines > 1 or numeric[0] or first == len(units) - 1
    return header


def has_columns(line: str) -> bool:
    """Return whether pipes, tabs, wide gaps or unspaced separators divide `line`."""
    if "|" in line or "\t" in line or "│" in line or ("   " in line and line[-1] not in ",;"):
        return bool(_COLUMN_SEPARATOR.search(line))
    separator_count = len(_TIGHT_SEPARATOR.findall(line))
    return separator_count > line.count(", ") and separator_count * _MAX_CELL_LENGTH > len(line)


def is_grid(lines: Sequence[Line]) -> bool:
    """Return whether every line has columns or is a border."""
    return all(has_columns(line.text) or RULE.fullmatch(line.text) for line in lines)


def _find_number_column(line: str) -> int | None:
    return next((index for index, cell in enumerate(line.split()) if _DIGIT.search(cell)), None)


def _may_be_row(lines: Sequence[Line], index: int) -> bool:
    line = lines[index].text
    if RULE.fullmatch(line) or has_columns(line):
        return True
    if _LINE_CONTINUES.match(line) or _CJK_TERMINATOR.search(line):
        return False
    neighbours = [
        neighbour.text
        for neighbour in (*lines[max(index - 1, 0) : index], *lines[index + 1 : index + 2])
    ]
    cells, numbers, commas = len(line.split()), len(_NUMBER.findall(line)), line.count(",")
    if SENTENCE_END.match(line):
        # With a final column of text, the first number is in the same column in every row.
        is_aligned = numbers > 0 and _find_number_column(line) in map(
            _find_number_column, neighbours
        )
        return line[0].isupper() and (is_aligned or len(_COLUMN_GAP.findall(line)) > 1)
    if (
        commas > 1
        and cells <= 2 * commas
        and commas in (neighbour.count(",") for neighbour in neighbours)
    ):
        return True
    if numbers * _CELLS_PER_NUMBER >= cells > 1:
        return True
    # Records and log lines share a prefix; wrapped prose does not.
    if any(other[:_COMMON_PREFIX_LENGTH] == line[:_COMMON_PREFIX_LENGTH] for other in neighbours):
        return True
    is_short_or_numeric = len(line) < _MAX_CELL_LENGTH or numbers > 0
    return line[0].isupper() and not line.isupper() and is_short_or_numeric

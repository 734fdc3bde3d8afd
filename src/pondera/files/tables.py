"""Read delimited text, such as CSV and TSV, with any common separator."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from statistics import median_high
from typing import Any, NamedTuple

from pondera.files.blocks import Block, Section

TABLE_SUFFIXES = (".csv", ".tsv")
SEPARATORS = "\t;|,"

_DIGIT = re.compile(r"\d")
_WRAPPER_LINE = re.compile(r"sep=.?|```\w*", re.IGNORECASE)
_SAMPLE_ROW_COUNT = 200  # rows used to detect the separator
_SAMPLE_LENGTH = 100_000  # characters; below the csv module's default field size limit

_logger = logging.getLogger(__name__)


class TableRow(NamedTuple):
    """A row, with the number of its first line."""

    line: int
    cells: list[str]
    """Stripped, and without trailing empty cells."""


def read_rows(text: str, name: object, separator: str | None = None) -> Iterator[TableRow]:
    """Yield the nonempty rows.

    Args:
        text: the file's content.
        name: the file name, for error messages.
        separator: by default, the one that gives the most rows of equal width.
    """
    separator = separator or max(SEPARATORS, key=lambda value: _count_equal_rows(text, value))
    reader, line = _create_reader(text, separator, strict=True), 1
    # The limit is global, and is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (len(cells) == 1 and is_wrapper_line(cells[0])):
                yield TableRow(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{name}, line {line}: not valid CSV ({error}). Check its quotation marks."
        ) from error


def parse_table(text: str, name: str) -> Iterator[Section]:
    """Yield a section for each row of `text`, with the column names before the values.

    Title rows are yielded without names. So is the header, unless it is certainly not data.
    """
    rows = list(read_rows(text, name))
    header_index = _find_header(rows)
    header, body = rows[header_index : header_index + 1], rows[header_index + 1 :]
    names = header[0].cells if header else []
    is_certain = _is_header(names, [row.cells for row in body])
    for line, cells in rows[:header_index] + ([] if is_certain else header):
        yield Section((), [Block(line, ", ".join(filter(None, cells)))])
    if ragged := next((row for row in body if len(row.cells) > len(names)), None):
        _logger.warning(
            "In %r, line %d has %d cells, but the header on line %d has %d. "
            "The extra cells are read without column names.",
            *(name, ragged.line, len(ragged.cells), header[0].line, len(names)),
        )
    labels = [f"{column}: " if column else "" for column in names]
    for line, cells in body:
        pairs = zip_longest(labels, cells, fillvalue="")
        yield Section((), [Block(line, "; ".join(label + cell for label, cell in pairs if cell))])


def is_wrapper_line(line: str) -> bool:
    """Return whether `line` is Excel's `sep=` directive or a Markdown code fence."""
    return bool(_WRAPPER_LINE.fullmatch(line.strip()))


def read_sample_rows(text: str, separator: str) -> list[list[str]]:
    """Parse the start of `text` leniently, since `separator` may be the wrong one."""
    reader = _create_reader(text[:_SAMPLE_LENGTH], separator, strict=False)
    return list(islice(reader, _SAMPLE_ROW_COUNT))


def has_group_header(rows: Sequence[list[str]]) -> bool:
    """Return whether the first row only groups columns, whose names are in the second row."""
    if len(rows) < 3 or not all(rows[1]):
        return False
    is_partial = len(set(filter(None, rows[0]))) < len(rows[1])
    return is_partial and not _DIGIT.search("".join(rows[1])) and _is_header(rows[1], rows[2:])


def _find_header(rows: list[TableRow]) -> int:
    """Return the header's index, or `len(rows)` for a single column.

    It is the first row with several cells, unless that is a group header, or a blank line
    separates it from a wider row.
    """
    widths = [len(row.cells) for row in rows]
    if median_high(widths or [0]) < 2:
        return len(rows)
    first = next(index for index, width in enumerate(widths) if width > 1)
    wider = next((index for index, width in enumerate(widths) if width > widths[first]), 0)
    if wider and rows[wider].line > rows[wider - 1].line + 1 and wider - first <= len(rows) - wider:
        first = wider
    return first + has_group_header([row.cells for row in rows[first:]])


def _is_header(names: list[str], body: Sequence[list[str]]) -> bool:
    """Return whether a name without a digit is above a column in which every value has one."""
    for name, column in zip(names, zip_longest(*body, fillvalue=""), strict=False):
        values = list(filter(None, column))
        if name and not _DIGIT.search(name) and values and all(map(_DIGIT.search, values)):
            # A name above an empty column would appear in no chunk.
            return max(map(len, body)) >= len(names)
    return False


def _count_equal_rows(text: str, separator: str) -> int:
    widths = Counter(len(cells) for cells in read_sample_rows(text, separator) if len(cells) > 1)
    return max(widths.values(), default=0)


def _create_reader(text: str, separator: str, *, strict: bool) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)

"""Read relevance labels: rows of a query id, a passage id and a grade, or TREC's four columns."""

import re
from pathlib import Path

from pondera.files.plain_text import read_text
from pondera.files.tables import TableRow, read_rows

_HEADER = ("queryid", "corpusid", "score")
_TREC_ITERATIONS = ("0", "Q0")


def read_qrels(file: Path) -> dict[str, dict[str, int]]:
    """Return each query's passages with a grade above 0. A header may reorder the columns."""
    rows = [
        TableRow(line, cells[0].split() if len(cells) == 1 else cells)
        for line, cells in read_rows(read_text(file), file)
    ]
    columns, width = [0, 1, 2], 3
    for index, row in enumerate(rows):
        names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells]
        if set(_HEADER) <= set(names):
            columns, width, rows = list(map(names.index, _HEADER)), len(names), rows[index + 1 :]
            break
    else:
        # Skip a title, or a header with other names.
        rows = rows[next((index for index, row in enumerate(rows) if _ends_in_grade(row)), 0) :]
    if width == 3 and all(len(cells) == 4 and cells[1] in _TREC_ITERATIONS for _, cells in rows):
        columns, width = [0, 2, 3], 4
    labels: dict[str, dict[str, int]] = {}
    for line, cells in rows:
        query, passage, grade_text = ((cells + [""] * width)[column] for column in columns)
        if (
            len(cells) > width
            or not (query and passage)
            or (grade := _parse_grade(grade_text)) is None
        ):
            raise ValueError(
                f"{file}, line {line}: expected a query id, a passage id and a whole-number grade, "
                f"got {cells}. With more columns, name every one in a header, and those three "
                "query-id, corpus-id and score."
            )
        labels.setdefault(query, {}).update({passage: grade} if grade > 0 else {})
    if not any(labels.values()):
        raise ValueError(f"{file} has no row of query id, passage id and a grade above 0.")
    return labels


def _ends_in_grade(row: TableRow) -> bool:
    return len(row.cells) >= len(_HEADER) and _parse_grade(row.cells[-1]) is not None


def _parse_grade(cell: str) -> int | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value.is_integer() else None

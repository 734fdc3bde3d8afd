"""Read a list of questions, with or without expected answers."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

from pondera.files.history import History, parse_history_field
from pondera.files.plain_text import get_suffix, normalize_chunk_text, read_text
from pondera.files.records import is_json, iter_json_records
from pondera.files.tables import (
    SEPARATORS,
    TABLE_SUFFIXES,
    is_wrapper_line,
    read_rows,
    read_sample_rows,
)
from pondera.support.limits import MAX_FILE_BYTES
from pondera.text.cleaning import clean_text, is_blank

_COLUMN_PATTERNS = {
    "question": re.compile(r"(user)?(question|query|input)(text)?|questions|queries"),
    "answers": re.compile(
        r"(expected|gold|correct|reference)?answers?\d*|expected(output)?|reference|groundtruths?"
    ),
    "evidence": re.compile(r"evidence(text)?\d*|referencecontexts?"),
    "history": re.compile(r"(chat|conversation)?history"),
}

_logger = logging.getLogger(__name__)

Fields = list[tuple[str, Any]]


@dataclass(frozen=True)
class Query:
    """A question. Any one of `answers` is sufficient; all of `evidence` is required.

    `history` has the preceding messages, if the question is a turn of a conversation.
    """

    text: str
    answers: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    history: History = ()


def read_questions(path: Path) -> list[Query]:
    """Read the distinct questions of a CSV or JSON Lines file, or a file with one per line."""
    text = read_text(path, MAX_FILE_BYTES)
    if is_json(text, path):
        return parse_questions(iter_json_records(text, path), path)
    numbered = enumerate(text.split("\n"), start=1)
    lines = [
        (number, line) for number, line in numbered if not (is_blank(line) or is_wrapper_line(line))
    ]
    if get_suffix(path) not in TABLE_SUFFIXES and lines and _get_role(lines[0][1]) == "question":
        del lines[0]  # a title
    if get_suffix(path) in TABLE_SUFFIXES or (lines and _detect_separator(lines[0][1])):
        return _merge_duplicates(_read_table(text, path), path)
    return parse_questions(((f"{path}, line {number}", line) for number, line in lines), path)


def parse_questions(values: Iterable[tuple[str, Any]], name: object) -> list[Query]:
    """Parse and deduplicate questions.

    Args:
        values: pairs of a location, for error messages, and a string or a mapping.
        name: the name of the whole input, for error messages.
    """

    def list_fields(location: str, value: Any) -> Fields:
        if not isinstance(value, str | dict):
            raise TypeError(f"{location}: expected a question or an object, got {value!r:.60}.")
        return [("question", value)] if isinstance(value, str) else list(value.items())

    return _merge_duplicates(
        ((location, list_fields(location, value)) for location, value in values), name
    )


def _get_role(name: object) -> str | None:
    letters = re.sub(r"[\W_]", "", str(name).lower())
    return next(
        (role for role, pattern in _COLUMN_PATTERNS.items() if pattern.fullmatch(letters)), None
    )


def _detect_separator(text: str) -> str | None:
    """Return the separator that gives the widest header with a question column."""
    header_rows = [
        (len(cells), separator)
        for separator in SEPARATORS
        for cells in read_sample_rows(text, separator)
        if "question" in map(_get_role, cells)
    ]
    # With one column the tab is chosen, so a comma in a question does not split it.
    return max(header_rows, key=itemgetter(0))[1] if header_rows else None


def _read_table(text: str, path: Path) -> Iterator[tuple[str, Fields]]:
    if (separator := _detect_separator(text)) is None:
        raise ValueError(f'{path} has no column headed "question". Add a header row.')
    rows = list(read_rows(text, path, separator))
    # A title above the header may also say "Questions".
    header_rows = [
        index for index, row in enumerate(rows) if "question" in map(_get_role, row.cells)
    ]
    header_index = max(header_rows, key=lambda index: len(rows[index].cells))
    header = rows[header_index].cells
    for index, (line, cells) in enumerate(rows):
        if index > header_index and index not in header_rows:
            if len(cells) > len(header):
                raise ValueError(
                    f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                    f"Name every column, and put quotation marks around text with a {separator!r}."
                )
            yield f"{path}, line {line}", list(zip(header, cells, strict=False))


def _merge_duplicates(records: Iterable[tuple[str, Fields]], name: object) -> list[Query]:
    """Merge the records with equal text and history, which are not independent samples."""
    questions: dict[tuple[str, str], Query] = {}
    ignored_keys: dict[str, None] = {}
    for location, fields in records:
        values: dict[str | None, list[str]] = {role: [] for role in _COLUMN_PATTERNS}
        history: History = ()
        for key, value in fields:
            if (role := _get_role(key)) == "history":
                history = parse_history_field(value, location)
            elif role:
                values[role] += _parse_texts(value, f"{location}: {key!r}")
            else:
                ignored_keys[key] = None
        if len(values["question"]) != 1:
            raise ValueError(
                f'{location}: expected one "question" that is not blank, and found '
                f"{len(values['question'])} among {[key for key, _ in fields]}."
            )
        text = " ".join(values["question"][0].split())
        question_key = text, repr(history)
        previous = questions.get(question_key, Query(text))
        questions[question_key] = Query(
            text,
            tuple(dict.fromkeys([*previous.answers, *values["answers"]])),
            tuple(dict.fromkeys([*previous.evidence, *values["evidence"]])),
            history,
        )
    if not questions:
        raise ValueError(f"{name} contains no question.")
    if ignored_keys and not any(query.answers or query.evidence for query in questions.values()):
        _logger.warning('No "answer" or "evidence" was found. Not read: %s.', list(ignored_keys))
    return list(questions.values())


def _parse_texts(value: Any, location: str) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | int | float | None) for item in items):
        raise ValueError(f"{location} must be text, and is {json.dumps(value, default=repr)[:60]}.")
    # A missing value is None, or NaN in a data frame.
    texts = (
        normalize_chunk_text(clean_text(str(item)))
        for item in items
        if item is not None and item == item
    )
    return [text for text in texts if not is_blank(text)]

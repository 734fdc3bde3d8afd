"""Parse the chat history of a question."""

import json
from contextlib import suppress
from typing import Any

from pondera.files.plain_text import normalize_chunk_text
from pondera.files.records import field, parse_record
from pondera.text.cleaning import clean_text

History = tuple[dict[str, str], ...]
"""Messages, oldest first, each with its `role` and `content`."""


def parse_history_field(value: Any, location: str) -> History:
    """Parse a list of objects with `role` and `content`, or that list as a JSON string.

    Args:
        value: the field's value. None, "" and NaN mean no history.
        location: the file and line, for error messages.
    """
    if value in (None, "") or value != value:  # a data frame's missing value is NaN
        return ()
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    if not isinstance(value, list | tuple):
        raise ValueError(
            f'{location}: "history" must be a JSON list of objects with "role" and "content", '
            f"and is {value!r:.60}."
        )
    return tuple(
        _parse_message(message, f"{location}, message {number} of the history")
        for number, message in enumerate(value, start=1)
    )


def _parse_message(value: Any, location: str) -> dict[str, str]:
    record = parse_record(value, location)
    role, content = (
        normalize_chunk_text(clean_text(field(record, location, str, key)))
        for key in ("role", "content")
    )
    return {"role": role.lower(), "content": content}

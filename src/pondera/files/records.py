"""Read JSON Lines, and the fields of its records."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pondera.files.plain_text import get_suffix, normalize_chunk_text

JsonObject = dict[str, Any]

# Concatenated files may have a byte-order mark before any record.
_VALUE_START = re.compile(r"[^\s\ufeff]")
_CODE_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)  # around JSON copied from a chat
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_OBJECT_START = re.compile(r'\s*\[?\s*\{\s*"')


def is_json(text: str, name: object) -> bool:
    """Return whether a file is JSON or JSON Lines, by its suffix or else by its first value."""
    suffix = get_suffix(name)
    return suffix in _JSON_SUFFIXES or (suffix in ("", ".txt") and bool(_OBJECT_START.match(text)))


def iter_json_records(text: str, name: object) -> Iterator[tuple[str, Any]]:
    """Yield the location and value of each record. A top-level array yields its items."""
    text = _CODE_FENCE.sub("", text)
    decoder, position, line = json.JSONDecoder(), 0, 1
    while start := _VALUE_START.search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{name}, line {error.lineno}: not valid JSON ({error.msg}). "
                "Write one JSON object on each line."
            ) from error
        except RecursionError as error:
            raise ValueError(f"{name}, line {line}: the JSON is nested too deeply.") from error
        location = f"{name}, line {line}"
        if isinstance(value, list):
            for number, item in enumerate(value, start=1):
                yield f"{location}, item {number}", item
        else:
            yield location, value
        line += text.count("\n", start.start(), position)


def parse_record(value: Any, location: str) -> JsonObject:
    """Validate that `value` is a JSON object, and return it with lowercase keys."""
    if not isinstance(value, dict):
        raise ValueError(f"{location}: expected a JSON object, got {type(value).__name__}.")
    return {key.strip().lower(): item for key, item in value.items()}


def field(record: JsonObject, location: str, expected_type: Any, *names: str) -> Any:
    """Return the value of the first of `names` in `record`, which must be an `expected_type`."""
    for name in names:
        if name in record:
            if not isinstance(record[name], expected_type):
                raise ValueError(f'{location}: "{name}" cannot be {json.dumps(record[name])[:60]}.')
            return record[name]
    raise ValueError(f'{location}: no "{names[0]}" among the keys {list(record)}.')


def passage_text(value: Any, location: str) -> str:
    """Return a string record, or an object's text preceded by its title."""
    if isinstance(value, str):
        return normalize_chunk_text(value)
    record = parse_record(value, location)
    text = normalize_chunk_text(field(record, location, str, "text", "page_content", "content"))
    return f"{normalize_chunk_text(str(record['title']))}\n{text}" if record.get("title") else text

"""Detect a file's format, and read the file as chunks."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import PurePath
from typing import Any

from pondera.files.blocks import (
    Layout,
    Locator,
    group_sections,
    parse_markdown,
    parse_plain_text,
    parse_underlined_text,
)
from pondera.files.chunker import Chunk, create_chunk, split_sections
from pondera.files.converters import CONVERTED_SUFFIXES, convert_file, detect_converted_format
from pondera.files.converters.chat import convert_slack_export, is_slack_export
from pondera.files.plain_text import UnreadableFileError, decode_plain_text, get_suffix
from pondera.files.records import is_json, iter_json_records, parse_record, passage_text
from pondera.files.tables import TABLE_SUFFIXES, parse_table
from pondera.support.limits import MAX_PASSAGES

_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
_RECORD_KEYS = ("text", "page_content", "content", "title", "source", "id", "_id", "page")
_MARKDOWN_LINE = re.compile(r"^(#{1,6} |```)", re.MULTILINE)

DOCUMENT_SUFFIXES = (*_MARKDOWN_SUFFIXES, ".rst", ".txt", *CONVERTED_SUFFIXES)
"""The formats that are read from a directory. CSV, JSON and source code must be named."""

_logger = logging.getLogger(__name__)


def read_chunks(data: bytes, name: str, chunk_size: int | None) -> list[Chunk]:
    """Read a file in this process, with no memory limit or timeout.

    Args:
        data: the file's content.
        name: the file name, for format detection, citations and messages.
        chunk_size: see `split_sections`.

    Returns:
        At most `MAX_PASSAGES + 1` chunks, so that the caller can detect an excess.

    Raises:
        UnreadableFileError: the file is damaged, encrypted, without text or in an unknown format.
    """
    if suffix := detect_converted_format(data, name):
        chunks = split_sections(group_sections(convert_file(data, name, suffix)), name, chunk_size)
    else:
        chunks = _split_text(decode_plain_text(data, name), name, chunk_size)
    try:
        return list(islice(chunks, MAX_PASSAGES + 1))
    except ValueError as error:  # invalid CSV or JSON; the message has the name and the line
        raise UnreadableFileError(str(error)) from error


def _split_text(text: str, name: str, chunk_size: int | None) -> Iterator[Chunk]:
    if get_suffix(name) in TABLE_SUFFIXES:
        yield from split_sections(parse_table(text, name), name, chunk_size)
        return
    if is_json(text, name):
        # A .txt file may start with a JSON object and not hold passage records, as a log does.
        is_txt = get_suffix(name) == ".txt"
        try:
            yield from _split_json(text, name, chunk_size, skip_invalid=not is_txt)
            return
        except ValueError:
            if not is_txt:
                raise
    yield from split_sections(group_sections(_parse_layout(text, name)), name, chunk_size)


def _split_json(
    text: str, name: str, chunk_size: int | None, *, skip_invalid: bool
) -> Iterable[Chunk]:
    """Each record is one chunk, except in a Slack export."""
    if is_slack_export(text, name):
        return split_sections(group_sections(convert_slack_export(text, name)), name, chunk_size)
    chunks, errors = [], []
    for location, value in islice(iter_json_records(text, name), MAX_PASSAGES + 1):
        try:
            chunks.append(_parse_record(value, location))
        except ValueError as error:
            errors.append(error)
    if errors and not (chunks and skip_invalid and len(chunks) + len(errors) <= MAX_PASSAGES):
        raise errors[0]
    for skipped in errors:
        _logger.warning("Skipped a record: %r", str(skipped))
    return chunks


def _parse_record(value: Any, location: str) -> Chunk:
    record = {} if isinstance(value, str) else parse_record(value, location)
    ids = (record[key] for key in ("source", "id", "_id") if record.get(key) is not None)
    source = str(next(ids, location))
    page = record["page"] if type(record.get("page")) is int else None
    citation = Locator(page=page).format_citation(source)
    fields = {
        key: item
        for key, item in record.items()
        if key not in _RECORD_KEYS and isinstance(item, str | int | float)
    }
    document = re.sub(r":\d+$", "", source)
    return create_chunk((passage_text(value, location), citation, document, page), fields)


def _parse_layout(text: str, name: str) -> Layout:
    suffix = get_suffix(name)
    if suffix in _MARKDOWN_SUFFIXES:
        return parse_markdown(text)
    if ".rst" in PurePath(name.lower()).suffixes:
        return parse_underlined_text(text)
    if suffix in ("", ".txt") and not text.startswith("#!"):
        return parse_markdown(text) if _MARKDOWN_LINE.search(text) else parse_underlined_text(text)
    return parse_plain_text(text)

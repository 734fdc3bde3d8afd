"""Convert `.eml` and `.mbox` files with the standard library."""

import codecs
import email
import email.policy
import logging
import mailbox
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pondera.files.blocks import (
    Block,
    Heading,
    Layout,
    Locator,
    concatenate_layouts,
    parse_plain_text,
)
from pondera.files.plain_text import UnreadableFileError
from pondera.support.extras import import_optional

# The subject and the sender are above every heading of an HTML body.
_SUBJECT_LEVEL, _SENDER_LEVEL = 1, 2

_logger = logging.getLogger(__name__)


def convert_message(data: bytes, name: str) -> Layout:
    """Convert a message and those that it forwards, each under its subject, date and sender."""
    return concatenate_layouts((Locator(), layout) for layout in _parse_message(data, name))


def convert_mailbox(data: bytes, name: str) -> Layout:
    """Convert each message, cited by its number. An unreadable one is skipped with a warning."""
    parts: list[tuple[Locator, Layout]] = []
    with TemporaryDirectory() as directory:  # `mailbox` accepts only a path
        (path := Path(directory, "mbox")).write_bytes(_normalize_lines(data))
        with closing(mailbox.mbox(path)) as messages:
            for number, key in enumerate(messages.iterkeys(), start=1):
                locator = Locator(f"message {number}")
                citation = locator.format_citation(name)
                try:
                    layouts = list(_parse_message(messages.get_bytes(key), citation))
                except Exception as error:  # `email` has no exception type for invalid input
                    _logger.warning("Skipped %r: %r", citation, str(error))
                else:
                    parts += [(locator, layout) for layout in layouts]
    return concatenate_layouts(parts)


def _normalize_lines(data: bytes) -> bytes:
    return b"\n".join(data.removeprefix(codecs.BOM_UTF8).lstrip().splitlines())


def _parse_message(data: bytes, name: str) -> Iterator[Layout]:
    message = email.message_from_bytes(_normalize_lines(data), policy=email.policy.default)
    if not (message["from"] or message["subject"]):
        raise UnreadableFileError(f"{name} has no From or Subject header.")
    return _convert_parts(message, name)


def _convert_parts(message: Any, name: str) -> Iterator[Layout]:
    def get_header(key: str) -> str:
        return " ".join(str(message[key] or "").split())

    addresses = (f"{key} {get_header(key)}" for key in ("from", "to", "cc") if get_header(key))
    sender_line = ", ".join(filter(None, [get_header("date"), *addresses]))
    yield [Heading(0, get_header("subject"), _SUBJECT_LEVEL)]
    if sender_line:
        yield [Heading(0, sender_line, _SENDER_LEVEL)]
    forwarded = []
    for part in _list_leaf_parts(message):
        content_type = part.get_content_type()
        if content_type == "message/rfc822":
            forwarded.append(part.get_content())
        elif content_type in ("text/plain", "text/html") and not part.is_attachment():
            yield _convert_body(part, name)
        elif part.get_content_maintype() != "image":  # most images are logos
            _logger.warning(
                "The attachment %r of %r is not read. Save it as a separate file.",
                *(part.get_filename(content_type), name),
            )
    for inner_message in forwarded:
        yield from _convert_parts(inner_message, name)


def _convert_body(part: Any, name: str) -> Layout:
    charset = part.get_content_charset("utf-8")
    text = part.get_payload(decode=True).decode(charset, "replace")
    if "\N{REPLACEMENT CHARACTER}" in text:
        _logger.warning("%r has bytes that are invalid in %r, read as U+FFFD.", name, charset)
    if part.get_content_subtype() == "plain":
        return parse_plain_text(text)
    web = import_optional("pondera.files.converters.web", "files")
    return [
        item if isinstance(item, Block) else item._replace(level=item.level + _SENDER_LEVEL + 1)
        for item in web.convert_markup(text, name)
    ]


def _list_leaf_parts(entity: Any) -> Iterator[Any]:
    """Yield the bodies and attachments, taking one part of each multipart/alternative."""
    if entity.get_content_maintype() != "multipart":
        yield entity
        return
    parts = list(entity.iter_parts())
    if entity.get_content_subtype() == "alternative":
        # The richest alternative is last. The plain one is often only a placeholder.
        parts = [part for part in parts if part.get_body(("html", "plain")) is not None][-1:]
    for part in parts:
        yield from _list_leaf_parts(part)

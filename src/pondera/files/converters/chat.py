"""Convert one day of a channel in a Slack export, which is JSON."""

import html
import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pondera.files.blocks import Block, Layout, Locator, concatenate_layouts
from pondera.files.records import JsonObject, field, iter_json_records, parse_record

_TIMESTAMP = re.compile(r"\d{10}\.\d+")
_MENTION = re.compile(r"<@(\w+)>")
_TEXT_KEYS = ("pretext", "title", "text", "value")  # in attachments and Block Kit blocks

_logger = logging.getLogger(__name__)


def is_slack_export(text: str, name: str) -> bool:
    """Return whether the first record of the JSON `text` is a Slack message."""
    first: Any = next((value for _, value in iter_json_records(text, name)), None)
    has_type = isinstance(first, dict) and "type" in first
    return has_type and bool(_TIMESTAMP.fullmatch(str(first.get("ts"))))


def convert_slack_export(text: str, name: str) -> Layout:
    """Return the messages as continuous text, each prefixed with its author and date."""
    messages = [
        (location, parse_record(value, location))
        for location, value in iter_json_records(text, name)
    ]
    authors = {message.get("user"): _get_author(message) for _, message in messages}
    parts = []
    for location, message in messages:
        if message.get("files"):
            _logger.warning("The files attached at %r are not read.", location)
        if not (body := _get_body(message)):
            _logger.warning("The message at %r has no text, and is skipped.", location)
            continue
        body = _MENTION.sub(lambda match: f"@{authors.get(match[1], match[1])}", body)
        sent = datetime.fromtimestamp(float(field(message, location, str | int | float, "ts")), UTC)
        line = f"{_get_author(message)}, {sent:%Y-%m-%d}: {html.unescape(body)}"
        parts.append((Locator(f"{sent:%H:%M} UTC"), [Block(1, line, is_continuation=True)]))
    return concatenate_layouts(parts)


def _get_body(message: JsonObject) -> str:
    # Blocks of the type "rich_text" repeat `text` with formatting.
    texts = [str(message.get("text") or "")]
    for block in message.get("blocks") or []:
        if not (texts[0] and isinstance(block, dict) and block.get("type") == "rich_text"):
            texts += _find_texts(block)
    for attachment in message.get("attachments") or []:
        texts += list(_find_texts(attachment)) or _find_texts(attachment, ("fallback",))
    return "\n".join(dict.fromkeys(filter(None, texts)))


def _find_texts(node: Any, keys: tuple[str, ...] = _TEXT_KEYS) -> Iterator[str]:
    """Yield the strings under `keys`, at any depth."""
    if isinstance(node, list):
        for child in node:
            yield from _find_texts(child, keys)
    elif isinstance(node, dict):
        for key, child in node.items():
            if key in keys and isinstance(child, str) and child:
                yield child
            else:
                yield from _find_texts(child, keys)


def _get_author(message: JsonObject) -> str:
    profile = message.get("user_profile") or {}
    names = [profile.get("real_name"), message.get("username"), message.get("user")]
    return str(next(filter(None, names), "Unknown author"))

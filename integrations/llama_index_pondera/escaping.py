"""Prevents a node's text and metadata from being read as another node's header.

LlamaIndex formats a node as `key: value` lines followed by its text, and joins nodes with blank
lines. The text must not be modified, so the node's `text_template` encloses it in tags.
"""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from pondera.adapters import clean_text

_TAG_DIGITS = 6
# Escaped braces are matched first, because "{{content}}" is literal text.
_BRACES_OR_CONTENT_FIELD = re.compile(r"\{\{|\}\}|(?P<field>\{content(?:[!:][^{}]*)?\})")
_DELIMITED_FIELD = re.compile(r"<(text-[0-9a-f]+)>\n(?P<field>\{content[^{}]*\})\n</\1>")
_ASCII_KEY = re.compile(r"[\w ./-]+", re.ASCII)


def add_delimiters(template: str, text: str) -> str:
    """Enclose the `{content}` field of `template` in a tag that does not occur in `text`.

    The tag is a hash of `text`, so the text cannot contain a lookalike of it either, as it could
    of a fixed delimiter. A hash, unlike a random tag, keeps prompts reproducible and cacheable.
    """
    digest = hashlib.sha256(text.encode(errors="surrogatepass"))
    while (tag := f"text-{digest.hexdigest()[:_TAG_DIGITS]}") in text:
        digest.update(b"\0")
    return _BRACES_OR_CONTENT_FIELD.sub(
        lambda match: f"<{tag}>\n{match[0]}\n</{tag}>" if match["field"] else match[0], template
    )


def remove_delimiters(template: str) -> str:
    """Undo `add_delimiters`."""
    return _DELIMITED_FIELD.sub(r"\g<field>", template)


def to_single_line(value: object) -> str:
    """Replace line breaks and control characters with spaces."""
    return " ".join(clean_text(str(value)).splitlines())


def to_json_line(entries: Mapping[str, object]) -> str:
    """Encode the values as JSON strings. Letters are kept, and unprintable characters escaped."""
    text = json.dumps({key: str(value) for key, value in entries.items()}, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def is_safe_header(key: str, value: object, reserved_keys: Collection[str]) -> bool:
    """Return whether the entry is one line, with a key that resembles none of `reserved_keys`."""
    is_reserved = _normalize_key(key) in map(_normalize_key, reserved_keys)
    is_single_line = to_single_line(value) == str(value)
    return bool(_ASCII_KEY.fullmatch(key)) and is_single_line and not is_reserved


@lru_cache(maxsize=1024)
def _normalize_key(key: str) -> str:
    return "".join(filter(str.isalpha, key.lower()))

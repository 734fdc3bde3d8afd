"""Sanitize strings for tokenization, comparison and display."""

import re
import unicodedata

import regex

_CONTROLS = regex.compile(r"[[\p{Cc}\p{Cs}]--[\t\n]]", regex.V1)
_VISIBLE = regex.compile(r"[^\s\p{Cc}\p{Cf}\p{Cs}]")
_BROKEN_WORD = regex.compile(r"(?<=\p{L})[-‐][ \t]*+\n\s*+(?=\p{Ll})|\xad\s*+")
# Normalization sorts each run of combining marks in quadratic time. No script has 30 in a row.
_STACKED_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]++")
# Cheap tests that spare most texts the two patterns above.
_HYPHEN_AT_LINE_END = re.compile(r"\n(?:(?<=[-‐]\n)|(?<=[ \t]\n))")
_LONG_NON_ASCII_RUN = "?" * 30  # as `encode("ascii", "replace")` writes it


def clean_text(text: str) -> str:
    """Replace lone surrogates and control characters, which tokenizers reject, with spaces."""
    if text.replace("\n", "").isprintable():
        return text
    return str(_CONTROLS.sub(" ", text.replace("\r\n", "\n")))


def is_blank(text: str) -> bool:
    """Whether `text` has only white space and invisible characters, such as zero-width spaces."""
    return not _VISIBLE.search(text)


def normalize_text(text: str) -> str:
    """Undo ligatures, full-width forms and hyphenation at line ends."""
    if not text.isascii():
        if _LONG_NON_ASCII_RUN in text.encode("ascii", "replace").decode():
            text = _STACKED_MARKS.sub(r"\1", text)
        text = unicodedata.normalize("NFKC", text)
    return join_broken_words(text)


def join_broken_words(text: str) -> str:
    """Undo hyphenation at line ends, and remove soft hyphens."""
    if "\xad" in text or (("-" in text or "‐" in text) and _HYPHEN_AT_LINE_END.search(text)):
        return str(_BROKEN_WORD.sub("", text))
    return text

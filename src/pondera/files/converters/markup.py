"""The plain-text notation for formatting that changes the meaning of a text."""

import re

STRIKETHROUGH = ("~~", "~~")

# Ordinal suffixes and trademark signs mean the same on the baseline.
_DECORATIVE_SUPERSCRIPT = re.compile(r"st|nd|rd|th|TM|[®™©°*†‡]*")
_SIMPLE_OPERAND = re.compile(r"[-+−]?(\d+|[^\W\d]+)|[\d.]+")


def get_superscript_delimiters(text: str) -> tuple[str, str]:
    """Return the strings to write before and after the superscript `text`."""
    if _DECORATIVE_SUPERSCRIPT.fullmatch(text := text.strip()):
        return "", ""
    return ("^", "") if is_simple_operand(text) or text.startswith("[") else ("^(", ")")


def is_simple_operand(text: str) -> bool:
    """Return whether `text` needs no parentheses as an exponent or in a fraction."""
    return bool(_SIMPLE_OPERAND.fullmatch(text))


def format_checkbox(*, is_checked: bool) -> str:
    """Return a checkbox in Markdown's task list notation."""
    return "[x]" if is_checked else "[ ]"

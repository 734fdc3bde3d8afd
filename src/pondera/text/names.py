"""Recognise names by their capitals: "Aldous Yard", "Bank of England"."""

import regex


def _build_sequence_pattern(word: str, connectors: str) -> str:
    """Return a pattern for one or more `word`s, optionally joined by `connectors`."""
    return rf"{word}(?: {connectors}{word})*+"


_CAPITALISED = r"\p{Lu}[\w'’-]*+"
_CAPITALISED_OR_CODE = r"(?!I\b)(?:\p{Lu}|--?[a-z]|(?=[\w.-]*[\d_])\w)(?:[\w'’+#-]|\.(?=\w))*+"
_PROPER_NAME = regex.compile(
    r"\b" + _build_sequence_pattern(_CAPITALISED, r"(?:(?:of|de|the|&|von|van) ){0,2}")
)
_SENTENCE_START = regex.compile(r"(?<=(?:^|[.!?]\s|\n)\W{0,4})")

QUOTED = "\0"
"""The character with which `text/questions.py` masks quotations."""
NAME_IN_QUESTION = (
    rf"(?<![\w-])(?:\0++|{_build_sequence_pattern(_CAPITALISED_OR_CODE, '(?:of |de |the )?')})"
)
"""A pattern for the subject of a question: a name, a code such as `--force`, or a quotation."""


def is_proper_name(text: str) -> bool:
    """Return whether the whole of `text` is one name."""
    return bool(_PROPER_NAME.fullmatch(text))


def find_proper_names(text: str) -> list[regex.Match[str]]:
    """Return the names in `text`, except single capitalized words that start a sentence."""
    return [
        name
        for name in _PROPER_NAME.finditer(text)
        if " " in name[0] or not _SENTENCE_START.match(text, name.start())
    ]

"""Estimate the token count of a text from its byte classes, without a tokenizer."""

import re
from collections.abc import Mapping
from math import ceil
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits, punctuation


def _build_class_table(**classes: str) -> bytes:
    """Return a `bytes.translate` table from each byte to its one-letter class name, or to "x"."""
    names = {character: name for name, members in classes.items() for character in members}
    return "".join(names.get(chr(byte), "x") for byte in range(256)).encode()


_BYTE_CLASSES = _build_class_table(a=ascii_letters, d=digits, s=" ", p=punctuation)
_CASE_CLASSES = _build_class_table(a=ascii_lowercase, A=ascii_uppercase)
_CONSONANT_CLASSES = _build_class_table(c="bcdfghjklmnpqrstvwxzBCDFGHJKLMNPQRSTVWXZ")
_LETTER_CLASSES = _build_class_table(r="jkqxzJKQXZ", e="aiou", a="bcdefghlmnprstvwy")

# A common English word is one token. These patterns indicate names, identifiers and encoded data;
# each occurrence adds the tokens that keep the estimate above the cl100k count on such text.
_CASE_COSTS = {_CASE_CLASSES: {b"A": 0.45, b"aA": 0.5}, _BYTE_CLASSES: {b"da": 0.8}}
_SPELLING_COSTS = {
    _BYTE_CLASSES: {b"a" * 8: 0.3, b"a" * 12: 2.0},
    _CONSONANT_CLASSES: {b"ccc": 0.45, b"cccc": 1.5},
    _LETTER_CLASSES: {b"r": 1.5, b"ex": 0.3},
}
_SPACES_PER_TOKEN = 16  # in a long run of spaces; tokenizers merge more, so this errs high

# Frequent English words and keywords that are not frequent in another Latin-script language.
_ENGLISH_MARKERS = frozenset(
    b"""the and you your that with this from not have other will which our but also more these when
    they about its their what such after there than how only who each some between been through
    into then where would should could must his she them because if return self const import
    class""".split()
)
_ENGLISH_MARKER = re.compile(rb" (?:%b)\b" % b"|".join(sorted(_ENGLISH_MARKERS)))
_MARKER_RADIUS = 40  # bytes on each side of a marker that count as English
_ENGLISH_SPELLING_FACTOR = 0.75  # scales `_SPELLING_COSTS` near a marker
# The cost of a word that is not near a marker: per letter, and for a final vowel. With these,
# over 99% of two-sentence samples of software translations in 70 locales are not underestimated.
_FOREIGN_WORD_COSTS = {
    _build_class_table(h="adghijklquwyz", l="bcefmnoprstvx"): {b"h": 0.65, b"l": 0.28},
    _build_class_table(v="aiou", c="bcdefghjklmnpqrstvwxyz"): {b"vx": 0.6},
}


def estimate_tokens(text: str) -> int:
    """Return an estimate that errs high, by about a quarter on English prose with cl100k.

    Non-ASCII characters count one token per UTF-8 byte, which no byte-level tokenizer exceeds.
    Tokenizers split the words of other languages into short pieces, so ASCII text is charged per
    letter unless it is near a frequent English word.

    Args:
        text: the text to measure.
    """
    data = text.encode(errors="surrogatepass")
    classes = b"." + data.translate(_BYTE_CLASSES) + b"."
    # Three digits make one token.
    merged = classes.replace(b"ddd", b"x")
    symbol_count = sum(map(merged.count, (b"x", b"p", b"d"))) - merged.count(b"dd")
    # The last space of a run joins the word or mark after it, and the others make one token.
    space_count = sum(map(classes.count, (b"sd", b"sx", b"s.", b"ssa", b"ssp", b"ssd", b"ssx")))
    space_count += classes.count(b"s" * _SPACES_PER_TOKEN)
    extra = _sum_costs(data, _CASE_COSTS)
    spelling_cost = _sum_costs(data, _SPELLING_COSTS)
    if foreign := _remove_english(data):
        word_cost = _sum_costs(foreign + b" ", _FOREIGN_WORD_COSTS)
        word_count = _count_words(b"." + foreign.translate(_BYTE_CLASSES))
        foreign_spelling_cost = _sum_costs(foreign, _SPELLING_COSTS)
        extra += max(word_cost - word_count, foreign_spelling_cost)
        spelling_cost -= foreign_spelling_cost
    extra += _ENGLISH_SPELLING_FACTOR * max(spelling_cost, 0)
    return min(_count_words(classes) + symbol_count + space_count + ceil(extra), len(data))


def _count_words(classes: bytes) -> int:
    """Count the runs of ASCII letters in `classes`, which must start with "."."""
    return sum(map(classes.count, (b".a", b"sa", b"pa", b"da", b"xa")))


def _sum_costs(data: bytes, costs: Mapping[bytes, Mapping[bytes, float]]) -> float:
    total = 0.0
    for table, pattern_costs in costs.items():
        classes = data.translate(table)
        total += sum(cost * classes.count(pattern) for pattern, cost in pattern_costs.items())
    return total


def _remove_english(data: bytes) -> bytes:
    """Return `data` in lower case, without the bytes within `_MARKER_RADIUS` of a marker."""
    padding = b" " * _MARKER_RADIUS
    gaps = _ENGLISH_MARKER.split(padding + data.lower().replace(b"\n", b" ") + padding)
    return b" ".join(gap[_MARKER_RADIUS:-_MARKER_RADIUS] for gap in gaps).strip()

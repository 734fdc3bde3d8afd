"""Recognize a passage that only points at evidence: headings, a table of contents or references."""

import re

from pondera.text.headings import is_only_headings, may_be_title
from pondera.text.words import STOP_WORDS

_MAX_SCANNED_LENGTH = 4_000  # characters; a list of entries is recognizable from its start
_MIN_TITLE_QUERY_FRACTION = 0.6  # of a capitalized title's terms that are the query's
# A text with fewer characters than this for each match is a list of them, not prose with some.
_MAX_CHARACTERS_PER_ENTRY = 100
_MAX_CHARACTERS_PER_CITATION = 90
_MAX_CHARACTERS_PER_YEAR = 260

_CONTENTS_ENTRY = re.compile(
    r"(?:\. ?){4}\s*\d{1,4}\b|\]\(#|^\W*(?:\w+ )?\d[\d.]*:? \D{3,80} \d{1,3}$", re.M
)
# Every entry has one of these. It is many times cheaper to search for than the entry itself.
_LINE_END_NUMBER = re.compile(r"\n(?<=\d\n)")
_CITATION = re.compile(
    r"\b[A-Z][a-z]+,? [A-Z]{1,2}[.,]|\b[A-Z]\. [A-Z][a-z]+[,.]|et al\.|"
    r"\bdoi\b|\d\(\d+\)|\bpp\. ?\d|\d[:,] ?\d+[-–]\d"
)
# Each starts with a literal, for which `re` has a fast search.
_YEARS = tuple(re.compile(rf"{century}(?<!\w{century})\d\d[a-z]?[).;,]") for century in (19, 20))


def is_boilerplate(text: str, query_fraction: float) -> bool:
    """Whether `text` is only headings, a table of contents or references.

    A few words with no heading mark count as a heading by `query_fraction`, the fraction of
    their terms that are the query's.
    """
    text = text[:_MAX_SCANNED_LENGTH].strip()
    if may_be_title(text):
        words = text.split()
        content_words = [word for word in words if word.lower() not in STOP_WORDS]
        if len(content_words) > 1 and all(word[0].isupper() for word in content_words):
            return query_fraction >= _MIN_TITLE_QUERY_FRACTION
        # One more word, even "is", may be the answer.
        return query_fraction > 0.99 and content_words == words
    return is_only_headings(text) or _is_table_of_contents(text) or _is_reference_list(text)


def _is_table_of_contents(text: str) -> bool:
    if not ("..." in text or ". . ." in text or "](#" in text or _LINE_END_NUMBER.search(text)):
        return False
    line_count = sum(bool(line.strip()) for line in text.splitlines())
    min_entry_count = max(len(text) / _MAX_CHARACTERS_PER_ENTRY, line_count / 2, 2)
    return len(_CONTENTS_ENTRY.findall(text)) > min_entry_count


def _is_reference_list(text: str) -> bool:
    year_count = sum(len(pattern.findall(text)) for pattern in _YEARS)
    return (
        year_count > max(len(text) / _MAX_CHARACTERS_PER_YEAR, 1)
        and len(_CITATION.findall(text)) > len(text) / _MAX_CHARACTERS_PER_CITATION
    )

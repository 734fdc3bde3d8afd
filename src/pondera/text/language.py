"""Detect whether a query or its passages are in a language other than English."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from string import ascii_letters, digits
from typing import NamedTuple

import regex

from pondera.runtime.caches import TextCache
from pondera.text.cleaning import normalize_text
from pondera.text.function_words import ENGLISH, FOREIGN, IN_NAMES
from pondera.text.spelling import compute_foreign_log_odds
from pondera.text.words import MAX_CACHED_WORD_LENGTH, STOP_WORDS, is_unspaced, split_words, stem

_MIN_FOREIGN_PASSAGE_FRACTION = 0.2  # Fewer non-English passages are outliers.
_MIN_FOREIGN_WORDS = 2  # Distinct words; one alone may be a variable or a unit.
_MIN_FOREIGN_FRACTION = 0.06  # Of a passage's words; prose has several times more.
_MIN_ACCENTED_WORDS = 4  # Distinct words; English has loanwords such as "café".
_MIN_ACCENTED_FRACTION = 0.2  # Of a text's words.
_SAMPLE_WORD_COUNT = 150  # Later words add few new function words.
_MIN_QUESTION_EVIDENCE = 1.0  # An English question nearly always has an English one.
_MIN_KEYWORD_EVIDENCE = 1.5  # English keywords have no English function word.
_MIN_UNKNOWN_WORDS = 2  # One word absent from all passages is a term or a typo.
_MAX_PARTICLE_LENGTH = 3  # "van", "der" and "de" are often parts of names.
_MIN_UNKNOWN_FRACTION = 0.6  # Of ordinary words; languages share a few short ones.
_MIN_QUESTION_LOG_ODDS = 20  # English terms and names reach about 15.
_MIN_KEYWORD_LOG_ODDS = 30  # Keywords have no grammar, and may have lowercase names.

_QUOTED = regex.compile(r'"[^"]*"|`[^`]*`|[“„«][^“”„«»]*[”“»]|「[^「」]*」')
_QUESTION_MARK = regex.compile(r"[?¿]")
_OTHER_LETTER = regex.compile(r"[\p{L}--\p{Latin}--\p{Common}]", regex.V1)
_LETTER_BEYOND_ASCII = regex.compile(r"[\w--\p{ASCII}]", regex.V1)
# A `bytes.translate` table that lowercases, and maps all but ASCII word characters to spaces.
_ASCII_WORDS = bytes(
    ord(chr(byte).lower() if chr(byte) in f"{ascii_letters}{digits}_" else " ")
    for byte in range(256)
)
_FOREIGN_ASCII = frozenset(word.encode() for word in FOREIGN if word.isascii())


class _Category(IntEnum):
    """The evidence that a word gives about its text's language."""

    NEUTRAL = 0
    LATIN = 1
    ENGLISH = 2
    FOREIGN = 3
    AMBIGUOUS = 4
    """A non-English function word that is equally often a code or part of a name."""
    ACCENTED = 5
    OTHER_SCRIPT = 6


_COUNTED_ONCE = (_Category.FOREIGN, _Category.AMBIGUOUS, _Category.ACCENTED)


class LanguageCounts(NamedTuple):
    """A text's word counts by category.

    `english` counts occurrences of English function words, `foreign` the distinct function words of
    other languages, and `ambiguous` those that are also codes or parts of names. In `latin` and
    `other_script`, a name or a character of an unspaced script counts half.
    """

    latin: float
    other_script: float
    english: float
    foreign: float
    ambiguous: float
    accented: float

    @property
    def evidence(self) -> float:
        """The evidence for a non-English language in the Latin script."""
        return self.foreign + (self.ambiguous + self.accented) / 2

    @property
    def is_foreign(self) -> bool:
        """Whether there is evidence of another language, beyond a lack of English words."""
        if self.other_script > self.latin:
            return True
        threshold = max(
            _MIN_FOREIGN_WORDS,
            _MIN_FOREIGN_FRACTION * min(self.latin, _SAMPLE_WORD_COUNT),
            self.english + 1,
        )
        return self.evidence >= threshold and self.has_foreign_function_words

    @property
    def has_foreign_function_words(self) -> bool:
        """Many accented words substitute for function words in languages that have no list."""
        threshold = max(
            _MIN_ACCENTED_WORDS, _MIN_ACCENTED_FRACTION * min(self.latin, _SAMPLE_WORD_COUNT)
        )
        return bool(self.foreign) or (self.accented >= threshold and not self.english)


_is_foreign_cache: TextCache[bool] = TextCache(megabytes=4, size_of=lambda _: 0)


def needs_multilingual_models(query: str, texts: Sequence[str]) -> bool:
    """Return whether the query, or a substantial fraction of the passages, is not English.

    A single non-English passage is ignored, unless it is half of the passages.

    Args:
        query: the query's text.
        texts: the passages' texts.
    """
    are_foreign = _is_foreign_cache.get_many(
        None, texts, lambda new: list(map(is_foreign_passage, new))
    )
    english = [text for text, is_foreign in zip(texts, are_foreign, strict=True) if not is_foreign]
    foreign, size = len(texts) - len(english), len(texts)
    if foreign and foreign >= max(_MIN_FOREIGN_PASSAGE_FRACTION * size, min(2, size / 2)):
        return True
    return is_foreign_query(query, english)


def is_foreign_passage(text: str) -> bool:
    """Return whether most of `text` is not English."""
    text = normalize_text(text)
    if text.isascii() or not _LETTER_BEYOND_ASCII.search(text):
        # Fast path for most English passages, which avoids classifying each word.
        words = text.encode(errors="replace").translate(_ASCII_WORDS).split()
        if len(_FOREIGN_ASCII.intersection(words)) < _MIN_FOREIGN_WORDS:
            return False
    return count_words(split_words(text), use_cache=True).is_foreign


def is_foreign_query(query: str, english_passages: Sequence[str]) -> bool:
    """Return whether `query`, without its quotations, is not English.

    Args:
        query: the query's text.
        english_passages: a word that occurs in these is treated as a name or a technical term.
    """
    query = normalize_text(query)
    words = split_words(_QUOTED.sub(" ", query)) or split_words(query)
    has_question_mark, counts = bool(_QUESTION_MARK.search(query)), count_words(words)
    threshold = _MIN_QUESTION_EVIDENCE if has_question_mark else _MIN_KEYWORD_EVIDENCE
    if _outweighs_english(counts, threshold):
        passage_words = {word for text in english_passages for word in _split_casefolded(text)}
        unseen_counts = count_words(
            [word for word in words if word.casefold() not in passage_words]
        )
        if _outweighs_english(
            unseen_counts._replace(latin=counts.latin, english=counts.english), threshold
        ):
            return True
    if counts.english or counts.other_script:
        return False
    min_log_odds = _MIN_QUESTION_LOG_ODDS if has_question_mark else _MIN_KEYWORD_LOG_ODDS
    return _has_foreign_spelling(words[:_SAMPLE_WORD_COUNT], english_passages, min_log_odds)


def count_words(words: Sequence[str], *, use_cache: bool = False) -> LanguageCounts:
    """Count words by category. The cache stores words, so only passages may `use_cache`."""
    full_counts, half_counts = [0] * len(_Category), [0] * len(_Category)
    stems: set[tuple[_Category, str]] = set()
    for index, (word, count) in enumerate(
        [*Counter(words[:1]).items(), *Counter(words[1:]).items()]
    ):
        category, is_halved = (
            _classify_word
            if use_cache and len(word) <= MAX_CACHED_WORD_LENGTH
            else _classify_word.__wrapped__
        )(word)
        # The first word is capitalized whether or not it is a name.
        if is_halved and (index or is_unspaced(word)):
            half_counts[category] += count
        elif category in _COUNTED_ONCE:
            stems.add((category, stem(word)))
        else:
            full_counts[category] += count
    for category, _ in stems:
        full_counts[category] += 1
    latin = slice(_Category.LATIN, _Category.OTHER_SCRIPT)
    return LanguageCounts(
        latin=sum(full_counts[latin]) + sum(half_counts[latin]) / 2,
        other_script=full_counts[_Category.OTHER_SCRIPT] + half_counts[_Category.OTHER_SCRIPT] / 2,
        english=full_counts[_Category.ENGLISH] + half_counts[_Category.ENGLISH],
        foreign=full_counts[_Category.FOREIGN],
        ambiguous=full_counts[_Category.AMBIGUOUS],
        accented=full_counts[_Category.ACCENTED],
    )


def _has_foreign_spelling(words: list[str], passages: Sequence[str], min_log_odds: float) -> bool:
    """Classify a short query without known function words by its spelling."""
    # Other languages share English stop words such as "was" and "in", but rarely two in one query.
    if len(STOP_WORDS.intersection(map(str.lower, words))) > 1:
        return False
    # The first word is always capitalized, so the second indicates whether a name opens the query.
    opens_with_name = len(words) > 1 and words[1][0].isupper()
    ordinary = [
        word.casefold()
        for index, word in enumerate(words)
        if word.isalpha() and (word.islower() or not (index or opens_with_name))
    ]
    has_long_word = any(word.islower() and len(word) > _MAX_PARTICLE_LENGTH for word in words)
    if not has_long_word or len(ordinary) <= len(words) / 2:  # Mostly names and codes.
        return False
    return (
        _is_mostly_unknown(set(ordinary), passages)
        and compute_foreign_log_odds(" ".join(words)) > min_log_odds
    )


def _is_mostly_unknown(words: set[str], passages: Sequence[str]) -> bool:
    """Return whether most of the words occur in no passage."""
    unknown = set(words)
    threshold = max(_MIN_UNKNOWN_WORDS, _MIN_UNKNOWN_FRACTION * len(unknown))
    for text in passages:
        if len(unknown) < threshold:
            break
        unknown.difference_update(_split_casefolded(text))
    return len(unknown) >= threshold


def _split_casefolded(text: str) -> list[str]:
    return split_words(normalize_text(text).casefold())


def _outweighs_english(counts: LanguageCounts, threshold: float) -> bool:
    if counts.other_script > counts.latin + 2 * counts.english:
        return True
    return counts.has_foreign_function_words and counts.evidence >= threshold + 2 * counts.english


@lru_cache(maxsize=2**16)
def _classify_word(word: str) -> tuple[_Category, bool]:
    """Return a word's category, and whether it counts half."""
    return _get_category(word), word[0].isupper() or is_unspaced(word)


def _get_category(word: str) -> _Category:
    is_acronym, word = word.isupper() and word.isascii(), word.lower()
    if word in ENGLISH:
        return _Category.ENGLISH
    if word in FOREIGN and not is_acronym:
        is_ambiguous = word in IN_NAMES or (len(word) <= 2 and word.isascii())
        return _Category.AMBIGUOUS if is_ambiguous else _Category.FOREIGN
    if word.isascii():
        return _Category.LATIN if word.isalpha() else _Category.NEUTRAL
    if _OTHER_LETTER.search(word):
        # A single letter is a symbol, as in a formula.
        return _Category.OTHER_SCRIPT if len(word) > 1 or is_unspaced(word) else _Category.NEUTRAL
    return _Category.ACCENTED if word.isalpha() else _Category.NEUTRAL

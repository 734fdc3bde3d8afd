"""A text's index terms: stemmed words without stop words, as integer ids."""

import re
import zlib
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from pondera.runtime.caches import TextCache
from pondera.runtime.cancellation import check_deadline
from pondera.support.arrays import Ints, Mask
from pondera.text.cleaning import normalize_text
from pondera.text.headings import count_heading_words
from pondera.text.words import MAX_CACHED_WORD_LENGTH, STOP_WORDS, is_unspaced, split_words, stem

# A flag, or a word with a digit or an underscore, with whatever is joined to it: KX-1037-B, 2.1.3.
_IDENTIFIER = re.compile(
    r"(?<![\w.-])(?:--?[a-z][\w-]*+|(?=[a-z.-]{0,40}[\d_])\w++(?:[-.]\w++)*+)", re.ASCII
)
_ORDINAL = re.compile(r"^(\d+)(?:st|nd|rd|th)$")  # "18th" and "18" are one identifier
_SUBJECT_WORD_COUNT = 3  # the first words stand for the subject of a passage with no heading
_BATCH_CHARACTERS = 200_000  # processed at once; bounds memory and the time between checks
# A word's code is its term id, followed by two flag bits.
_CAPITALIZED_FLAG = 0b01
_UNSPACED_FLAG = 0b10
_FLAG_BITS = 2
_ID_BITS = 33  # an id is a 32-bit hash plus 1


class Terms(NamedTuple):
    """A text's distinct terms. The first five arrays have one entry for each term.

    Attributes:
        ids: the term ids, ascending.
        counts: the number of occurrences.
        positions: the word index of the first occurrence.
        capitalized_counts: the number of occurrences that start with a capital letter.
        in_subject: whether it is in the text's heading or, without one, in its first words.
        bigrams: an id for each distinct pair of adjacent terms.
        has_heading: whether the text's first line is a heading.
    """

    ids: Ints
    counts: Ints
    positions: Ints
    capitalized_counts: Ints
    in_subject: Mask
    bigrams: Ints
    has_heading: bool


_cache: TextCache[Terms] = TextCache(
    megabytes=32, size_of=lambda terms: 1000 + 33 * len(terms.ids) + terms.bigrams.nbytes
)


def extract_terms(texts: Sequence[str]) -> list[Terms]:
    """The terms of each text. The results for recent texts are cached."""
    return _cache.get_many(None, texts, _compute_terms)


def extract_private_terms(text: str) -> Terms:
    """The terms of a text, such as a chat history, of which no cache may keep a word."""
    return _compute_batch([text], _encode_word)[0]


def extract_identifiers(text: str, only: set[str] | None = None) -> set[str]:
    """The codes that must match whole, such as `KX-1037-B` or `--force`, in lower case.

    With `only`, the result is restricted to those codes, which is many times faster.
    """
    text = normalize_text(text).lower()
    if only is None:
        return _find_identifiers(text)
    if not (present := [identifier for identifier in only if identifier in text]):
        return set()
    words = (word for word in text.split() if not word.isalpha())
    matching_words = (word for word in words if any(code in word for code in present))
    return only & _find_identifiers(" ".join(matching_words))


def _find_identifiers(text: str) -> set[str]:
    return {_ORDINAL.sub(r"\1", identifier) for identifier in _IDENTIFIER.findall(text)}


def _encode_word(word: str) -> int:
    """The word's term id (0 for a stop word) and flags, the same in every process."""
    term_id = 0 if word.casefold() in STOP_WORDS else zlib.crc32(stem(word).encode()) + 1
    flags = _CAPITALIZED_FLAG * word[0].isupper() | _UNSPACED_FLAG * is_unspaced(word)
    return term_id << _FLAG_BITS | flags


class _WordCodes(dict[str, int]):
    """A bounded memo of `_encode_word`. A dict lookup takes half the time of `lru_cache`."""

    MAX_SIZE = 2**16

    def __missing__(self, word: str) -> int:
        code = _encode_word(word)
        if len(self) >= self.MAX_SIZE:
            self.clear()
        if len(word) <= MAX_CACHED_WORD_LENGTH:
            self[word] = code
        return code


_word_codes = _WordCodes()


def _compute_terms(texts: list[str]) -> list[Terms]:
    results: list[Terms] = []
    batch: list[str] = []
    character_count = 0
    for text in texts:
        if batch and character_count + len(text) > _BATCH_CHARACTERS:
            results += _compute_batch(batch, _word_codes.__getitem__)
            batch, character_count = [], 0
            check_deadline()
        batch.append(text)
        character_count += len(text)
    return results + _compute_batch(batch, _word_codes.__getitem__)


def _compute_batch(texts: list[str], encode_word: Callable[[str], int]) -> list[Terms]:
    """Process all texts as one array, since NumPy's call overhead dominates on a single text."""
    texts = [normalize_text(text).strip() for text in texts]
    words = list(map(split_words, texts))
    word_counts = list(map(len, words))
    codes = np.fromiter(map(encode_word, chain.from_iterable(words)), np.int64, sum(word_counts))
    text_indices = np.repeat(np.arange(len(texts)), word_counts)
    ids, is_unspaced_word = codes >> _FLAG_BITS, codes & _UNSPACED_FLAG > 0
    if is_unspaced_word.any():
        # In a script without spaces, a term is two adjacent characters.
        is_pair = is_unspaced_word[:-1] & is_unspaced_word[1:] & (np.diff(text_indices) == 0)
        ids[:-1] = np.where(is_pair, _hash_bigrams(ids), ids[:-1])
        ids[1:][is_pair & ~np.append(is_pair[1:], False)] = 0

    word_indices = np.flatnonzero(ids)
    ids, text_indices = ids[word_indices], text_indices[word_indices]
    keys = text_indices << _ID_BITS | ids
    order = np.argsort(keys)
    starts = _find_run_starts(keys[order])
    entry_keys = keys[order[starts]]
    entry_texts = entry_keys >> _ID_BITS
    text_offsets = np.cumsum(word_counts) - word_counts
    positions = np.minimum.reduceat(word_indices[order], starts) - text_offsets[entry_texts]
    heading_lengths = np.array(list(map(count_heading_words, texts)))
    subject_lengths = np.where(heading_lengths, heading_lengths, _SUBJECT_WORD_COUNT)
    columns = (
        entry_keys - (entry_texts << _ID_BITS),
        np.diff(starts, append=len(keys)),
        positions,
        np.add.reduceat(codes[word_indices[order]] & _CAPITALIZED_FLAG, starts),
        positions < subject_lengths[entry_texts],
    )

    bigram_keys = (text_indices[1:] << _ID_BITS | _hash_bigrams(ids))[np.diff(text_indices) == 0]
    bigram_keys.sort()
    bigram_keys = bigram_keys[_find_run_starts(bigram_keys)]
    bigrams = bigram_keys & (1 << _ID_BITS) - 1
    boundaries = np.arange(len(texts) + 1) << _ID_BITS
    # Copies, so that a cached text does not keep the whole batch's arrays alive.
    return [
        Terms._make(
            (
                *[column[start:end].copy() for column in columns],
                bigrams[bigram_start:bigram_end].copy(),
                has_heading,
            )
        )
        for (start, end), (bigram_start, bigram_end), has_heading in zip(
            pairwise(np.searchsorted(entry_keys, boundaries).tolist()),
            pairwise(np.searchsorted(bigram_keys, boundaries).tolist()),
            (heading_lengths > 0).tolist(),
            strict=True,
        )
    ]


def _find_run_starts(sorted_keys: Ints) -> Ints:
    return np.flatnonzero(np.diff(sorted_keys, prepend=-1))


def _hash_bigrams(ids: Ints) -> Ints:
    """A hash of each id with the next. The three numbers are primes."""
    return (ids[:-1] * 1_000_003 + ids[1:] * 998_244_353) % 4_294_967_291 + 1

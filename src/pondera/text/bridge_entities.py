"""The names in a passage that refer to something which the pool has no passage about."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from pondera.text.names import find_proper_names
from pondera.text.postings import compute_idf
from pondera.text.search_queries import split_search_terms
from pondera.text.terms import Terms, extract_terms

_MAX_SCANNED_LENGTH = 4_000  # characters; names further into a passage are ignored
_PROXIMITY_DECAY_WORDS = 8  # a query term's bonus falls to 1/e at this distance from the name
_POSITION_DECAY_WORDS = 150  # a name's score falls to 1/e at this distance from the start
_BASE_SCORE = 0.15  # of a name that is near no query term
_COMMON_TERM_BONUS = 0.3  # for an adjacent query term that every passage has; its IDF is added
_MULTI_WORD_FACTOR = 1.4  # several capitalized words are more surely a name

_WORD = regex.compile(r"\w+")
_NEGATION = regex.compile(r"(?i)no|not|never|without|except|cannot|neither|nor|\w+n['’]t")


class BridgeEntities(NamedTuple):
    """What to search for after reading one passage.

    Attributes:
        names: the passage's names, those nearest to the query's terms first.
        missing_words: the query's words that the passage lacks, and always its negations,
            numbers, acronyms and symbols.
        is_first_hop: the query mentions the passage's subject or one of its names, or the best
            name has several words.
    """

    names: list[str]
    missing_words: list[str]
    is_first_hop: bool


def extract_bridge_entities(query: str, text: str, pool: Sequence[Terms]) -> BridgeEntities:
    """The names in `text` that neither `query` nor a passage of `pool` is about."""
    text_terms, query_terms = extract_terms([text, query])
    text = text[:_MAX_SCANNED_LENGTH]
    words, names = list(_WORD.finditer(text)), find_proper_names(text)
    query_ids, subject_ids = _get_ids(query_terms), _get_subject_ids(text_terms)
    frequencies = Counter(term for terms in pool for term in terms.ids.tolist())
    pool_subjects = set(map(_get_subject_ids, pool))

    def get_idf(term: int) -> float:
        return float(compute_idf(frequencies[term], len(pool)))

    word_starts = [word.start() for word in words]
    query_term_positions = defaultdict[int, list[int]](list)
    for position, word_terms in enumerate(extract_terms([word[0] for word in words])):
        for term in (_get_ids(word_terms) & query_ids) - subject_ids:
            query_term_positions[term].append(position)

    scores: dict[str, float] = {}
    is_mentioned = len(subject_ids & query_ids) > len(subject_ids) / 2
    for name, name_terms in zip(names, extract_terms([name[0] for name in names]), strict=True):
        if not (ids := _get_ids(name_terms)):
            continue
        is_mentioned |= len(ids & query_ids) >= len(ids) / 2
        if ids <= query_ids or len(ids & subject_ids) >= len(ids) / 2 or ids in pool_subjects:
            continue
        start, end = np.searchsorted(word_starts, name.span()).tolist()
        score = _BASE_SCORE
        for term, positions in query_term_positions.items():
            distance = min(max(start - position, position - end + 1, 0) for position in positions)
            bonus = _COMMON_TERM_BONUS + get_idf(term)
            score += bonus * np.exp(-distance / _PROXIMITY_DECAY_WORDS)
        score *= max(map(get_idf, ids)) * np.exp(-start / _POSITION_DECAY_WORDS)
        score *= _MULTI_WORD_FACTOR if " " in name[0] else 1
        scores[name[0]] = max(scores.get(name[0], 0), score)

    ranked_names = sorted(scores, key=scores.__getitem__, reverse=True)
    is_first_hop = is_mentioned or any(" " in name for name in ranked_names[:1])
    return BridgeEntities(ranked_names, _find_missing_words(query, text_terms), is_first_hop)


def _find_missing_words(query: str, text_terms: Terms) -> list[str]:
    """An empty list if the text has every term of the query."""
    words, text_ids = list(dict.fromkeys(split_search_terms(query))), _get_ids(text_terms)
    is_missing = [not _get_ids(terms) <= text_ids for terms in extract_terms(words)]
    if not any(is_missing):
        return []
    return [
        word
        for word, missing in zip(words, is_missing, strict=True)
        if missing or _is_qualifier(word)
    ]


def _is_qualifier(word: str) -> bool:
    """Whether it is a negation, a number, an acronym or a name with a symbol, such as C++."""
    is_acronym = len(word) > 1 and word.isupper()
    return is_acronym or not word[-1].isalpha() or bool(_NEGATION.fullmatch(word))


def _get_ids(terms: Terms) -> frozenset[int]:
    return frozenset(terms.ids.tolist())


def _get_subject_ids(terms: Terms) -> frozenset[int]:
    return frozenset(terms.ids[terms.in_subject].tolist())

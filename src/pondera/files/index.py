"""Retrieve from the chunks of users' files: the initial pool, and follow-up searches."""

from collections.abc import Callable, Sequence
from typing import Any

from pondera.files.chunker import Chunk
from pondera.passage import Passage
from pondera.support.arrays import Floats, Ints, argsort_descending
from pondera.text.cleaning import clean_text
from pondera.text.postings import TermIndex
from pondera.text.terms import extract_terms

type RankFunction = Callable[[str], Ints]
"""Maps a query to the indices of the matching passages, best first."""
type ScoreFunction = Callable[[str], Floats]
"""Maps a query to a score for each passage, which is 0 without a match."""

EXTRA_SEARCH_RESULTS = 50
"""The results that a follow-up search returns beyond the pool size, as most are in the pool."""

_INDEX_KEY = "pondera_row"


def create_bm25_scorer(texts: Sequence[str]) -> ScoreFunction:
    """Index `texts` for BM25, with no model and no optional dependency."""
    terms = extract_terms(list(map(clean_text, texts)))
    return lambda query: TermIndex(extract_terms([clean_text(query)])[0], terms).bm25()


def create_bm25_ranker(texts: Sequence[str]) -> RankFunction:
    """Return a function that ranks `texts` by BM25, omitting those without a query term."""
    score = create_bm25_scorer(texts)

    def rank(query: str) -> Ints:
        scores = score(query)
        return argsort_descending(scores)[: (scores > 0).sum()]

    return rank


class PassageIndex:
    """Retrieves from `chunks` in the order given by `rank`, `pool_size` at a time."""

    def __init__(self, chunks: Sequence[Chunk], rank: RankFunction, pool_size: int) -> None:
        self._chunks, self._rank, self._pool_size = chunks, rank, pool_size

    def pool(self, query: str) -> list[Chunk]:
        """Return the top chunks for `query`."""
        return [self._chunks[index] for index in self._rank(query)[: self._pool_size]]

    def search(self, query: str) -> list[tuple[str, dict[str, Any], str]]:
        """Return (text, metadata, source) results, as the `search` argument of `select` must."""
        indices = self._rank(query)[: self._pool_size + EXTRA_SEARCH_RESULTS].tolist()
        chunks = {index: self._chunks[index] for index in indices}
        return [
            (chunk.text, chunk.metadata | {_INDEX_KEY: index}, chunk.source)
            for index, chunk in chunks.items()
        ]

    def found(self, passage: Passage) -> Chunk:
        """Return the chunk of a selected `passage` that came from `search`."""
        chunk: Chunk = self._chunks[passage.metadata[_INDEX_KEY]]
        return chunk

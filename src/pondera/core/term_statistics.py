"""One question's and its candidates' terms, indexed once for all signals."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from pondera.core.candidate_set import CandidateSet
from pondera.core.metadata import format_label
from pondera.support.arrays import Floats, Mask
from pondera.text.postings import Postings, TermIndex
from pondera.text.terms import Terms, extract_terms

_MIN_IDF_PASSAGES = 20  # in a smaller pool, a term that two passages share would look common


class TermStatistics:
    """Everything about a question and its pool that depends on no model.

    Attributes:
        query_terms: the question's terms; `passage_terms` has each candidate's.
        index: the candidates' terms; `bigrams` has their pairs of adjacent terms.
        distinct: the candidates that count in the IDF: the first of each set of equal texts.
    """

    def __init__(self, question: str, candidates: CandidateSet) -> None:
        self._question, self._candidates = question, candidates
        texts = candidates.titled_texts
        self.query_terms, *self.passage_terms = extract_terms([question, *texts])
        self.index = TermIndex(self.query_terms, self.passage_terms, _MIN_IDF_PASSAGES)
        bigrams = [terms.bigrams for terms in self.passage_terms]
        self.bigrams = Postings(self.query_terms.bigrams, bigrams, _MIN_IDF_PASSAGES)
        first_indices = {text: index for index, text in reversed(list(enumerate(texts)))}
        self.distinct: Mask = np.zeros(len(texts), dtype=bool)
        self.distinct[list(first_indices.values())] = True
        self.distinct &= candidates.usable
        self._counted_mask = np.ones(len(texts), dtype=bool)
        self.update_idf(self.distinct)
        self._cache: dict[object, Floats] = {}

    @cached_property
    def label_terms(self) -> list[Terms]:
        """The terms of the question, and then of each candidate's title and labels."""
        label_texts = [
            record.scored_text or record.metadata.label_text for record in self._candidates.records
        ]
        distinct_texts = list({self._question, *label_texts})
        terms = extract_terms(list(map(format_label, distinct_texts)))
        terms_by_text = dict(zip(distinct_texts, terms, strict=True))
        return [terms_by_text[text] for text in (self._question, *label_texts)]

    def update_idf(self, counted_mask: Mask) -> None:
        """Compute the IDF from these candidates only."""
        if not np.array_equal(counted_mask, self._counted_mask):
            self._counted_mask = counted_mask
            self.index.update_idf(counted_mask)
            self.bigrams.update_idf(counted_mask)

    def get_term_overlap(self, index: int) -> Floats:
        """For each candidate, the fraction of its terms that candidate `index` has too."""
        return self.get_or_compute(
            index, lambda: self.index.compute_term_overlap(index).astype(np.float16)
        )

    def get_or_compute(self, key: object, compute: Callable[[], Floats]) -> Floats:
        """Memoize a per-candidate array that depends only on the question and the texts."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

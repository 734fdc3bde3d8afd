"""Which terms the selected passages have, lack and refer to."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pondera.core.term_statistics import TermStatistics
from pondera.support.arrays import Floats, Ints

# Added to a denominator, so that a query with almost no rare terms gives a fraction near 0.
_IDF_SMOOTHING = 0.05
_MISSING_IDF_SMOOTHING = 0.5
_POSITION_DECAY_WORDS = 12  # a term this far into a passage counts 1/e of its first term
_LINK_DECAY = 0.6  # the factor for each later selected passage, which is more often wrong
_FULL_MATCH_EXPONENT = 4  # leaves only the fractions that are close to 1


class Coverage:
    """Arrays named `*_terms` have a value for each of the pool's terms, the rest for each passage.

    Attributes:
        covered_terms: 1 for the terms of any selected passage.
        bridge_terms: the selected passages' terms that the query lacks, which may name a next hop.
        new_subject_terms: 0 for the terms in a selected passage's subject, otherwise 1.
        missing_terms: the IDF of each query term that no selected passage has, normalized.
        missing_fraction: the fraction of the query's IDF that those terms make up.
    """

    def __init__(
        self, terms: TermStatistics, document_ids: Ints, selected_indices: Sequence[int]
    ) -> None:
        self._terms, self._document_ids, self._index = terms, document_ids, terms.index
        self._selected_indices, index = list(selected_indices), terms.index
        self.covered_terms: Floats = np.zeros(len(index.ids))
        self.bridge_terms: Floats = np.zeros(len(index.ids))
        self.new_subject_terms: Floats = np.ones(len(index.ids))
        for rank, selected_index in reversed(list(enumerate(selected_indices))):
            term_indices, entries = index.get_entries(selected_index)
            self.covered_terms[term_indices] = 1
            self.bridge_terms[term_indices] = _LINK_DECAY**rank
            self.new_subject_terms[term_indices[index.in_subject[entries] > 0]] = 0
        self.bridge_terms *= 1 - index.in_query
        missing_idf = index.query_idf * (1 - self.covered_terms)
        self.missing_fraction = float(missing_idf.sum() / (index.query_idf.sum() + _IDF_SMOOTHING))
        self.missing_terms: Floats = missing_idf / (missing_idf.sum() + _MISSING_IDF_SMOOTHING)
        self._subject_idf = index.sum_per_subject(np.ones(len(index.ids))) + _IDF_SMOOTHING

    def compute_subject_fraction(self, term_values: Floats) -> Floats:
        """The fraction of each passage's subject, by IDF, that these terms make up."""
        return self._index.sum_per_subject(term_values) / self._subject_idf

    def compute_subject_match(self, term_values: Floats) -> Floats:
        """Near 1 where these terms are a passage's whole subject, and otherwise near 0."""
        return self.compute_subject_fraction(term_values) ** _FULL_MATCH_EXPONENT

    @property
    def position_weights(self) -> Floats:
        """For each entry of the index, a weight that decays with its position in its passage."""
        return self._terms.get_or_compute(
            "position_weights", lambda: np.exp(-self._index.positions / _POSITION_DECAY_WORDS)
        )

    @cached_property
    def supplied_fraction(self) -> Floats:
        """How much of the missing query terms each passage has."""
        return self._index.sum_per_passage(self.missing_terms)

    @cached_property
    def independence(self) -> Floats:
        """1 if a passage's document is no selected one's, or if it is an entry under a name."""
        selected_documents = self._document_ids[self._selected_indices]
        is_other_document = (self._document_ids[:, None] != selected_documents).all(axis=1)
        has_heading = self._terms.get_or_compute(
            "has_heading",
            lambda: np.array([float(terms.has_heading) for terms in self._terms.passage_terms]),
        )
        is_entry = has_heading * self.compute_subject_match(self._index.capitalized_fractions)
        return np.asarray(np.maximum(is_other_document, is_entry))

    @cached_property
    def shared_name_idf(self) -> Floats:
        """The IDF of the rarest name that an independent passage shares with a selected one."""
        index = self._index
        name_idf = self.bridge_terms * index.idf * index.capitalized_fractions
        return self.independence * index.max_per_passage(name_idf)

    @cached_property
    def named_subject_fraction(self) -> Floats:
        """Near 1 if a selected passage names an independent passage's whole subject."""
        named = self.compute_subject_fraction(self.bridge_terms * self.new_subject_terms)
        known_terms = np.maximum(self.covered_terms, self._index.in_query)
        return self.independence * named * self.compute_subject_match(known_terms)

    def find_naming_passage(self, passage_index: int) -> int | None:
        """The selected passage that names most of this one's subject, if the query does not."""
        index = self._index
        subject_idf = index.get_term_vector(passage_index, index.in_subject) * index.idf
        subject_idf *= (1 - index.in_query) * self.new_subject_terms
        named_idf = [subject_idf @ index.get_term_vector(other) for other in self._selected_indices]
        if named_idf and max(named_idf) >= self._subject_idf[passage_index] / 2:
            return self._selected_indices[int(np.argmax(named_idf))]
        return None

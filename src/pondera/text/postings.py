"""A pool's terms as flat arrays, so that a sum over all passages is one vector operation."""

from collections.abc import Sequence

import numpy as np

from pondera.support.arrays import Floats, Ints, Mask
from pondera.text.terms import Terms

_BM25_K1 = 1.2
_BM25_B = 0.75
_BM25_SMOOTHING = 0.05  # added to the query's total IDF, which may be 0


def compute_idf(document_frequencies: Floats | Ints | int, passage_count: int) -> Floats:
    """The inverse document frequency, scaled to [0, 1]."""
    idf = np.log((passage_count + 1) / (document_frequencies + 0.5))
    return np.asarray(idf / np.log(passage_count + 1))


class Postings:
    """One entry for each distinct id of each passage.

    Args:
        query_ids: the query's distinct ids.
        passage_ids: each passage's distinct ids.
        min_passage_count: the IDF assumes at least this many passages.

    Attributes:
        ids: the pool's vocabulary. `in_query`, `idf` and `query_idf` have a value for each id.
        entry_passages: each entry's passage index.
        entry_terms: each entry's index in `ids`.
    """

    def __init__(
        self, query_ids: Ints, passage_ids: Sequence[Ints], min_passage_count: int = 1
    ) -> None:
        self.passage_count, self._min_passage_count = len(passage_ids), min_passage_count
        self.term_counts = np.array(list(map(len, passage_ids)))
        self._offsets = np.append(0, np.cumsum(self.term_counts))
        self._nonempty_passages = np.flatnonzero(self.term_counts)
        self._nonempty_offsets = self._offsets[self._nonempty_passages]
        self.entry_passages = np.repeat(np.arange(self.passage_count), self.term_counts)
        self.ids, self.entry_terms = np.unique(np.concatenate(passage_ids), return_inverse=True)
        self.in_query: Floats = np.zeros(len(self.ids))
        positions = np.searchsorted(self.ids, query_ids)
        in_range = positions < len(self.ids)
        self.in_query[positions[in_range][self.ids[positions[in_range]] == query_ids[in_range]]] = 1
        self.update_idf(np.ones(self.passage_count, dtype=bool))

    def update_idf(self, counted_mask: Mask) -> None:
        """Compute the IDF from these passages only. Duplicates make a rare term look common."""
        counted_terms = self.entry_terms[counted_mask[self.entry_passages]]
        frequencies = np.bincount(counted_terms, minlength=len(self.ids))
        passage_count = max(int(np.count_nonzero(counted_mask)), self._min_passage_count)
        idf_by_frequency = compute_idf(np.arange(passage_count + 1).clip(min=1), passage_count)
        self.idf = idf_by_frequency[frequencies]
        self.query_idf = self.in_query * self.idf

    def get_entries(self, passage_index: int) -> tuple[Ints, slice]:
        """The indices in `ids` of one passage's ids, and the range of its entries."""
        entries = slice(self._offsets[passage_index], self._offsets[passage_index + 1])
        return self.entry_terms[entries], entries

    def get_term_vector(self, passage_index: int, entry_values: Floats | None = None) -> Floats:
        """For each id: 1, or its entry's value, if the passage has it, and otherwise 0."""
        term_indices, entries = self.get_entries(passage_index)
        vector = np.zeros(len(self.ids))
        vector[term_indices] = 1 if entry_values is None else entry_values[entries]
        return vector

    def sum_per_passage(self, term_values: Floats, entry_values: Floats | None = None) -> Floats:
        """For each passage, the sum over its entries of term value times entry value."""
        return self._reduce(np.add, term_values, entry_values)

    def max_per_passage(self, term_values: Floats, entry_values: Floats | None = None) -> Floats:
        """For each passage, the maximum over its entries of term value times entry value."""
        return self._reduce(np.maximum, term_values, entry_values)

    def compute_term_overlap(self, passage_index: int) -> Floats:
        """For each passage, the fraction of its ids that this one has too; 1 if it has none."""
        shared_counts = self.sum_per_passage(self.get_term_vector(passage_index))
        fractions = shared_counts / np.maximum(self.term_counts, 1)
        return np.asarray(np.where(self.term_counts, fractions, 1.0))

    def compute_cosines(self, passage_indices: Ints) -> Floats:
        """The matrix of cosines between these passages' binary term vectors."""
        rows = np.full(self.passage_count, -1)
        rows[passage_indices] = np.arange(len(passage_indices))
        entry_rows = rows[self.entry_passages]
        terms = self.entry_terms[entry_rows >= 0]
        # A term of only one passage adds nothing off the diagonal, and most terms are such.
        is_shared = np.bincount(terms, minlength=len(self.ids)) > 1
        kept = is_shared[terms]
        matrix = np.zeros((len(passage_indices), np.count_nonzero(is_shared)), dtype=np.float32)
        matrix[entry_rows[entry_rows >= 0][kept], np.cumsum(is_shared)[terms[kept]] - 1] = 1
        norms = np.sqrt(np.maximum(self.term_counts[passage_indices], 1))
        cosines: Floats = matrix @ matrix.T / np.outer(norms, norms)
        np.fill_diagonal(cosines, 1)
        return cosines

    def _reduce(
        self, operation: np.ufunc, term_values: Floats, entry_values: Floats | None
    ) -> Floats:
        values = term_values.take(self.entry_terms)
        if entry_values is not None:
            values = values * entry_values
        results = np.zeros(self.passage_count)
        results[self._nonempty_passages] = operation.reduceat(values, self._nonempty_offsets)
        return results


class TermIndex(Postings):
    """A pool's terms. All statistics come from these passages alone.

    Attributes:
        counts: for each entry, as in `Terms`; likewise `positions` and `in_subject`.
        capitalized_fractions: for each term, how often it is capitalized, as a name is.
        lengths: for each passage, its number of term occurrences plus 1.
    """

    def __init__(self, query: Terms, passages: Sequence[Terms], min_passage_count: int = 1) -> None:
        super().__init__(query.ids, [terms.ids for terms in passages], min_passage_count)
        self.counts = np.concatenate([terms.counts for terms in passages])
        self.positions = np.concatenate([terms.positions for terms in passages])
        self.in_subject = np.concatenate([terms.in_subject for terms in passages]).astype(float)
        subject_entries = np.flatnonzero(self.in_subject)
        self._subject_terms = self.entry_terms[subject_entries]
        self._subject_passages = self.entry_passages[subject_entries]
        capitalized = np.concatenate([terms.capitalized_counts for terms in passages]) / self.counts
        self.capitalized_fractions: Floats = np.bincount(
            self.entry_terms, capitalized
        ) / np.bincount(self.entry_terms)
        self.lengths = np.bincount(self.entry_passages, self.counts, self.passage_count) + 1.0

    def sum_per_subject(self, term_values: Floats) -> Floats:
        """For each passage, the sum of IDF times term value over the terms of its subject."""
        terms = self._subject_terms
        values = term_values[terms] * self.idf[terms]
        return np.bincount(self._subject_passages, values, self.passage_count).astype(float)

    def bm25(self) -> Floats:
        """BM25, scaled so that one occurrence of every query term gives about 1."""
        length_factors = 1 - _BM25_B + _BM25_B * self.lengths / self.lengths.mean()
        damping = _BM25_K1 * length_factors[self.entry_passages]
        saturated = self.counts * (_BM25_K1 + 1) / (self.counts + damping)
        scores = self.sum_per_passage(self.query_idf, saturated)
        return np.asarray(scores / (self.query_idf.sum() + _BM25_SMOOTHING))

"""The models' outputs for one question."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pondera.core.candidate_set import CandidateSet
from pondera.core.history import prepend_history
from pondera.core.labels import build_label_prefixes
from pondera.core.scales import Scales
from pondera.core.selection import Selection
from pondera.core.term_statistics import TermStatistics
from pondera.support.arrays import Floats, Ints, Mask, argsort_descending, compute_zscores, sigmoid
from pondera.text.postings import TermIndex
from pondera.text.terms import extract_private_terms

# A retriever's scores are mapped to the usual distribution of a cross-encoder's logits.
_TYPICAL_LOGIT_MEAN = -5.0
_TYPICAL_LOGIT_DEVIATION = 3.0
_LOGITS_PER_COSINE = 20.0  # the default models' range of logits over their range of cosines
_HALF_SCORE_RANK = 2  # the rank in a search's results at which `follow_up_scores` is 1/2

type SearchPurpose = Literal["sub-question", "bridge entity", "history"]


class QuestionState:
    """The query or one of its sub-questions. Only this class's methods change it.

    Each array has one entry for each candidate. NaN is a value that was not computed.

    Attributes:
        text: the question.
        history_excerpt: the part of the history that the question depends on, or "".
        by_scorer: the logits are a scorer's. Otherwise they are a retriever's, or there are none.
        scales: the maps to the common scale, or None if the models' outputs are used as they are.
        excluded_indices: candidates that this question ignores, such as another's search results.
        prefilter_logits: the prefilter's estimate of each logit.
        split: the passage exceeded the scorer's window, and has the logit of its best window.
        retriever_ranks: the rank in the first search, or in this sub-question's own search.
        history_ranks: the rank in the history search, if one was made.
        follow_up_scores: in [0, 1], higher for an earlier result of a bridge entity search.
    """

    def __init__(
        self,
        candidates: CandidateSet,
        text: str,
        *,
        by_scorer: bool,
        scales: Scales | None,
        history_excerpt: str = "",
        excluded_indices: Sequence[int] = (),
    ) -> None:
        self.candidates, self.text, self.history_excerpt = candidates, text, history_excerpt
        self.by_scorer, self.scales = by_scorer, scales
        self.excluded_indices = list(excluded_indices)
        self.logits: Floats = np.empty(0)
        self.cosines: Floats = np.empty(0)
        self.prefilter_logits: Floats = np.empty(0)
        self.split: Mask = np.empty(0, dtype=bool)
        self.retriever_ranks: Ints = np.empty(0, dtype=np.int64)
        self.history_ranks: Ints | None = None
        self.follow_up_scores: Floats = np.empty(0)
        self.question_vector: Floats | None = None
        self._label_prefixes: list[str] = []
        self._vectors: dict[int, Floats] = {}
        self._term_statistics: TermStatistics | None = None
        self.resize_arrays()
        self.retriever_ranks[candidates.recalled] = 0

    @classmethod
    def create_main_question(
        cls,
        candidates: CandidateSet,
        *,
        has_scorer: bool,
        scales: Scales | None,
        uses_history: bool = True,
    ) -> Self:
        """The undivided query, with the values that the caller gave."""
        request, scores = candidates.request, candidates.request.retriever_scores
        question = cls(
            candidates,
            request.query,
            by_scorer=scores is None and (has_scorer or request.logits is not None),
            scales=scales,
            history_excerpt=request.history.excerpt if uses_history else "",
        )
        if request.logits is not None:
            question.record_logits(list(range(len(candidates))), request.logits)
        elif scores is not None and candidates.usable.any():
            question.logits[candidates.usable] = convert_to_logits(scores[candidates.usable])
        has_history = bool(question.history_excerpt)
        vector = request.conversation_embedding if has_history else request.query_embedding
        if vector is not None:
            question.record_question_vector(vector)
        return question

    def create_sub_question(self, text: str, excluded_indices: Sequence[int] = ()) -> Self:
        """A question about the same candidates, with no model outputs yet."""
        return type(self)(
            self.candidates,
            text,
            by_scorer=self.by_scorer,
            scales=self.scales,
            history_excerpt=self.history_excerpt,
            excluded_indices=excluded_indices,
        )

    def combine_with(self, questions: Sequence[QuestionState]) -> Self:
        """A copy of this question that has each candidate's maximum values over `questions`."""
        combined = self.create_sub_question(self.text)
        combined.logits = np.fmax.reduce([question.logits for question in questions])
        combined.cosines = np.fmax.reduce([question.cosines for question in questions])
        combined.split = np.any([question.split for question in questions], axis=0)
        return combined

    @property
    def embedded_text(self) -> str:
        """The scorer reads the question alone, and the embedder reads it after the history."""
        return prepend_history(self.history_excerpt, self.text)

    @property
    def eligible(self) -> Mask:
        """The candidates that this question may score."""
        eligible = self.candidates.usable.copy()
        eligible[self.excluded_indices] = False
        return eligible

    @property
    def scored(self) -> Mask:
        """The eligible candidates that have a score, and so can be selected."""
        return self.eligible & ~np.isnan(self.scores)

    @property
    def has_logits(self) -> bool:
        """Whether there are logits to rank by, or will be after the scoring stage."""
        return self.by_scorer or not np.isnan(self.logits).all()

    @property
    def scores(self) -> Floats:
        """The logits or, where there are none, the cosines on about the same scale."""
        return self.logits if self.has_logits else _LOGITS_PER_COSINE * self.cosines

    @property
    def relevance(self) -> Floats:
        """In [0, 1]: the sigmoid of the logit or, with no scorer, the cosine."""
        if not self.by_scorer:
            return np.clip(self.cosines, 0, 1)
        with np.errstate(invalid="ignore"):
            return sigmoid(self.logits)

    @property
    def term_statistics(self) -> TermStatistics:
        """The question's and the candidates' terms, indexed on first use."""
        if self._term_statistics is None:
            self._term_statistics = TermStatistics(self.text, self.candidates)
        return self._term_statistics

    @property
    def label_prefixes(self) -> list[str]:
        """For each candidate, the lines of metadata that a local scorer reads before its text."""
        if len(self._label_prefixes) != len(self.candidates):
            self._label_prefixes = build_label_prefixes(self.text, self.candidates.metadata)
        return self._label_prefixes

    def get_history_ranks(self) -> Ints:
        """Each candidate's rank in the history search or, without one, by BM25 for that text."""
        if self.history_ranks is not None:
            return self.history_ranks
        terms = extract_private_terms(self.embedded_text)
        scores = TermIndex(terms, self.term_statistics.passage_terms).bm25()
        return np.argsort(argsort_descending(scores))

    def get_vectors(self, indices: Iterable[int]) -> Floats:
        """For each of these embedded candidates, its window vector nearest to the question."""
        return np.array([self._vectors[index] for index in indices], dtype=np.float64)

    def resize_arrays(self) -> None:
        """Add entries for the candidates that were appended since the last call."""
        new_indices = np.arange(len(self.logits), len(self.candidates))
        if not (count := len(new_indices)):
            return
        self.logits = np.append(self.logits, np.full(count, np.nan))
        self.cosines = np.append(self.cosines, np.full(count, np.nan))
        self.prefilter_logits = np.append(self.prefilter_logits, np.full(count, np.nan))
        self.split = np.append(self.split, np.zeros(count, dtype=bool))
        self.follow_up_scores = np.append(self.follow_up_scores, np.zeros(count))
        self.retriever_ranks = np.append(self.retriever_ranks, new_indices)
        if self.history_ranks is not None:
            self.history_ranks = np.append(self.history_ranks, new_indices)
        self._term_statistics = None

    def drop_history(self) -> None:
        """Make this a standalone question, and discard its vector, which included the history."""
        self.history_excerpt, self.history_ranks = "", None
        self.cosines[:], self.question_vector = np.nan, None
        self._vectors.clear()
        request = self.candidates.request
        if self.text == request.query and request.query_embedding is not None:
            self.record_question_vector(request.query_embedding)

    def exclude_candidates(self, indices: Iterable[int]) -> None:
        """Neither score nor select these candidates for this question."""
        self.excluded_indices += indices

    def record_logits(self, indices: list[int], logits: ArrayLike, *, split: bool = False) -> None:
        """Store the scorer's raw `logits` for these candidates, on the common scale."""
        values = np.asarray(logits)
        self.logits[indices] = values if self.scales is None else self.scales.logit(values)
        self.split[indices] = split

    def record_prefilter_logits(self, indices: list[int], logits: ArrayLike) -> None:
        """Store the prefilter's `logits` for these candidates, which are on the common scale."""
        self.prefilter_logits[indices] = logits

    def shift_logits(self, indices: list[int], shift: float) -> None:
        """Align the logits from a later call of a listwise scorer with the earlier ones."""
        self.logits[indices] += shift

    def record_question_vector(self, vector: Floats) -> None:
        """Store the question's unit vector, and compute the cosines that it makes available."""
        self.question_vector = vector.astype(np.float64)
        self.update_cosines()

    def record_search(self, ranks: Ints, purpose: SearchPurpose) -> None:
        """Store each candidate's rank in a search's results."""
        self._term_statistics = None
        if purpose == "sub-question":
            self.retriever_ranks = ranks
        elif purpose == "history":
            self.history_ranks = ranks
        else:
            scores = 1 / (1 + ranks / _HALF_SCORE_RANK)
            self.follow_up_scores = np.maximum(self.follow_up_scores, scores)

    def update_cosines(self) -> None:
        """Compute the cosine of each newly embedded candidate, from its nearest window."""
        if self.question_vector is None:
            return
        for index, windows in self.candidates.window_vectors.items():
            if index in self._vectors:
                continue
            if windows.shape[1] != len(self.question_vector):
                raise ValueError(
                    f"embeddings have {windows.shape[1]} dimensions and query_embedding has "
                    f"{len(self.question_vector)}. Embed the query and the passages with the same "
                    "model."
                )
            cosines = windows.dot(self.question_vector)
            nearest = cosines.argmax()
            vector, cosine = windows[nearest], cosines[nearest]
            if self.scales is not None:
                vector, cosine = self.scales.map_vector(vector), self.scales.map_cosine(cosine)
            self._vectors[index], self.cosines[index] = vector, cosine


class QuestionResult(NamedTuple):
    """One question and its selection."""

    question: QuestionState
    selection: Selection


def convert_to_logits(scores: Floats) -> Floats:
    """Scores on any scale, in the same order and with the usual distribution of logits."""
    return _TYPICAL_LOGIT_MEAN + _TYPICAL_LOGIT_DEVIATION * compute_zscores(scores)

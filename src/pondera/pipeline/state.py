"""The mutable state of one query: its request, its questions and their selections.

The model outputs for each question are in its `QuestionState`.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from pondera.config import SelectorConfig
from pondera.context import FollowUp
from pondera.core.candidate_set import CandidateSet
from pondera.core.question import QuestionState
from pondera.core.request import SelectionRequest
from pondera.core.selection import Limits, Selection
from pondera.models.protocols import ModelError


class QueryState:
    """One request, with its questions and their selections.

    Attributes:
        models: the models for this query's language.
        scales: their maps to the common scale, or None if their outputs are used as they are.
        uses_history: there is a history, and the query does not stand alone.
        recalls_seen: whether seen texts outside the pool are to become candidates.
        sub_questions: the parts of the query, which the caller named or its wording has.
        selections: the method's result for each question that it has finished.
        limits: the limits, with a token cost for each candidate if there is a budget.
        allows_trimming: False once it is known that no trimmed selection fits the budget.
        searches: one entry for each call of the caller's search function.
        failure: a model's error after the main question's selection was finished.
        notices: messages for `Context.notices`.
        passes: the number of texts that each model has read.
    """

    def __init__(self, config: SelectorConfig, request: SelectionRequest) -> None:
        self.config, self.request, self.models = config, request, config.models
        self.scales = request.scales if config.models.scaled else None
        self.uses_history = bool(request.history.excerpt)
        self.recalls_seen = True
        self.sub_questions: list[QuestionState] = []
        self.selections: dict[QuestionState, Selection] = {}
        self.limits = Limits(min_relevance=config.min_relevance)
        self.allows_trimming = config.budget is not None and config.budget.trims
        self.searches: list[FollowUp] = []
        self.failure: ModelError | None = None
        self.notices: list[str] = []
        self.passes = Counter(prefilter=0, scorer=0, embedder=0)

    @cached_property
    def main_question(self) -> QuestionState:
        """The undivided query, created on first access.

        It copies `models`, `scales` and `uses_history`, so those must be final by then.
        `candidates`, `has_work` and `questions` access it too.
        """
        return QuestionState.create_main_question(
            CandidateSet(self.request, self.config.version_key, recalls_seen=self.recalls_seen),
            has_scorer=self.models.scorer is not None,
            scales=self.scales,
            uses_history=self.uses_history,
        )

    @property
    def candidates(self) -> CandidateSet:
        """The passages, which all questions share."""
        return self.main_question.candidates

    @property
    def has_work(self) -> bool:
        """Whether there is a passage to score and a slot to fill. If not, no model is called."""
        return self.config.top_n != 0 and bool(self.candidates.usable.any())

    @property
    def selects_for_main_question(self) -> bool:
        """False if the caller's parts replace the query, as they do for the published methods."""
        return self.config.traits.splits_questions or not self.request.sub_questions

    @property
    def questions(self) -> list[QuestionState]:
        """The questions that get a selection, the main one first."""
        return [self.main_question] * self.selects_for_main_question + self.sub_questions


class QuestionTask(NamedTuple):
    """One question to select for, and the query that it belongs to."""

    state: QueryState
    question: QuestionState


@contextmanager
def record_model_failure(*states: QueryState) -> Iterator[None]:
    """Within this block a model's error is recorded, and the finished selections stand."""
    try:
        yield
    except ModelError as error:
        for state in states:
            state.failure = error

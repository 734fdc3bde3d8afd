"""The results of both systems on one question. Field names are the keys of the JSON output."""

from dataclasses import dataclass

from pondera.files.chunker import Chunk
from pondera.files.questions import Query


@dataclass(frozen=True, kw_only=True)
class SentPassage:
    """One returned passage.

    Attributes:
        index: its index in `Outcome.passages`.
        number: the index that explanations refer to, as in "#3". Equal to `index` in the pool.
        text: the returned text.
        why: pondera's reason for selecting it.
        is_trimmed: whether it was trimmed to meet a token budget.
    """

    index: int
    number: int | None
    text: str
    weight: float | None = None
    relevance: float | None = None
    why: str = ""
    is_trimmed: bool = False


@dataclass(frozen=True, kw_only=True)
class SystemResult:
    """The context that one system returned.

    Attributes:
        picks: the returned passages.
        repeats: whether two of them are near-duplicates.
        holds: the fraction of the expected text that they contain, or None if none is expected.
    """

    picks: tuple[SentPassage, ...]
    tokens: int
    seconds: float
    repeats: bool
    holds: float | None

    @property
    def indices(self) -> set[int]:
        """The indices of the returned passages in `Outcome.passages`."""
        return {passage.index for passage in self.picks}


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The results for one question.

    Attributes:
        passages: the pool, followed by any other passages that a system returned.
        passed_over: for each passage that only the reranker returned, why pondera dropped it.
        notes: pondera's sub-questions, follow-up searches and notices, as sentences.
        parts: the number of sub-questions that pondera found.
        uncovered: the sub-questions that pondera left unanswered.
        in_reach: the fraction of the expected text in `passages`, or None if none is expected.
        votes: the judge's model-labelled vote for each order: 1 for pondera, 0 for the reranker,
            0.5 for a tie, and None for an unparsable reply.
    """

    question: Query
    passages: tuple[Chunk, ...]
    pondera: SystemResult
    reranker: SystemResult
    passed_over: tuple[tuple[int, str], ...]
    notes: tuple[str, ...]
    parts: int
    uncovered: tuple[str, ...]
    in_reach: float | None
    votes: tuple[float | None, ...] = ()

    def get_texts(self, system: SystemResult) -> set[str]:
        """Return the distinct untrimmed texts that `system` returned."""
        return {self.passages[index].text for index in system.indices}

    @property
    def returned_count(self) -> int:
        """The number of distinct texts that either system returned."""
        return len(self.get_texts(self.pondera) | self.get_texts(self.reranker))

    @property
    def differing_count(self) -> int:
        """The number of distinct texts that only one system returned."""
        return len(self.get_texts(self.pondera) ^ self.get_texts(self.reranker))

    @property
    def difference(self) -> float:
        """`differing_count` as a fraction of `returned_count`."""
        return self.differing_count / max(self.returned_count, 1)

    @property
    def preference(self) -> float | None:
        """The mean vote, or None unless both orders have one: a single order has position bias."""
        valid_votes = [vote for vote in self.votes if vote is not None]
        return (
            sum(valid_votes) / len(valid_votes)
            if valid_votes and len(valid_votes) == len(self.votes)
            else None
        )

    @property
    def best_relevance(self) -> float | None:
        """The highest known relevance of any returned passage."""
        picks = (*self.pondera.picks, *self.reranker.picks)
        return max(
            (passage.relevance for passage in picks if passage.relevance is not None), default=None
        )

    @property
    def weighted_difference(self) -> float:
        """`difference` times `best_relevance`, which is low for an off-topic question.

        It does not depend on which system is ahead.
        """
        return self.difference * (1.0 if self.best_relevance is None else self.best_relevance)

    @property
    def importance(self) -> tuple[float, float, float]:
        """A sort key that is largest for the questions that determine the verdict."""
        answer_gap = abs((self.pondera.holds or 0) - (self.reranker.holds or 0))
        judge_gap = 0.0 if self.preference is None else abs(2 * self.preference - 1)
        return answer_gap, judge_gap, self.weighted_difference

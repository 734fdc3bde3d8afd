"""The result of a selection."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pondera.passage import Dropped, Passage, Shortfall
from pondera.prompt import Entry, PromptStyle

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pondera.display.table import Explanation


@dataclass(frozen=True, kw_only=True)
class FollowUp:
    """One call of the caller's search function.

    Attributes:
        query: the text that was searched for, without anything from the history.
        found: the indices of the passages that it added to the pool.
        places: the rank of each of those in the search's results.
        error: a description of its exception, if it failed.
    """

    query: str
    found: tuple[int, ...] = ()
    places: tuple[int, ...] = ()
    error: str | None = None

    def __str__(self) -> str:
        bounds = dict.fromkeys(self.found[:1] + self.found[-1:])
        index_range = " to ".join(f"#{index}" for index in bounds) or "nothing new"
        return f'Searched "{self.query}": {self.error or index_range}'


@dataclass(frozen=True, kw_only=True)
class Part:
    """One sub-question of a query.

    Attributes:
        question: its text.
        passages: the indices of the passages selected for it.
        confidence: the probability that those passages contain relevant evidence.
        answered: whether that confidence is high enough to count as an answer.
        shortfall: why its best evidence is not in the context, if it is not.
    """

    question: str
    passages: tuple[int, ...]
    confidence: float
    answered: bool
    shortfall: Shortfall | None = None

    def __str__(self) -> str:
        passages = ", ".join(f"#{index}" for index in self.passages)
        return f'Part "{self.question}": {passages if self.answered else self.shortfall}'


@dataclass(frozen=True, kw_only=True)
class Context:
    """The selected passages in reading order, and the reason for each dropped one.

    Attributes:
        confidence: the probability that the selected passages contain relevant evidence. With
            the caller's `parts`, it is the mean of their confidences.
        parts: the query's parts, if it has several or the caller passed them.
        lacking: the prompt's last lines, which say why evidence is missing, if they fit.
        is_weak: no passage matches well. The prompt does not say so.
        notices: warnings about a degraded result, such as a timeout or a model's failure.
        searches: the follow-ups, whose passages are indexed after the caller's.
        timed_out: the deadline passed, and this is the best selection so far.
        seconds: the time of each stage. In `select_many`, it is that of the query's whole batch.
        passes: the number of texts that each model processed, excluding cache hits.
    """

    query: str
    passages: tuple[Passage, ...]
    dropped: tuple[Dropped, ...]
    confidence: float
    parts: tuple[Part, ...] = ()
    lacking: str = ""
    is_weak: bool = False
    notices: tuple[str, ...] = ()
    searches: tuple[FollowUp, ...] = ()
    timed_out: bool = False
    seconds: Mapping[str, float] = field(default_factory=dict, compare=False, repr=False)
    passes: Mapping[str, int] = field(default_factory=dict, compare=False, repr=False)
    style: PromptStyle = field(default_factory=PromptStyle, repr=False)

    def explain(self, *, most_dropped: int | None = None) -> Explanation:
        """A table of all passages and their reasons, for a terminal or a notebook.

        Args:
            most_dropped: the maximum number of dropped passages to list, by relevance.
        """
        from pondera.display.table import Explanation

        total = len(self.passages) + len(self.dropped)
        summary = f"{len(self.passages)} of {total} passages, confidence {self.confidence:.2f}"
        dropped = sorted(self.dropped, key=lambda passage: -(passage.relevance or 0))[:most_dropped]
        return Explanation(
            self.passages, dropped, [summary, *map(str, self.parts + self.searches), *self.notices]
        )

    def plot(self) -> Figure:
        """Plot the selected passages, copies, links and the flow. Requires the `eval` extra."""
        from pondera.display.plot import draw_context

        return draw_context(self.query, self.passages, self.dropped)


def format_context(context: Context, style: PromptStyle | None = None) -> str:
    """The prompt text: the passages with their weights, and then `Context.lacking`.

    Args:
        context: the result of a selection.
        style: overrides the selector's style. `max_tokens` applies only to the selector's.
    """
    style = style or context.style
    return style.render(list(map(Entry.of, context.passages)), context.lacking)

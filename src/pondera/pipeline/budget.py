"""Hold the prompt to `max_tokens`, by dropping whole passages or by trimming."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pondera.config import Budget
from pondera.context import Context, format_context
from pondera.core.capacity import DEFAULT_TOP_N
from pondera.core.selection import Limits
from pondera.passage import Dropped, Passage, Span
from pondera.pipeline.passages import build_unscored_passage
from pondera.pipeline.reading_order import sort_for_reading
from pondera.pipeline.runner import Runner
from pondera.pipeline.state import QueryState
from pondera.prompt import quote_lines
from pondera.runtime.cancellation import DeadlineExceeded, check_deadline
from pondera.support.arrays import Floats, Ints
from pondera.support.checks import check_count
from pondera.text.tokens import estimate_tokens
from pondera.trimming import excerpt, trim

_MAX_CHARACTERS_AFTER_DEADLINE = 100_000  # of one pool
_MIN_SAMPLE_LENGTH = 500  # characters of one passage
_ESTIMATE_NOTICE = "count_tokens did not return before the deadline, so tokens were estimated."


def update_limits(state: QueryState, runner: Runner) -> None:
    """Make `state.limits` cover every candidate, including new search results."""
    config, limits = state.config, state.limits
    if config.max_per_document is not None:
        document_ids = state.candidates.document_ids
        limits = replace(
            limits, document_ids=document_ids, max_per_document=config.max_per_document
        )
    if config.budget and (limits.costs is None or len(limits.costs) < len(state.candidates)):
        limits = TokenBudget(state, config.budget, runner).add_costs(limits)
    state.limits = limits


class TokenBudget:
    """One query's budget, measured on the text that its framework will send.

    Args:
        copies: `Selection.copies`. An adapter cites the sources of a passage's copies too.
    """

    def __init__(
        self,
        state: QueryState,
        budget: Budget,
        runner: Runner,
        copies: Mapping[int, int] | None = None,
    ) -> None:
        self._state, self._budget, self._runner = state, budget, runner
        records = state.candidates.records
        self._dropped_copies = tuple(
            Dropped(index=index, reason="copy", text=records[index].original, copy_of=target)
            for index, target in sorted((copies or {}).items())
            if index not in state.candidates.recalled
        )

    def add_costs(self, limits: Limits) -> Limits:
        """`limits` with each candidate's cost. With trimming, the usual number always fit."""
        state = self._state
        indices = np.flatnonzero(state.candidates.unseen).tolist()
        if not indices or (state.allows_trimming and state.config.top_n is not None):
            return limits
        check_deadline()
        passages = [build_unscored_passage(state.candidates, index) for index in indices]
        length_factors: Floats = np.ones(len(passages))
        if self._runner.timed_out:
            # Costs are extrapolated from the start of each passage. `fit` still counts exactly.
            max_length = max(_MAX_CHARACTERS_AFTER_DEADLINE // len(passages), _MIN_SAMPLE_LENGTH)
            length_factors = np.array([max(len(item.text) / max_length, 1.0) for item in passages])
            passages = [replace(item, text=item.text[:max_length]) for item in passages]
        preamble_tokens = self._count_preamble(passages[0])
        tokens = self._budget.max_tokens - preamble_tokens
        costs = np.zeros(len(state.candidates), dtype=np.int64)
        costs[indices] = np.ceil(self._count_costs(passages, preamble_tokens) * length_factors)
        if state.allows_trimming:
            costs = np.minimum(costs, max(tokens // DEFAULT_TOP_N, 1))
        return replace(limits, costs=costs, tokens=tokens)

    def fit(self, passages: list[Passage], anchor: int | None, closing: str = "") -> list[Passage]:
        """The passages whose whole prompt fits. Token counts of pieces need not add up."""
        fitted = self._shorten(passages, anchor, closing)
        has_anchor = any(anchor in (None, passage.index) for passage in fitted)
        if not has_anchor and any(len(passage.sources) > 1 for passage in passages):
            # The sources of its copies must not cost the best passage its place.
            passages = [replace(passage, sources=passage.sources[:1]) for passage in passages]
            return self._shorten(passages, anchor, closing)
        return fitted

    def fits(self, passages: Sequence[Passage], closing: str) -> bool:
        """Whether the prompt for these passages and closing lines is within the budget."""
        return self._count_prompt(passages, closing) <= self._budget.max_tokens

    def _shorten(self, passages: list[Passage], anchor: int | None, closing: str) -> list[Passage]:
        if self._state.allows_trimming and self._count_excess(passages, closing) > 0:
            tokens = self._budget.max_tokens - self._count_preamble(passages[0])
            while (
                excess := self._count_excess(trimmed := self._trim(passages, tokens), closing)
            ) > 0:
                tokens -= excess
            return trimmed
        while self._count_excess(passages, closing) > 0:
            last = next((p for p in reversed(passages) if p.index != anchor), passages[-1])
            remaining = [passage for passage in passages if passage is not last]
            passages = rescale_weights(remaining, passages)
        return passages

    def _trim(self, passages: list[Passage], tokens: int) -> list[Passage]:
        total_weight = sum(passage.weight for passage in passages)
        headers = [replace(passage, text="") for passage in passages]
        kept_spans = trim(
            self._state.request.query,
            [passage.text for passage in passages],
            [passage.weight / total_weight for passage in passages],
            tokens=tokens,
            overheads=self._count_costs(headers, self._count_preamble(passages[0])).tolist(),
            count=lambda text: self._count_text(quote_lines(text)),
        )
        pairs = zip(passages, kept_spans, strict=True)
        return rescale_weights(
            [_cut(passage, spans) for passage, spans in pairs if spans], passages
        )

    def _count_preamble(self, sample: Passage) -> int:
        """The tokens that a prompt has once, however many passages it has."""
        return 2 * self._count_prompt([sample]) - self._count_prompt([sample, sample])

    def _count_costs(self, passages: Iterable[Passage], preamble_tokens: int) -> Ints:
        """The tokens that each passage would add. A weight of 1 has the longest label."""
        counts = []
        for passage in passages:
            check_deadline()
            counts.append(self._count_prompt([replace(passage, weight=1.0)]))
        return np.array(counts, dtype=np.int64) - preamble_tokens

    def _count_excess(self, passages: list[Passage], closing: str) -> int:
        return self._count_prompt(passages, closing) - self._budget.max_tokens if passages else 0

    def _count_prompt(self, passages: Sequence[Passage], closing: str = "") -> int:
        state, style = self._state, self._state.config.style
        if len({passage.index for passage in passages}) > 1:
            passages = sort_for_reading(state.candidates, passages, style)
        context = Context(
            query=state.request.original_query,
            passages=tuple(passages),
            dropped=self._dropped_copies,
            confidence=0.0,
            lacking=closing,
            searches=tuple(state.searches),
            style=style,
        )
        return self._count_text((state.request.render or format_context)(context))

    def _count_text(self, text: str) -> int:
        counter, notices = self._budget.count_tokens, self._state.notices
        if counter is estimate_tokens or _ESTIMATE_NOTICE in notices:
            return estimate_tokens(text)
        try:
            count = self._runner.count_tokens(counter, text)
        except DeadlineExceeded:
            notices.append(_ESTIMATE_NOTICE)
            return estimate_tokens(text)
        check_count("The result of count_tokens", count, minimum=0)
        return count


def rescale_weights(kept: list[Passage], original: list[Passage]) -> list[Passage]:
    """`kept`, with weights that have the same total as those of `original`."""
    kept_total = sum(passage.weight for passage in kept)
    original_total = sum(passage.weight for passage in original)
    return [
        replace(passage, weight=passage.weight / kept_total * original_total) for passage in kept
    ]


def _cut(passage: Passage, spans: tuple[Span, ...]) -> Passage:
    text = excerpt(passage.text, spans)
    return passage if text == passage.text else replace(passage, text=text, spans=spans)

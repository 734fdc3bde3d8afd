"""Tell the caller why a context is less than was requested. No notice quotes a text."""

import logging
from collections.abc import Iterable

from pondera.context import Context
from pondera.pipeline.state import QueryState

_log = logging.getLogger(__name__)


def collect_notices(
    state: QueryState, *, timed_out: bool, oversized_index: int | None
) -> tuple[str, ...]:
    """The notices for `Context.notices`."""
    notices = [*state.models.notices, *state.notices]
    if timed_out:
        notices.append("The deadline passed, so this is the best choice so far.")
    if state.failure is not None:
        # The error's own message may quote a passage.
        cause = type(state.failure.__cause__ or state.failure).__name__
        notices.append(f"A model failed with {cause}, so this is the choice made before that.")
    if state.scales is not None and state.scales.unmeasured:
        notices.append(
            "A model failed while its scale was measured, so the relevance and the confidence "
            "may be inaccurate. The measurement is retried shortly."
        )
    if oversized_index is not None:
        budget = state.config.budget
        notices.append(
            f"No safe cut of the best passage, #{oversized_index}, fits max_tokens."
            if budget and budget.trims
            else f"The best passage, #{oversized_index}, does not fit max_tokens. "
            "Raise that, or set trim."
        )
    if any(search.error for search in state.searches):
        notices.append("A follow-up search failed.")
    return tuple(notices)


def log_notices(contexts: Iterable[Context]) -> None:
    """Log each notice of each context as a warning."""
    for context in contexts:
        for notice in context.notices:
            _log.warning(notice)

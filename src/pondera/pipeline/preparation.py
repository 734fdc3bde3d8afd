"""What happens to a query before any passage is scored."""

from collections.abc import Sequence

from pondera.core.capacity import count_slots
from pondera.core.scales import Scales
from pondera.models.registry import Models
from pondera.pipeline.embedding_validation import validate_caller_values
from pondera.pipeline.follow_ups import search_with_history
from pondera.pipeline.history import find_standalone_queries
from pondera.pipeline.runner import Runner
from pondera.pipeline.state import QueryState
from pondera.pipeline.sub_questions import add_named_sub_questions
from pondera.text.language import needs_multilingual_models


def prepare_queries(states: Sequence[QueryState], runner: Runner) -> None:
    """Resolve the models, decide whether each history applies, and complete each pool."""
    for state in states:
        _check_method_accepts_request(state)
    active_states = [state for state in states if state.config.top_n != 0]
    for state in active_states:
        _resolve_models(state, runner)
    for state in find_standalone_queries(active_states, runner):
        state.uses_history = False
    # From here on `state.main_question` exists, with the models and the history decided above.
    for state in active_states:
        search_with_history(state, runner)
    for state in states:
        if state.has_work:
            validate_caller_values(state, runner)
        if not state.selects_for_main_question:
            add_named_sub_questions(state)


def _check_method_accepts_request(state: QueryState) -> None:
    config, records = state.config, state.request.records
    if not config.traits.uses_priors and len({record.prior for record in records}) > 1:
        raise ValueError(
            f"priors do nothing with {type(config.method).__name__}. Use the default or JKO."
        )
    count_slots(len(records), config.top_n, budgeted=False)  # raises if top_n is over the limit
    if config.traits.check_size is not None:
        config.traits.check_size(config.method, len(records))


def _resolve_models(state: QueryState, runner: Runner) -> None:
    """Route by language, load what that requires, and measure the models' scales."""
    if not (state.request.readable_texts or state.uses_history):
        return
    routed = state.models.route_by_language(state.request)
    if routed.is_resolved:
        return

    def load_models() -> tuple[Models, Scales]:
        available = routed.available()
        if available.lacking and not needs_multilingual_models(state.request.query, []):
            available = state.config.models  # the English models can score an English question
        return available, available.scales()

    state.models = routed  # the value if the deadline interrupts the load
    state.models, measured_scales = runner.load(load_models)
    state.scales = state.scales or measured_scales

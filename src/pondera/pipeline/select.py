"""The query path, from validated requests to contexts. Start reading here.

A request becomes a `QueryState`, which has one `QuestionState` for the whole query and one for
each sub-question. `run_stages` gives each question a `Selection`, and `build_context` makes one
`Context` of them.

A passage's weight is written in this order:

1. by the method, in `stages.py`. For the default that is `methods/linked/greedy.py`;
2. by `version_preference.py`, if the pool has several versions of its document;
3. by `merge.py`, if the query has sub-questions;
4. by `budget.py`, which rescales the weights of the passages that fit `max_tokens`.
"""

from collections.abc import Sequence
from dataclasses import replace

from pondera.config import SelectorConfig
from pondera.context import Context
from pondera.core.request import SelectionRequest
from pondera.pipeline.follow_ups import run_follow_ups
from pondera.pipeline.notices import log_notices
from pondera.pipeline.preparation import prepare_queries
from pondera.pipeline.result import build_context
from pondera.pipeline.runner import Runner
from pondera.pipeline.stages import run_stages
from pondera.pipeline.state import QueryState, QuestionTask, record_model_failure
from pondera.pipeline.sub_questions import add_sub_questions


def select_contexts(
    config: SelectorConfig, requests: Sequence[SelectionRequest], runner: Runner
) -> list[Context]:
    """A context for each request. `select` passes one request, and `select_many` a batch."""
    states = [QueryState(config, request) for request in requests]
    with runner.enforce_deadline():  # after the deadline, execution continues below this block
        prepare_queries(states, runner)
        run_stages(_list_unfinished_tasks(states), runner)

        # Whether a query is split depends on the selection for the whole query.
        for state in states:
            add_sub_questions(state)
        split_states = [state for state in states if state.sub_questions]
        with record_model_failure(*split_states):
            run_stages(_list_unfinished_tasks(split_states), runner)

        for state in states:
            with record_model_failure(state):
                run_follow_ups(state, runner)
    contexts = [_build_final_context(state, runner) for state in states]
    log_notices(contexts)
    return [replace(context, seconds=runner.seconds) for context in contexts]


def _list_unfinished_tasks(states: Sequence[QueryState]) -> list[QuestionTask]:
    return [
        QuestionTask(state, question)
        for state in states
        for question in state.questions
        if question not in state.selections
    ]


def _build_final_context(state: QueryState, runner: Runner) -> Context:
    """`build_context`. With `trim=True`, it selects again if the excerpts are unusable."""
    state.recalls_seen = not runner.timed_out  # ranking them takes time, and none would be scored
    context = build_context(state, runner)
    while state.allows_trimming:
        if seen_indices := _find_seen_excerpts(state, context):
            state.candidates.mark_seen(seen_indices)
            context = _select_again(state, runner)
        elif context.notices and not context.passages:
            # No selected passage has a safe cut that fits, but another one may fit whole.
            state.allows_trimming, state.limits = False, replace(state.limits, costs=None)
            notices = context.notices
            context = _select_again(state, runner)
            context = replace(context, notices=tuple(dict.fromkeys(notices + context.notices)))
        else:
            break
    return context


def _find_seen_excerpts(state: QueryState, context: Context) -> list[int]:
    """The passages that were trimmed to an excerpt which the language model already has."""
    return [
        passage.index
        for passage in context.passages
        if passage.spans
        and passage.text in state.request.seen
        and not state.candidates.seen[passage.index]
    ]


def _select_again(state: QueryState, runner: Runner) -> Context:
    state.selections.clear()
    with runner.enforce_deadline(), record_model_failure(state):
        run_stages(_list_unfinished_tasks([state]), runner)
    return build_context(state, runner)

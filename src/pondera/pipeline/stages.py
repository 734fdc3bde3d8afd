"""The stages that turn questions into selections. Each model stage is one call for all tasks."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pondera.core.selection import Selection
from pondera.methods.base import select_from_pool
from pondera.pipeline.budget import update_limits
from pondera.pipeline.cascade import prefilter_and_shortlist
from pondera.pipeline.embedding import embed_candidates
from pondera.pipeline.history import drop_history_by_cosines, drop_history_by_logits
from pondera.pipeline.runner import Runner
from pondera.pipeline.scoring import score_candidates
from pondera.pipeline.state import QuestionTask
from pondera.pipeline.version_preference import apply_version_preference
from pondera.runtime.cancellation import check_deadline
from pondera.support.arrays import Ints


def run_stages(tasks: Sequence[QuestionTask], runner: Runner) -> None:
    """Prefilter, score and embed, then store each task's selection in `state.selections`."""
    active_tasks = [task for task in tasks if task.state.has_work]
    for task in active_tasks:
        update_limits(task.state, runner)
    shortlists = prefilter_and_shortlist(active_tasks, runner)
    score_candidates(shortlists, runner)
    for task in active_tasks:
        drop_history_by_logits(task.question)
    _embed_for_method(active_tasks, runner)
    if changed_tasks := drop_history_by_cosines(active_tasks, runner):
        _embed_for_method(changed_tasks, runner)
    for task in tasks:
        task.state.selections[task.question] = _run_method(task, runner)


def _embed_for_method(tasks: Sequence[QuestionTask], runner: Runner) -> None:
    embed_candidates({task: _find_candidates_to_embed(task) for task in tasks}, runner)


def _find_candidates_to_embed(task: QuestionTask) -> Ints:
    question, config = task.question, task.state.config
    if not question.by_scorer:
        return np.flatnonzero(question.candidates.usable)
    if compute_mask := config.traits.compute_embedding_mask:
        return np.flatnonzero(compute_mask(question, config.top_n))
    return np.flatnonzero(question.candidates.unseen & question.scored & config.traits.uses_vectors)


def _run_method(task: QuestionTask, runner: Runner) -> Selection:
    state, question = task
    config = state.config
    if not state.has_work:
        return Selection()
    check_deadline()
    arguments = (config.method, question, config.top_n, state.limits)
    if config.traits.select_for_question:
        # The default method and TopK read the question directly; their `select` is not called.
        selection = config.traits.select_for_question(*arguments)
    else:
        selection = runner.call_method(partial(select_from_pool, *arguments), config.method)
    return apply_version_preference(question, selection, config.top_n, state.limits)

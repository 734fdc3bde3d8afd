"""The cascade: a small prefilter scores every passage, and the scorer reads a shortlist."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pondera.config import SelectorConfig
from pondera.core.capacity import DEFAULT_TOP_N, SelectionCapacity
from pondera.core.question import QuestionState
from pondera.models import loading
from pondera.models.protocols import Kind
from pondera.models.registry import Models
from pondera.models.retry import LOAD_POLICY, run_once
from pondera.options import is_auto
from pondera.pipeline.rank_prior import compute_rank_prior
from pondera.pipeline.runner import Runner
from pondera.pipeline.scoring import is_pointwise_scorer, prefilter_candidates
from pondera.pipeline.scoring_quota import limit_billed_sub_question
from pondera.pipeline.state import QueryState, QuestionTask
from pondera.pipeline.version_preference import find_preferred_counterparts
from pondera.support.arrays import Floats, Ints, Mask, argsort_descending
from pondera.support.limits import MAX_SELECTED

DEFAULT_SHORTLIST_SIZE = 20
_MIN_POOL_FACTOR = 1.3  # times the shortlist; on a smaller pool the prefilter saves no time
_SECONDARY_SHORTLIST_FRACTION = 0.5  # of the shortlist, for a sub-question or search results
_CANDIDATES_PER_SLOT = 2  # the shortlist grows to this many for each slot or share of the budget


def prefilter_and_shortlist(
    tasks: Sequence[QuestionTask], runner: Runner
) -> dict[QuestionTask, Ints]:
    """For each task, the candidates that the scorer is to read."""
    prefilters = {
        task: prefilter
        for task in tasks
        if (prefilter := _load_prefilter(task, runner)) is not None
    }
    prefilter_candidates(prefilters, runner)
    for task in tasks:
        if task not in prefilters:
            limit_billed_sub_question(task, runner)
    return {
        task: _build_shortlist(task)
        if task in prefilters
        else np.flatnonzero(task.question.eligible)
        for task in tasks
    }


def warm_up_prefilter(config: SelectorConfig) -> None:
    """Load the prefilter that `config` uses, if any."""
    prefilter = _get_prefilter(config, config.models)
    if prefilter is not None and _is_available(config, prefilter):
        prefilter.warm_up(embeds=False)


def _get_prefilter(config: SelectorConfig, models: Models) -> Models | None:
    """The prefilter that goes with `models`, as a `Models` whose scorer it is."""
    if config.prefilter is None or models.scorer is None:
        return None
    if not is_auto(config.prefilter):
        scaled = frozenset[Kind](
            () if config.prefilter == loading.DEFAULT_PREFILTER else ["scorer"]
        )
        return replace(models, scorer=config.prefilter, unset=frozenset(), scaled=scaled)
    is_worthwhile = (
        models.get_model_name("scorer") == loading.DEFAULT_SCORER
        and config.traits.find_promoted_candidates is not None
        and not models.exact
        # On a GPU, reading the whole pool takes no longer than a second model call.
        and (models.device or loading.find_best_device()) == "cpu"
    )
    prefilter = replace(models, scorer=loading.DEFAULT_PREFILTER, scaled=frozenset())
    return prefilter if is_worthwhile else None


def _load_prefilter(task: QuestionTask, runner: Runner) -> Models | None:
    """None if the task gains nothing from a prefilter, or if the automatic one cannot be loaded."""
    state, question = task
    is_prefiltered = not np.isnan(question.prefilter_logits).all()
    unscored_count = np.count_nonzero(question.eligible & np.isnan(question.logits))
    is_small = unscored_count < _MIN_POOL_FACTOR * _get_shortlist_size(task)
    if not question.by_scorer or not unscored_count or (is_small and not is_prefiltered):
        return None
    is_pointwise_scorer(state.models, runner)  # loads the scorer, and so finds the device
    prefilter = _get_prefilter(state.config, state.models)
    if prefilter is None or prefilter.is_loaded("scorer"):
        return prefilter
    return prefilter if runner.load(lambda: _is_available(state.config, prefilter)) else None


def _is_available(config: SelectorConfig, prefilter: Models) -> bool:
    """Load the automatic prefilter. One that the caller named raises its error when it is used."""
    if not is_auto(config.prefilter):
        return True
    key, fallback = ("prefilter", prefilter.device), "The scorer reads every passage"
    # Reading `is_pointwise` loads the model.
    return bool(run_once(key, lambda: prefilter.is_pointwise, fallback, LOAD_POLICY))


def _get_shortlist_size(task: QuestionTask) -> int:
    state, question = task
    size = state.config.prefilter_top_n or DEFAULT_SHORTLIST_SIZE
    is_secondary = not np.isnan(question.logits).all() or (
        question is not state.main_question and state.selects_for_main_question
    )
    if is_secondary:
        return max(round(_SECONDARY_SHORTLIST_FRACTION * size), 1)
    return max(size, _CANDIDATES_PER_SLOT * (state.config.top_n or 0))


def _build_shortlist(task: QuestionTask) -> Ints:
    state, question = task
    candidates, config = question.candidates, state.config
    order = argsort_descending(_estimate_scores(question))
    is_new = question.eligible & np.isnan(question.logits)
    if not np.isnan(question.logits).all():
        is_new &= candidates.is_search_result  # the others were already left out once
    # Copies and seen passages take no slot, so they do not count against the shortlist's size.
    counts = is_new & question.term_statistics.distinct & ~candidates.seen
    within_size = np.cumsum(counts[order]) <= _get_shortlist_size(task)
    shortlist = order[within_size & is_new[order]].tolist()
    shortlist += _find_candidates_within_limits(state, counts, order).tolist()

    if find_promoted := config.traits.find_promoted_candidates:
        logits = np.where(np.isnan(question.logits), question.prefilter_logits, question.logits)
        shortlist += find_promoted(config.method, question, logits).tolist()
    shortlist += find_preferred_counterparts(question, shortlist, question.eligible).values()
    texts = {candidates.texts[index].strip() for index in shortlist}
    return np.flatnonzero(question.eligible & [text.strip() in texts for text in candidates.texts])


def _estimate_scores(question: QuestionState) -> Floats:
    """The prefilter's logit, less the logarithm of the candidate's best rank in any search."""
    if not question.history_excerpt:
        return question.prefilter_logits + compute_rank_prior(question)
    # The prefilter reads only the turn, so its logits cannot confirm the history's order.
    ranks = question.get_history_ranks()
    if question.candidates.request.ranked is not False:
        ranks = np.minimum(ranks, question.retriever_ranks)
    return np.asarray(question.prefilter_logits - np.log1p(ranks))


def _find_candidates_within_limits(state: QueryState, mask: Mask, order: Ints) -> Ints:
    """Enough candidates to fill a large budget, or to replace those that a limit excludes."""
    limits, top_n = state.limits, state.config.top_n
    if limits.costs is None and limits.max_per_document is None:
        return order[:0]
    if top_n is None and limits.costs is None:
        top_n = DEFAULT_TOP_N
    wider_limits = replace(
        limits,
        tokens=_CANDIDATES_PER_SLOT * limits.tokens,
        max_per_document=limits.max_per_document and _CANDIDATES_PER_SLOT * limits.max_per_document,
    )
    fits = mask if limits.costs is None else mask & (limits.costs <= limits.tokens)
    slot_count = top_n and min(_CANDIDATES_PER_SLOT * top_n, MAX_SELECTED)
    return SelectionCapacity(fits, slot_count, wider_limits).fill(order)

"""Merge the selections for a query and for its sub-questions into one.

The main question keeps its best passage, and a sub-question displaces the main question's useful
passages only with a convincing one. A wrong split therefore does not lose the answer.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pondera.core.capacity import DEFAULT_TOP_N, SelectionCapacity
from pondera.core.question import QuestionResult
from pondera.core.selection import Selection
from pondera.methods.confidence import WEAK_LOGIT
from pondera.methods.linked.evidence_probability import MIN_EVIDENCE_PROBABILITY
from pondera.pipeline.passages import compute_selection_confidence
from pondera.pipeline.state import QueryState
from pondera.support.arrays import TINY, Floats, normalize_sum

MIN_ANSWERED_CONFIDENCE = 0.1
"""A question with a lower confidence has found nothing convincing."""

_MIN_CONVINCING_LEAD = 3.0  # logits; a greeting matches no passage this much better than all others
_SLOTS_PER_SUB_QUESTION = 2  # without `top_n`
_FULL_SHARE_CONFIDENCE = 0.5  # from this confidence, a question gets a full share of the weight
_MIN_SHARE = 0.05  # of a full share
_MAIN_GAIN_FACTOR = 0.25  # on the main question's gains, where several sub-questions convince
_LEADER_FACTOR = 1.001  # keeps the main question's heaviest passage ahead after a detected split


class _Priority(IntEnum):
    """Slots go to the lowest value first."""

    NAMED_LEADER = 0  # the convincing first passage of a part that the caller named
    ANCHOR = 1  # the main question's best passage
    DETECTED_LEADER = 2  # the convincing first passage of a detected sub-question
    USEFUL = 3
    WEAK_LEADER = 4
    FILLER = 5


class SlotCandidate(NamedTuple):
    """One question's passage. They sort in the order in which they get slots."""

    priority: _Priority
    negated_value: float
    result_index: int
    rank: int


class MergedSelection(NamedTuple):
    """One selection, and for each result the passages in it that serve that result's question."""

    selection: Selection
    served_indices: list[list[int]]


def merge_selections(state: QueryState, results: Sequence[QuestionResult]) -> MergedSelection:
    """`results` has one entry for each of `state.questions`."""
    confidences = [compute_selection_confidence(state, *result) for result in results]
    sub_indices = list(range(state.selects_for_main_question, len(results)))
    convincing = [index for index in sub_indices if _is_convincing(results[index], 0)]
    is_split = len({int(results[index].selection.indices[0]) for index in convincing}) > 1

    slot_candidates = sorted(_list_slot_candidates(state, results, confidences, is_split))
    top_n = state.config.top_n
    if top_n is None:
        useful = [item for item in slot_candidates if item.priority < _Priority.FILLER]
        slot_candidates = useful or slot_candidates[:1]
        if state.limits.costs is None:
            top_n = max(DEFAULT_TOP_N, _SLOTS_PER_SUB_QUESTION * len(convincing))
            # A weak leader displaces no passage, so it gets an additional slot.
            top_n += len(sub_indices) - len(convincing)
    capacity = SelectionCapacity(state.candidates.usable, top_n, state.limits)
    ranks, replacements = _fill_slots(state, results, slot_candidates, capacity)

    # The sub-questions' best passages are shown in the order in which they were asked for.
    leaders = [next(iter(ranks[index])) for index in convincing if ranks[index] and is_split]
    indices = list(dict.fromkeys([*leaders, *capacity.selected_indices]))
    confidence_range = (MIN_ANSWERED_CONFIDENCE, _FULL_SHARE_CONFIDENCE)
    shares = np.interp(confidences, confidence_range, (_MIN_SHARE, 1))
    shares[[index for index in sub_indices if index not in convincing]] = _MIN_SHARE
    if state.selects_for_main_question:
        is_replaced = is_split or bool(state.request.sub_questions and convincing)
        shares[0] = _MIN_SHARE if is_replaced else 1.0
    weights = _merge_weights(state, results, ranks, indices, shares)
    selection = _merge_annotations(results, ranks, indices, weights, replacements)
    return MergedSelection(selection, list(map(list, ranks)))


def _is_convincing(result: QuestionResult, rank: int) -> bool:
    """Whether the passage at `rank` exists and, if there is a scorer, is no weak match."""
    question, indices = result.question, result.selection.indices
    if rank >= len(indices) or not question.by_scorer:
        return rank < len(indices)
    # An answer in other words than the question's has a low logit, but far above the others.
    logit, other_logits = question.logits[indices[rank]], np.delete(question.logits, indices[rank])
    other_logits = other_logits[~np.isnan(other_logits)]
    leads_clearly = len(other_logits) > 0 and logit > other_logits.max() + _MIN_CONVINCING_LEAD
    return not logit < WEAK_LOGIT or bool(leads_clearly)


def _list_slot_candidates(
    state: QueryState,
    results: Sequence[QuestionResult],
    confidences: Sequence[float],
    is_split: bool,
) -> Iterator[SlotCandidate]:
    has_named_parts = bool(state.request.sub_questions)
    for result_index, result in enumerate(results):
        # A question's passages keep their order, even where a later one has the larger gain.
        for rank, gain in enumerate(np.minimum.accumulate(result.selection.gains).tolist()):
            if result.question is state.main_question:
                priority = _prioritize_main_passage(result, rank, has_named_parts)
                value = gain * (_MAIN_GAIN_FACTOR if is_split else 1)
            elif rank == 0:
                priority = _Priority.NAMED_LEADER if has_named_parts else _Priority.DETECTED_LEADER
                priority = priority if _is_convincing(result, 0) else _Priority.WEAK_LEADER
                value = confidences[result_index]
            elif _is_convincing(result, 0):
                is_linked = result.selection.indices[rank] in result.selection.links
                is_useful = _is_probable(result, rank) and (
                    is_linked or _is_convincing(result, rank)
                )
                priority, value = _Priority.USEFUL if is_useful else _Priority.FILLER, gain
            else:
                priority, value = _Priority.FILLER, gain * TINY
            yield SlotCandidate(priority, -value, result_index, rank)


def _prioritize_main_passage(result: QuestionResult, rank: int, has_named_parts: bool) -> _Priority:
    if has_named_parts and not _is_convincing(result, rank):
        return _Priority.FILLER
    indices, anchor = result.selection.indices, result.selection.anchor
    if indices[rank] == (indices[0] if anchor is None else anchor):
        return _Priority.ANCHOR
    return _Priority.USEFUL if _is_probable(result, rank) else _Priority.FILLER


def _is_probable(result: QuestionResult, rank: int) -> bool:
    return rank == 0 or bool(result.selection.gains[rank] >= MIN_EVIDENCE_PROBABILITY)


def _fill_slots(
    state: QueryState,
    results: Sequence[QuestionResult],
    slot_candidates: Sequence[SlotCandidate],
    capacity: SelectionCapacity,
) -> tuple[list[dict[int, int]], dict[int, int]]:
    """Select passages in `capacity`.

    Returns:
        For each result, a map from each selected passage that serves it to that passage's rank in
        the result; and a map from each served passage to the selected one that has its text.
    """
    ranks: list[dict[int, int]] = [{} for _ in results]
    replacements: dict[int, int] = {}
    selected_by_copy: dict[int, int] = {}
    for priority, _, result_index, rank in slot_candidates:
        question, selection = results[result_index]
        index = int(selection.indices[rank])
        selected_index = selected_by_copy.get(index)
        if selected_index is None and capacity.remaining_slots and capacity.available[index]:
            capacity.select_index(selected_index := index)
            copies = [copy for copy, target in selection.copies.items() if target == index]
            selected_by_copy = dict.fromkeys([index, *copies], index) | selected_by_copy
        elif priority == _Priority.FILLER and question is not state.main_question:
            continue  # another question's passage does not serve this one as a filler
        if selected_index is not None:
            ranks[result_index].setdefault(selected_index, rank)
            replacements[index] = selected_index
    return ranks, replacements


def _merge_weights(
    state: QueryState,
    results: Sequence[QuestionResult],
    ranks: list[dict[int, int]],
    indices: list[int],
    shares: Floats,
) -> Floats:
    """Each question divides its share among the passages that serve it."""
    totals = dict.fromkeys(indices, 0.0)
    for result, rank_by_index, share in zip(results, ranks, shares, strict=True):
        weights = result.selection.weights[list(rank_by_index.values())]
        for index, weight in zip(rank_by_index, weights, strict=True):
            totals[index] += share * weight / weights.sum()
    if state.selects_for_main_question and ranks[0] and not state.request.sub_questions:
        leader = max(ranks[0], key=lambda index: results[0].selection.weights[ranks[0][index]])
        other_weights = (weight for index, weight in totals.items() if index != leader)
        totals[leader] = max(totals[leader], _LEADER_FACTOR * max(other_weights, default=0))
    total_weight = 1.0
    if state.candidates.seen.any():  # seen passages keep their share
        total_weight = min(max(float(result.selection.weights.sum()) for result in results), 1.0)
    return normalize_sum(np.array(list(totals.values()))) * total_weight


def _merge_annotations(
    results: Sequence[QuestionResult],
    ranks: list[dict[int, int]],
    indices: list[int],
    weights: Floats,
    replacements: dict[int, int],
) -> Selection:
    """A selection of `indices`, with the results' gains, copies, links and reasons."""
    gains, copies = dict.fromkeys(indices, -np.inf), dict(replacements)
    links, reasons = dict[int, int](), dict[int, str]()
    for (_, selection), rank_by_index in zip(results, ranks, strict=True):
        for index, rank in rank_by_index.items():
            gains[index] = max(gains[index], selection.gains[rank])
            if reason := selection.reasons.get(int(selection.indices[rank])):
                reasons.setdefault(index, reason)
        copies |= {key: replacements.get(value, value) for key, value in selection.copies.items()}
        links |= selection.links
    anchor = results[0].selection.anchor
    return Selection(
        indices=np.array(indices, dtype=np.int64),
        weights=weights,
        gains=np.array(list(gains.values())),
        copies={key: value for key, value in copies.items() if value in gains and key not in gains},
        links={key: value for key, value in links.items() if key in gains and value in gains},
        reasons=reasons,
        anchor=None if anchor is None else replacements.get(anchor),
    )

"""Put the preferred version of a document before its other versions, after any method."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from pondera.core.capacity import SelectionCapacity
from pondera.core.question import QuestionState
from pondera.core.selection import Limits, Selection
from pondera.support.arrays import Floats, Mask

_MAX_LOGIT_GAP = 3.0  # a preferred passage that scores this close is about equally relevant
_MIN_TERM_OVERLAP = 0.5  # with this fraction of a passage's terms, it is the same section
_SUPERSEDED_WEIGHT_FACTOR = 0.5


def apply_version_preference(
    question: QuestionState, selection: Selection, top_n: int | None, limits: Limits
) -> Selection:
    """Give each superseded passage's position and weight to its preferred counterpart.

    The superseded passage moves to the end, with less weight. It loses its slot only if there is
    none left, and only to the same section of the preferred version.
    """
    candidates, indices = question.candidates, selection.indices.tolist()
    if not any(map(candidates.is_superseded, indices)):
        return selection
    capacity = SelectionCapacity(candidates.unseen & question.scored, top_n, limits)
    capacity.filter_by_relevance(question.relevance)
    candidate_mask = capacity.available
    candidate_mask[list(selection.copies)] = False
    counterparts = find_preferred_counterparts(question, indices, candidate_mask, question.scores)
    if not counterparts:
        return selection

    weights: dict[int, float] = dict(zip(indices, selection.weights.tolist(), strict=True))
    gains = dict(zip(indices, selection.gains.tolist(), strict=True))
    reasons = dict(selection.reasons)
    for index, counterpart in counterparts.items():
        reasons.setdefault(counterpart, f"#{index} in the preferred version")
        gains[counterpart] = max(gains[index], gains.get(counterpart, 0.0))
        lower_weight, weights[counterpart] = sorted(
            [weights[index], weights.get(counterpart, weights[index])]
        )
        weights[index] = _SUPERSEDED_WEIGHT_FACTOR * lower_weight
    order = dict.fromkeys([*(counterparts.get(index, index) for index in indices), *indices])
    new_indices = capacity.fill(np.array(list(order))).tolist()
    new_weights = np.array([weights[index] for index in new_indices])
    anchor = selection.anchor
    return replace(
        selection,
        indices=np.array(new_indices),
        weights=new_weights * (selection.weights.sum() / new_weights.sum()),
        gains=np.array([gains[index] for index in new_indices]),
        copies={key: value for key, value in selection.copies.items() if value in new_indices},
        links={key: value for key, value in selection.links.items() if value in new_indices},
        weight_steps=None,
        reasons=reasons,
        anchor=None if anchor is None else counterparts.get(anchor, anchor),
    )


def find_preferred_counterparts(
    question: QuestionState,
    indices: Iterable[int],
    candidate_mask: Mask,
    scores: Floats | None = None,
) -> dict[int, int]:
    """Map each superseded passage of `indices` to the most similar one in the preferred version.

    A counterpart is the same section, or is itself among `indices`. With `scores`, it must also
    be about equally relevant.
    """
    versions, indices = question.candidates.versions, list(indices)
    preferred_by_family = defaultdict[Hashable, list[int]](list)
    for index, version in versions.items():
        if candidate_mask[index] and not version.is_superseded:
            preferred_by_family[version.family].append(index)
    counterparts, listed_indices = {}, set(indices)
    for index in filter(question.candidates.is_superseded, indices):
        term_counts = question.term_statistics.index.term_counts
        shared_counts = question.term_statistics.get_term_overlap(index) * term_counts
        overlap = shared_counts / np.maximum(term_counts, max(int(term_counts[index]), 1))
        matches = [
            other
            for other in preferred_by_family[versions[index].family]
            if (overlap[other] >= _MIN_TERM_OVERLAP or other in listed_indices)
            and (scores is None or scores[other] >= scores[index] - _MAX_LOGIT_GAP)
        ]
        if matches:
            counterparts[index] = max(matches, key=overlap.__getitem__)
    return counterparts

"""Passages whose whole text another passage has, and which therefore need no slot."""

from collections import defaultdict

import numpy as np

from pondera.core.metadata import CITATION_KEYS
from pondera.core.question import QuestionState
from pondera.support.arrays import Mask
from pondera.text.containment import contains_sentences

_MAX_CONTAINMENT_CHECKS = 16  # for one passage; in templated text, many have each other's terms


def find_equal_texts(question: QuestionState, candidate_mask: Mask) -> dict[int, int]:
    """Map each candidate whose text another has to the one that represents them.

    The representative has the highest prior, then the preferred version, then the highest score.
    Equal texts with the same prior and version but other labels are different records, such as
    the rows of several customers. They stay candidates, with a gain near 0.
    """
    candidates, scores = question.candidates, question.scores
    groups = defaultdict[str, list[int]](list)
    for index in np.flatnonzero(candidate_mask).tolist():
        groups[candidates.texts[index].strip()].append(index)

    def get_precedence(index: int) -> tuple[float, bool, float]:
        return candidates.priors[index], not candidates.is_superseded(index), scores[index]

    representatives = {}
    for indices in (group for group in groups.values() if len(group) > 1):
        best_index, *other_indices = sorted(indices, key=get_precedence, reverse=True)
        index_by_labels = {_get_content_labels(question, best_index): best_index}
        for index in other_indices:
            representative = best_index
            if _has_equal_standing(question, index, best_index):
                labels = _get_content_labels(question, index)
                representative = index_by_labels.setdefault(labels, index)
            if representative != index:
                representatives[index] = representative
    return representatives


def find_container(question: QuestionState, index: int, candidate_mask: Mask) -> int | None:
    """The longest candidate that can replace candidate `index`, as a mail thread's last message."""
    terms, texts = question.term_statistics, question.candidates.texts
    term_counts = terms.index.term_counts
    shared_counts = terms.get_term_overlap(index) * term_counts
    has_all_terms = candidate_mask & (shared_counts > 0.99 * term_counts[index])
    longer = [
        i for i in np.flatnonzero(has_all_terms).tolist() if len(texts[i]) > len(texts[index])
    ]
    longer.sort(key=lambda other: len(texts[other]), reverse=True)
    return next(
        (
            other
            for other in longer[:_MAX_CONTAINMENT_CHECKS]
            if _can_replace(question, other, index)
        ),
        None,
    )


def find_contained(question: QuestionState, index: int, candidate_mask: Mask) -> list[int]:
    """The candidates that candidate `index` can replace."""
    texts, overlap = question.candidates.texts, question.term_statistics.get_term_overlap(index)
    indices = np.flatnonzero(candidate_mask & (overlap == 1)).tolist()
    shorter = [other for other in indices if len(texts[other]) < len(texts[index])]
    return [i for i in shorter[:_MAX_CONTAINMENT_CHECKS] if _can_replace(question, index, i)]


def _can_replace(question: QuestionState, container: int, index: int) -> bool:
    """Whether it has all of the other's sentences, and the same source, version and prior."""
    metadata, texts = question.candidates.metadata, question.candidates.texts
    return (
        metadata[container].source == metadata[index].source
        and metadata[container].document == metadata[index].document
        and metadata[container].title == metadata[index].title
        and _has_equal_standing(question, container, index)
        and contains_sentences(texts[container], texts[index])
    )


def _has_equal_standing(question: QuestionState, first: int, second: int) -> bool:
    candidates = question.candidates
    has_equal_versions = candidates.get_version_label(first) == candidates.get_version_label(second)
    return has_equal_versions and bool(candidates.priors[first] == candidates.priors[second])


def _get_content_labels(question: QuestionState, index: int) -> frozenset[object]:
    """The metadata that a list of sources would not show."""
    metadata = question.candidates.metadata[index]
    labels = (label for label in metadata.labels if label[0] not in CITATION_KEYS)
    return frozenset([metadata.heading, *labels])

"""Signals that tie a candidate to the selected passages, as the next hop of a question."""

import numpy as np

from pondera.methods.linked.signals.inputs import SignalInputs
from pondera.support.arrays import Floats

_MAX_BIGRAM_SOURCES = 2  # later selected passages share many bigrams by chance


def compute_subject_asked(inputs: SignalInputs) -> Floats:
    """Its subject is in the question, and no selected passage is about it."""
    query_terms, coverage = inputs.terms.index.in_query, inputs.coverage
    fraction = coverage.compute_subject_fraction(query_terms * coverage.new_subject_terms)
    return fraction * coverage.compute_subject_match(query_terms)


def compute_uncovered(inputs: SignalInputs) -> Floats:
    """It starts with query terms that the selected passages lack."""
    coverage = inputs.coverage
    return inputs.terms.index.sum_per_passage(coverage.missing_terms, coverage.position_weights)


def compute_subject_named(inputs: SignalInputs) -> Floats:
    """A selected passage names its subject."""
    return inputs.coverage.named_subject_fraction


def compute_shared_name(inputs: SignalInputs) -> Floats:
    """It shares a rare name with a selected passage from another document."""
    return inputs.coverage.shared_name_idf


def compute_name_bridge(inputs: SignalInputs) -> Floats:
    """Such a name, times the fraction of the missing query terms that it supplies."""
    return inputs.coverage.shared_name_idf * inputs.coverage.supplied_fraction


def compute_term_bridge(inputs: SignalInputs) -> Floats:
    """A rare term of a selected passage near its start, times that fraction."""
    index, coverage = inputs.terms.index, inputs.coverage
    bridge_idf = index.max_per_passage(coverage.bridge_terms * index.idf, coverage.position_weights)
    return bridge_idf * coverage.supplied_fraction


def compute_phrase_bridge(inputs: SignalInputs) -> Floats:
    """A rare bigram of a selected passage, times that fraction."""
    bigrams = inputs.terms.bigrams
    bigram_values = np.zeros(len(bigrams.ids))
    for selected_index in inputs.selected_indices[:_MAX_BIGRAM_SOURCES]:
        indices, _ = bigrams.get_entries(selected_index)
        bigram_values[indices] = bigrams.idf[indices] ** 2 * (1 - bigrams.in_query[indices])
    return bigrams.max_per_passage(bigram_values) * inputs.coverage.supplied_fraction


def compute_follow_up(inputs: SignalInputs) -> Floats:
    """It came early in a search for a name from a selected passage."""
    return inputs.question.follow_up_scores


def compute_named_follow_up(inputs: SignalInputs) -> Floats:
    """The same, where a selected passage also names its subject."""
    return inputs.question.follow_up_scores * np.sqrt(inputs.coverage.named_subject_fraction)

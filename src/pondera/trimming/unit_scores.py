"""Score the units of the selected passages for a query."""

from collections.abc import Sequence

import numpy as np

from pondera.support.arrays import Floats
from pondera.text.postings import TermIndex
from pondera.text.terms import extract_terms
from pondera.trimming.units import Unit

# A unit's score is its BM25 match with the query (about 1 at most) plus these terms.
_LINK_BONUS = 0.5  # for a rare name that another passage also contains
_POSITION_BONUS = 0.3  # divided by the unit's position; the first unit states the topic
_WEIGHT_COEFFICIENT = 0.4  # multiplies the log of the passage weight
_RANK_PENALTY = 0.3  # multiplies the log of the passage rank
_DUPLICATE_PENALTY = 1.0  # if an earlier passage contains the same unit

# Fractions of a match score that propagate to other units.
_PARENT_DECAY = 0.3  # from a heading or lead-in; small, since it applies to a whole section
_FORWARD_DECAY = 0.7  # an answer usually follows the query terms
_BACKWARD_DECAY = 0.5  # and less often precedes them

_MIN_WEIGHT = 1e-6  # keeps the logarithm of a weight finite


def score_units(
    query: str, texts: Sequence[str], units: Sequence[Sequence[Unit]], weights: Sequence[float]
) -> tuple[Floats, Floats]:
    """Score each unit of each text, in order.

    Returns:
        The scores from query terms, unit position, passage weight and passage rank; and a bonus
        for each unit that links to another passage.
    """
    unit_texts = [
        text[unit.start : unit.end]
        for text, text_units in zip(texts, units, strict=True)
        for unit in text_units
    ]
    unit_counts = list(map(len, units))
    owners = np.repeat(np.arange(len(texts)), unit_counts)
    query_terms, *terms = extract_terms([query, *unit_texts])
    term_index = TermIndex(query_terms, terms)
    passage_terms = np.unique(
        term_index.entry_terms * len(texts) + owners[term_index.entry_passages]
    ) // len(texts)
    is_bridge = (np.bincount(passage_terms, minlength=len(term_index.idf)) > 1) * (
        1 - term_index.in_query
    )
    matches = np.split(term_index.bm25(), np.cumsum(unit_counts)[:-1])
    scores = np.concatenate(
        [
            _propagate_matches(match.tolist(), text_units)
            for match, text_units in zip(matches, units, strict=True)
        ]
    )
    link_bonuses = _LINK_BONUS * term_index.max_per_passage(
        is_bridge * term_index.idf * term_index.capitalized_fractions
    )
    scores += _WEIGHT_COEFFICIENT * np.log(np.maximum(weights, _MIN_WEIGHT))[owners]
    scores -= _RANK_PENALTY * np.log1p(owners)
    # Overlapping chunks repeat units, and a second occurrence adds nothing.
    first_owners: dict[str, int] = {}
    scores -= _DUPLICATE_PENALTY * np.array(
        [
            first_owners.setdefault(unit_text, owner) != owner
            for unit_text, owner in zip(unit_texts, owners.tolist(), strict=True)
        ]
    )
    return scores, link_bonuses


def _propagate_matches(matches: list[float], units: Sequence[Unit]) -> Floats:
    """Propagate match scores to nearby units: the match is often a heading or a question."""
    inherited = [0.0] * len(units)
    for index, unit in enumerate(units):
        parent_scores = (
            max(matches[parent], inherited[parent])
            for parent in unit.dependencies
            if parent < index
        )
        inherited[index] = _PARENT_DECAY * max(parent_scores, default=0.0)
    propagated = list(matches)
    # Proximity to the header says nothing about the relevance of a row.
    prose_indices = [index for index in range(1, len(units)) if not units[index].is_row]
    for index in prose_indices:
        propagated[index] = max(propagated[index], _FORWARD_DECAY * propagated[index - 1])
    for index in reversed(prose_indices):
        propagated[index - 1] = max(propagated[index - 1], _BACKWARD_DECAY * propagated[index])
    positions = np.maximum(np.cumsum([unit.is_standalone for unit in units]), 1)
    scores: Floats = np.add(propagated, inherited) + _POSITION_BONUS / positions
    return scores

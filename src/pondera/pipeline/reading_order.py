"""Show adjacent chunks of a document together, in the document's order."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

from pondera.core.candidate_set import CandidateSet
from pondera.passage import Passage
from pondera.prompt import PromptStyle
from pondera.text.overlaps import is_adjacent, measure_overlap


def sort_for_reading(
    candidates: CandidateSet, passages: Sequence[Passage], style: PromptStyle
) -> list[Passage]:
    """Each run of adjacent chunks takes the position of its earliest selected member."""
    if style.order != "reading":
        return list(passages)
    passage_by_index = {passage.index: passage for passage in passages}
    runs = {index: [index] for index in passage_by_index}
    for first, second in _find_adjacent_pairs(candidates, list(passage_by_index)):
        first_run, second_run = runs[first], runs[second]
        if first_run is not second_run and (first_run[-1], second_run[0]) == (first, second):
            joined_run = first_run + second_run
            runs |= dict.fromkeys(joined_run, joined_run)
    order = dict.fromkeys(index for run in runs.values() for index in run)
    return [passage_by_index[index] for index in order]


def _find_adjacent_pairs(candidates: CandidateSet, indices: list[int]) -> list[tuple[int, int]]:
    """Each chunk with one that follows it, the longest overlap first."""
    texts, metadata = candidates.texts, candidates.metadata
    indices_by_document, overlaps = defaultdict(list), {}
    for index in indices:
        indices_by_document[metadata[index].document, candidates.get_version_label(index)].append(
            index
        )
    for members in indices_by_document.values():
        for first, second in permutations(members, 2):
            overlap = measure_overlap(texts[first], texts[second])
            original = candidates.records[first].original
            if overlap or is_adjacent(
                metadata[first].position, original, metadata[second].position
            ):
                overlaps[first, second] = overlap
    return sorted(overlaps, key=lambda pair: (-overlaps[pair], pair))

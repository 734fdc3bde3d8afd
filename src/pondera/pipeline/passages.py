"""From a method's indices and weights to the passages of a result."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from pondera.core.candidate_set import CandidateSet
from pondera.core.question import QuestionState
from pondera.core.selection import Selection
from pondera.passage import Passage
from pondera.pipeline.state import QueryState


def build_unscored_passage(candidates: CandidateSet, index: int) -> Passage:
    """A candidate's text and metadata, with weight 1 and no model outputs."""
    metadata = candidates.metadata[index]
    return Passage(
        index=index,
        text=candidates.records[index].original,
        weight=1.0,
        relevance=0.0,
        similarity=None,
        gain=0.0,
        source=metadata.source,
        sources=(citation,) if (citation := metadata.citation) else (),
        version=candidates.get_version_label(index),
        heading=metadata.heading,
        metadata=dict(metadata.values),
    )


def build_passages(question: QuestionState, selection: Selection) -> list[Passage]:
    """The selected passages, in the order of selection."""
    candidates, relevance, steps = question.candidates, question.relevance, selection.weight_steps
    copy_citations = defaultdict[int, list[str]](list)
    for copy, index in sorted(selection.copies.items()):
        is_equal = candidates.texts[copy].strip() == candidates.texts[index].strip()
        if is_equal and (citation := candidates.metadata[copy].citation):
            copy_citations[index].append(citation)
    passages = []
    for rank, index in enumerate(selection.indices.tolist()):
        passage = build_unscored_passage(candidates, index)
        passages.append(
            replace(
                passage,
                weight=float(selection.weights[rank]),
                relevance=to_optional(relevance[index]) or 0.0,
                similarity=to_optional(question.cosines[index]),
                gain=float(selection.gains[rank]),
                rank=rank,
                why=_get_reason(selection, index),
                sources=tuple(dict.fromkeys([*passage.sources, *copy_citations[index]])),
                follows=selection.links.get(index),
                split=bool(question.split[index]),
                weight_steps=() if steps is None else tuple(steps[:, rank].tolist()),
            )
        )
    return passages


def compute_confidence(
    state: QueryState, question: QuestionState, passages: Iterable[Passage], selection: Selection
) -> float:
    """The probability that `passages`, as they are shown, hold the evidence for `question`."""
    texts = {passage.index: passage.text for passage in passages}
    # A passage that contains a shorter one has that one's evidence, whatever its own logit.
    texts |= {copy: texts[index] for copy, index in selection.copies.items() if index in texts}
    return state.config.calibration.compute_confidence(question, texts)


def compute_selection_confidence(
    state: QueryState, question: QuestionState, selection: Selection
) -> float:
    """The same for all the passages of `selection`, untrimmed."""
    passages = (build_unscored_passage(state.candidates, i) for i in selection.indices.tolist())
    return compute_confidence(state, question, passages, selection)


def to_optional(value: float) -> float | None:
    """None for NaN, which marks a value that was not computed."""
    return None if math.isnan(value) else float(value)


def _get_reason(selection: Selection, index: int) -> str:
    if index in selection.links and index != selection.anchor:
        return f"#{selection.links[index]} names its subject"
    return selection.reasons.get(index, "chosen by the method")

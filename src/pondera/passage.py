"""A passage in a result: selected or dropped."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Span = tuple[int, int]
Reason = Literal[
    "blank",
    "seen",
    "copy",
    "not scored",
    "below min_relevance",
    "over max_tokens",
    "over max_per_document",
    "adds too little",
    "outranked",
    "below min_confidence",
]
Shortfall = Literal["empty pool", "weak match", "already shown", "no room", "no time"]
"""Why a question's best evidence is not in the context."""

_REASON_DESCRIPTIONS: dict[Reason, str] = {
    "blank": "blank",
    "seen": "already shown",
    "not scored": "not read by the scorer",
    "below min_relevance": "below min_relevance",
    "over max_tokens": "does not fit max_tokens",
    "over max_per_document": "its document is at max_per_document",
    "adds too little": "adds too little",
    "outranked": "better ones filled the slots",
    "below min_confidence": "below min_confidence",
}


@dataclass(frozen=True, kw_only=True)
class Passage:
    """A selected passage.

    Attributes:
        index: its position in the input.
        text: the caller's string. Only with `trim=True` can it be an excerpt.
        weight: its share of the context. The weights are positive and sum to 1, less the share
            of passages that were already seen.
        relevance: in [0, 1], of this passage alone to the query.
        similarity: its cosine to the query, if it was embedded.
        gain: what the method expected it to add.
        rank: 0 for the first selected. Adjacent chunks are returned in document order instead.
        why: the reason for its selection, as a phrase.
        sources: `source` with its page, and then those of the passages with equal text.
        version: the version that its metadata or its path declares.
        heading: its title or heading path, if the metadata has one that the text lacks.
        follows: the index of the earlier passage that names its subject.
        parts: the positions in `Context.parts` of the parts that it was selected for.
        split: it exceeded the scorer's window, and has the score of its best window.
        spans: the character ranges of the input that a trimmed `text` shows.
        weight_steps: its weight at the flow's start and after each step.
    """

    index: int
    text: str
    weight: float
    relevance: float
    similarity: float | None
    gain: float
    rank: int = 0
    why: str = "chosen"
    source: str | None = None
    sources: tuple[str, ...] = ()
    version: str | None = None
    heading: str | None = None
    follows: int | None = None
    parts: tuple[int, ...] = ()
    split: bool = False
    spans: tuple[Span, ...] | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    weight_steps: tuple[float, ...] = field(default=(), repr=False)


@dataclass(frozen=True, kw_only=True)
class Dropped:
    """A passage that was not selected. Values that were never computed are None.

    `copy_of` is the index of the selected passage that has all of its text.
    """

    index: int
    reason: Reason
    text: str = field(repr=False)
    relevance: float | None = None
    similarity: float | None = None
    copy_of: int | None = None

    @property
    def why(self) -> str:
        """`reason` as a phrase."""
        if self.copy_of is not None:
            return f"copy of #{self.copy_of}"
        return _REASON_DESCRIPTIONS[self.reason]

"""A labelled query with its candidate pool."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from pondera.context import Context
from pondera.core.keywords import Known
from pondera.core.pool import Pool
from pondera.core.scales import Scales
from pondera.selector import ContextSelector
from pondera.support.arrays import Floats


class Progress(Protocol):
    """A progress reporter with the signature of `rich.progress.track`."""

    def __call__[Item](self, items: Sequence[Item], description: str, /) -> Iterable[Item]: ...


def no_progress[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """A `Progress` that displays nothing."""
    return items


class ContextSummary(NamedTuple):
    """The passages of a pool that one context contains, and their token count."""

    indices: Sequence[int]
    """Pool indices, best first."""
    tokens: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    """A labelled query with its candidate pool.

    Attributes:
        ids: the id of each passage. Passages with equal ids count as one.
        labels: the grade of every relevant passage, including those that are not in the pool.
        aspects: for each piece of evidence, the ids of the passages that contain it.
        own_ids: the ids under which the query itself appears in the corpus.
        logits: the raw scorer output for each passage.
        embeddings: the raw embedder output for each passage.
        scales: the mapping from raw logits and vectors to the common scale.
        history: the messages before the query, each with `role` and `content`.
        contexts: what "pondera" and the "reranker" returned, for labels saved from a report.
        selector: the selector that the case was loaded for, which `evaluate` runs.
    """

    query: str
    texts: Sequence[str]
    ids: Sequence[str]
    labels: Mapping[str, int]
    aspects: Sequence[frozenset[str]] = ()
    answers: Sequence[str] = ()
    own_ids: frozenset[str] = frozenset()
    metadata: Sequence[Mapping[str, Any]] | None = None
    logits: Floats | None = None
    embeddings: Floats | None = None
    query_embedding: Floats | None = None
    conversation_embedding: Floats | None = None
    scales: Scales | None = None
    history: Sequence[Mapping[str, str]] = ()
    contexts: Mapping[str, ContextSummary] | None = None
    selector: ContextSelector | None = None

    @property
    def known(self) -> Known:
        """The keywords of `select` that this case supplies."""
        return Known(
            logits=self.logits,
            embeddings=self.embeddings,
            query_embedding=self.query_embedding,
            metadata=self.metadata,
            history=self.history,
            conversation_embedding=self.conversation_embedding,
            scales=self.scales,
        )

    @property
    def pool(self) -> Pool:
        """The case as the input of a method."""
        if self.embeddings is None or self.query_embedding is None:
            raise ValueError("This case has no embeddings. Get cases from load_cases.")
        return Pool(
            logits=self.logits,
            embeddings=self.embeddings,
            query_embedding=self.query_embedding,
            query=self.query,
            texts=self.texts,
        )

    def context(self, selector: ContextSelector) -> Context:
        """Run `selector` on this case's precomputed logits and vectors."""
        return selector.select(self.query, self.texts, **self.known)

    def deployed(self, selector: ContextSelector) -> Context:
        """Run `selector` as in production: on the texts, with its own models."""
        return selector.select(self.query, self.texts, metadata=self.metadata, history=self.history)

    def get_covered_ids(self, indices: Iterable[int]) -> set[str]:
        """Return the ids of the passages at `indices` and of their exact copies."""
        texts = {self.texts[index] for index in indices}
        return {id_ for id_, text in zip(self.ids, self.texts, strict=True) if text in texts}

    def compute_evidence_gain(self, selected_indices: Sequence[int] = ()) -> Floats:
        """Return the fraction of the evidence that each passage adds to `selected_indices`."""
        covered_ids = {self.ids[index] for index in selected_indices}
        if self.aspects:
            missing_ids = set().union(
                *(aspect for aspect in self.aspects if not aspect & covered_ids)
            )
            return np.array(
                [(passage_id in missing_ids) / len(self.aspects) for passage_id in self.ids]
            )
        grades = [
            0 if passage_id in covered_ids else self.labels.get(passage_id, 0)
            for passage_id in self.ids
        ]
        return np.asarray(np.divide(grades, max(sum(self.labels.values()), 1)))

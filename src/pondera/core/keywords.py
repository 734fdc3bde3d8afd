"""The keywords of `select` as dictionaries, for callers that forward them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from pondera.core.scales import Scales


class AdapterKeywords(TypedDict, total=False):
    """The keywords for adapters and evaluation."""

    stored_embeddings: Iterable[ArrayLike | None] | None
    """Vectors of unknown origin, used only if a sample shows that they are the embedder's."""
    stored_texts: Iterable[str] | None
    """What a vector store embedded for each passage. The embedder reads the same."""
    remote_texts: Iterable[str] | None
    """What the framework's own reranker would send, for models that pondera does not run."""
    stored_query: tuple[ArrayLike, Sequence[float | None]] | None
    """A store's query vector and the cosines that it reported, used if those can be confirmed."""
    conversation_embedding: ArrayLike | None
    """The vector of the history followed by the query, as a `Case` records it."""
    scales: Scales | None
    """How the given logits and vectors map to the common scale, as a `Case` records it."""
    render: Callable[[Any], str] | None
    """The text that a framework sends for a `Context`, on which `max_tokens` is measured."""


class Known(AdapterKeywords, total=False):
    """Every keyword of `ContextSelector.select`, whose docstring describes them."""

    sources: Iterable[str | None] | None
    positions: Iterable[int | None] | None
    metadata: Iterable[Mapping[str, Any] | None] | None
    ranked: bool | None
    scored_texts: Iterable[str] | None
    logits: ArrayLike | None
    retriever_scores: ArrayLike | None
    embeddings: ArrayLike | None
    query_embedding: ArrayLike | None
    search: Callable[[str], Any] | None
    follow_ups: int | None
    parts: Iterable[str] | None
    seen: Iterable[str] | None
    history: Iterable[Mapping[str, Any]] | None
    priors: ArrayLike | None
    version: str | None

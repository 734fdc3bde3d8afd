"""One passage of the input: its text, its metadata, and what each model reads of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from pondera.core.keywords import Known
from pondera.core.metadata import PassageMetadata, parse_metadata
from pondera.support.checks import check_length, check_type, to_list, validate_column
from pondera.support.limits import (
    MAX_PASSAGE_CHARACTERS,
    MAX_POOL_CHARACTERS,
    check_limit,
    check_pool_size,
)
from pondera.text.cleaning import clean_text

_METADATA_KEYWORDS = ("sources", "positions", "metadata")
_TEXT_KEYWORDS = ("scored_texts", "stored_texts", "remote_texts")


class Candidate(NamedTuple):
    """A passage as the caller gave it.

    Attributes:
        original: the caller's string, which is what a result returns.
        text: the same with control characters replaced, which is what pondera processes.
        titled_text: `text`, preceded by any title from its metadata.
        scored_text: what the caller wants every model to read instead.
        stored_text: what a vector store embedded for it.
        remote_text: what the framework's own reranker would send for it.
        stored_vector: a vector of unknown origin, used only if it proves to be the embedder's.
        prior: how far the caller trusts it.
    """

    original: str
    text: str
    metadata: PassageMetadata
    titled_text: str
    scored_text: str | None
    stored_text: str | None
    remote_text: str | None
    stored_vector: Any
    prior: float

    def get_scorer_text(self, *, is_local: bool) -> str:
        """A model that pondera does not run itself may be hosted, so it gets no metadata."""
        if self.scored_text is not None:
            return self.scored_text
        if is_local:
            return self.titled_text
        return self.text if self.remote_text is None else self.remote_text

    def get_embedder_text(self, *, is_local: bool) -> str:
        """What a store embedded, so that the vectors are comparable, or else the scorer's text."""
        return self.stored_text or self.get_scorer_text(is_local=is_local)


def parse_candidates(texts: Iterable[str], keywords: Known) -> list[Candidate]:
    """Validate `texts` and each per-passage keyword, and combine them by position."""
    originals = validate_texts("texts", texts)
    count, cleaned = len(originals), list(map(clean_text, originals))
    metadata = [PassageMetadata()] * count
    if any(keywords.get(name) is not None for name in _METADATA_KEYWORDS):
        columns = (_get_column(keywords, name, count) for name in _METADATA_KEYWORDS)
        metadata = parse_metadata(cleaned, *columns)
    titled_texts = [
        f"{passage.title}\n{text}" if passage.title else text
        for text, passage in zip(cleaned, metadata, strict=True)
    ]
    rows = zip(
        originals,
        cleaned,
        metadata,
        titled_texts,
        *(_get_text_column(keywords, name, count) for name in _TEXT_KEYWORDS),
        _get_column(keywords, "stored_embeddings", count),
        validate_priors(keywords.get("priors"), count),
        strict=True,
    )
    return list(map(Candidate._make, rows))


def validate_texts(name: str, texts: Iterable[str]) -> list[str]:
    """`texts` as a list, if they are strings within the limits of one pool."""
    values = to_list(name, texts)
    check_pool_size(len(values))
    for index, text in enumerate(values):
        if not isinstance(text, str) or len(text) > MAX_PASSAGE_CHARACTERS:
            check_type(f"{name}[{index}]", text, str, "a string")
            description = f"Characters in passage {index}"
            check_limit(description, len(text), MAX_PASSAGE_CHARACTERS, "Split it.")
    total = sum(map(len, values))
    check_limit("Characters in one pool", total, MAX_POOL_CHARACTERS, "Retrieve fewer passages.")
    return values


def validate_priors(priors: ArrayLike | None, passage_count: int) -> list[float]:
    """One positive number for each passage, by default 1."""
    if priors is None:
        return [1.0] * passage_count
    values = validate_column("priors", priors, passage_count)
    if (values <= 0).any():
        index = int((values <= 0).argmax())
        raise ValueError(
            f"priors[{index}] is {values[index]:g}, and each must be above 0. To exclude a "
            "passage, leave it out."
        )
    return list(map(float, values))


def _get_column(keywords: Mapping[str, Any], name: str, passage_count: int) -> list[Any]:
    if keywords.get(name) is None:
        return [None] * passage_count
    values = to_list(name, keywords[name])
    check_length(name, len(values), passage_count)
    return values


def _get_text_column(
    keywords: Mapping[str, Any], name: str, passage_count: int
) -> Sequence[str | None]:
    values = _get_column(keywords, name, passage_count)
    if keywords.get(name) is None:
        return values
    return list(map(clean_text, validate_texts(name, values)))

"""Which default models suit a query's language, and what stands in if they cannot be loaded."""

from collections.abc import Collection

from pondera.core.request import SelectionRequest
from pondera.models import loading
from pondera.models.protocols import Embedder, Kind
from pondera.models.words import WORDS
from pondera.text.language import needs_multilingual_models

ENGLISH: dict[Kind, str] = {"scorer": loading.DEFAULT_SCORER, "embedder": loading.DEFAULT_EMBEDDER}
MULTILINGUAL: dict[Kind, str] = {
    "scorer": loading.MULTILINGUAL_SCORER,
    "embedder": loading.MULTILINGUAL_EMBEDDER,
}
STAND_INS: dict[Kind, Embedder | None] = {"scorer": None, "embedder": WORDS}
# The fields of `SelectionRequest` that hold a model's outputs.
_OUTPUTS: dict[str, Kind] = {
    "logits": "scorer",
    "retriever_scores": "scorer",
    "embeddings": "embedder",
    "query_embedding": "embedder",
}


def multilingual_kinds(request: SelectionRequest, unset: frozenset[Kind]) -> frozenset[Kind]:
    """Those of the unset models that must be multilingual. One whose outputs are given stays."""
    free = unset - {kind for name, kind in _OUTPUTS.items() if getattr(request, name) is not None}
    if free and needs_multilingual_models(request.query, request.readable_texts):
        return free
    return frozenset()


def stand_in_notice(lacking: Collection[Kind]) -> str:
    """Tell the caller that these multilingual models were needed and could not be loaded."""
    names = " and ".join(name for kind, name in MULTILINGUAL.items() if kind in lacking)
    return (
        f"The text is not English, and {names} could not be loaded, so words and the "
        "retriever's order stood in. Call warm_up(multilingual=True) to see why."
    )

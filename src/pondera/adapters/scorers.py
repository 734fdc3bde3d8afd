"""Helpers that adapt a framework's reranker to the `Scorer` protocol."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from pondera.models.protocols import Scale

# The score of a passage that a reranker filtered out.
_IRRELEVANT_SCORES = {"logit": -10.0, "probability": 1e-4}
# The fields that limit the number of a reranker's results.
_RESULT_COUNT_FIELDS = frozenset({"top_n", "top_k", "k"})


class AdaptedScorer(NamedTuple):
    """The `scorer` argument for `ContextSelector`, and whether it depends on `scorer_scale`."""

    scorer: Any
    uses_scale: bool = False


def is_defined_by(model: object, method: str, class_name: str) -> bool:
    """Return whether `model` inherits `method` from the named class, without an override.

    Args:
        model: a framework's reranker.
        method: the name of the method that the adapter would bypass.
        class_name: the name of the framework's class.
    """
    function = getattr(type(model), method, None)
    return getattr(function, "__qualname__", None) == f"{class_name}.{method}"


def score_with_reranker[Reranker: BaseModel](
    reranker: Reranker,
    rerank: Callable[[Reranker], Sequence[tuple[str, Any]]],
    texts: Sequence[str],
    scale: Scale,
) -> list[float]:
    """Return a reranker's score for each text, in the order of `texts`.

    A text that the reranker filtered out gets a minimal score. Only a reranker with a language
    model or a score threshold may return fewer results than were requested.

    Args:
        reranker: the framework's reranker. It is not modified.
        rerank: takes a copy of `reranker` that requests every result, and returns its
            (text, score) pairs in any order.
        texts: the texts that `rerank` scores.
        scale: the scale of the scores.
    """
    fields = type(reranker).model_fields.keys()
    count_fields = _RESULT_COUNT_FIELDS & fields
    scores = dict(rerank(reranker.model_copy(update=dict.fromkeys(count_fields, len(texts)))))
    if not scores.keys() <= set(texts) or any(score is None for score in scores.values()):
        raise ValueError("every returned passage must have a score and its original text.")
    is_filter = "llm" in fields or any(
        "threshold" in name and getattr(reranker, name) is not None for name in fields
    )
    # Some clients return an empty list after an HTTP error, or only the first page of results.
    text_count = len(set(texts))
    if not is_filter and len(scores) < (text_count if count_fields else 1):
        raise ValueError(
            f"it returned {len(scores)} of {text_count} passages. The request may have failed, or "
            "the service may limit its results; if so, pass fewer passages."
        )
    minimum = min([*scores.values(), _IRRELEVANT_SCORES[scale]])
    return [scores.get(text, minimum) for text in texts]

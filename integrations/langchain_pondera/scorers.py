"""Adapt LangChain's cross-encoders and reranking compressors to pondera's `Scorer` protocol."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from langchain_core.cross_encoders import BaseCrossEncoder
from langchain_core.documents import BaseDocumentCompressor, Document

from pondera import Scale
from pondera.adapters import AdaptedScorer, is_cross_encoder, is_defined_by, score_with_reranker

_UNRELATED_PAIR = ("When does the ferry leave?", "Rye bread keeps well in a cool cellar.")
# Maximum documents per request, for clients that neither batch nor expose HTTP errors.
_BATCH_SIZES = {"PineconeRerank": 100}


def adapt_framework_scorer(scorer: Any, scale: Scale | None) -> AdaptedScorer:
    """Adapt a LangChain scorer. Any other value is returned unchanged.

    Args:
        scorer: the compressor's `scorer` option.
        scale: the compressor's `scorer_scale` option.
    """
    if isinstance(scorer, BaseDocumentCompressor):
        # CrossEncoderReranker returns no scores, but its model does.
        if not isinstance(getattr(scorer, "model", None), BaseCrossEncoder):
            return AdaptedScorer(_CompressorScorer(scorer, scale or "probability"), uses_scale=True)
        scorer = scorer.model  # type: ignore[attr-defined]
    if not isinstance(scorer, BaseCrossEncoder):
        return AdaptedScorer(scorer)
    # HuggingFaceCrossEncoder's client can return logits regardless of its activation function.
    client = getattr(scorer, "client", None)
    if is_cross_encoder(client) and is_defined_by(scorer, "score", "HuggingFaceCrossEncoder"):
        return AdaptedScorer(client)
    return AdaptedScorer(
        _PairScorer(scorer, scale or "logit", is_scale_verified=scale is not None), uses_scale=True
    )


@dataclass
class _PairScorer:
    __wrapped__: BaseCrossEncoder
    scale: Scale
    is_scale_verified: bool
    in_rounds = True

    def score(self, query: str, texts: list[str]) -> list[float]:
        scores = list(self.__wrapped__.score([(query, text) for text in texts]))
        # Some logits lie in [0, 1], but the logit of an unrelated pair does not.
        if (
            not self.is_scale_verified
            and _are_in_unit_interval(scores)
            and _are_in_unit_interval(list(self.__wrapped__.score([_UNRELATED_PAIR])))
        ):
            raise ValueError(
                "its scores lie between 0 and 1, so they do not look like logits. "
                "Set scorer_scale='probability', or 'logit' if they are."
            )
        self.is_scale_verified = True
        return scores


def _are_in_unit_interval(scores: list[float]) -> bool:
    return all(np.min(score) >= 0 and np.max(score) <= 1 for score in scores)


@dataclass(frozen=True)
class _CompressorScorer:
    __wrapped__: BaseDocumentCompressor
    scale: Scale

    @property
    def batch_size(self) -> int | None:
        class_names = (base.__name__ for base in type(self.__wrapped__).__mro__)
        return next((_BATCH_SIZES[name] for name in class_names if name in _BATCH_SIZES), None)

    def score(self, query: str, texts: list[str]) -> list[float]:
        def rerank(compressor: BaseDocumentCompressor) -> list[tuple[str, Any]]:
            return [
                (document.page_content, document.metadata.get("relevance_score"))
                for document in compressor.compress_documents(list(map(Document, texts)), query)
            ]

        return score_with_reranker(self.__wrapped__, rerank, texts, self.scale)

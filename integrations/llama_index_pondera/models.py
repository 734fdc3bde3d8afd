"""Adapt LlamaIndex's embedding models and reranking postprocessors to pondera's protocols."""

import copy
from dataclasses import dataclass
from typing import Any

import httpx
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.postprocessor import LLMRerank, StructuredLLMRerank
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, TextNode

from llama_index_pondera.nodes import copy_without_selection
from pondera import Scale
from pondera.adapters import (
    AdaptedScorer,
    is_cross_encoder,
    is_defined_by,
    raise_for_status,
    score_with_reranker,
)

_MAX_LLM_SCORE = 10  # The LLM rerankers' prompts request a score from 1 to 10.
# The default of Text Embeddings Inference's --max-client-batch-size.
_TEI_BATCH_SIZE = 32


def adapt_framework_embedder(embedder: Any) -> Any:
    """Adapt a LlamaIndex embedding model. Any other value is returned unchanged.

    Args:
        embedder: the postprocessor's `embedder` option.
    """
    return _Embedder(embedder) if isinstance(embedder, BaseEmbedding) else embedder


def adapt_framework_scorer(scorer: Any, scale: Scale | None) -> AdaptedScorer:
    """Adapt a LlamaIndex reranker. Any other value is returned unchanged.

    Args:
        scorer: the postprocessor's `scorer` option.
        scale: the postprocessor's `scorer_scale` option.
    """
    if not isinstance(scorer, BaseNodePostprocessor):
        return AdaptedScorer(scorer)
    # SentenceTransformerRerank's model can return logits regardless of its activation function.
    model = getattr(scorer, "_model", None)
    if is_cross_encoder(model) and is_defined_by(
        scorer, "_postprocess_nodes", "SentenceTransformerRerank"
    ):
        return AdaptedScorer(model)
    is_tei = is_defined_by(scorer, "_postprocess_nodes", "TextEmbeddingInference")
    if is_tei and is_defined_by(scorer, "_call_api", "TextEmbeddingInference"):
        return AdaptedScorer(_TeiScorer(scorer, scale or "probability"), uses_scale=True)
    is_graded = scale is None and isinstance(scorer, LLMRerank | StructuredLLMRerank)
    adapted = _RerankerScorer(
        scorer,
        scale or "probability",
        max_score=_MAX_LLM_SCORE if is_graded else 1,
        batch_size=_TEI_BATCH_SIZE if is_tei else None,
    )
    return AdaptedScorer(adapted, uses_scale=True)


@dataclass(frozen=True)
class _Embedder:
    __wrapped__: BaseEmbedding

    def embed_query(self, text: str) -> list[float]:
        return self.__wrapped__.get_query_embedding(text)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.__wrapped__.get_text_embedding_batch(texts)


@dataclass(frozen=True)
class _TeiScorer:
    """Sends the same request as `TextEmbeddingInference`, which discards the HTTP status."""

    __wrapped__: Any
    scale: Scale
    batch_size = _TEI_BATCH_SIZE

    def score(self, query: str, texts: list[str]) -> list[float]:
        client = self.__wrapped__
        token = client.auth_token
        token = token(client.base_url) if callable(token) else token
        response = httpx.post(
            f"{client.base_url}/rerank",
            json={"query": query, "texts": texts},
            headers=None if token is None else {"Authorization": token},
            timeout=client.timeout,
        )
        raise_for_status(response)
        return [result["score"] for result in sorted(response.json(), key=lambda r: r["index"])]


@dataclass(frozen=True)
class _RerankerScorer:
    __wrapped__: BaseNodePostprocessor
    scale: Scale
    max_score: int
    batch_size: int | None

    def score(self, query: str, texts: list[str]) -> list[float]:
        def rerank(reranker: BaseNodePostprocessor) -> list[tuple[str, Any]]:
            _add_status_check(reranker)
            nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
            return [
                (
                    copy_without_selection(result.node).get_content(),
                    result.score and result.score / self.max_score,
                )
                for result in reranker.postprocess_nodes(nodes, query_str=query)
            ]

        return score_with_reranker(self.__wrapped__, rerank, texts, self.scale)


def _add_status_check(reranker: Any) -> None:
    """Make a reranker's `requests` session raise HTTP errors, whose status JinaRerank discards."""
    session: Any = getattr(reranker, "_session", None)
    if isinstance(hooks := getattr(session, "hooks", None), dict):
        # The copy shares the connection pool, and leaves the user's session unchanged.
        reranker._session = copy.copy(session)
        reranker._session.hooks = {"response": [*hooks["response"], raise_for_status]}

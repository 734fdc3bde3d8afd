"""The document compressor, which returns weighted copies of the selected documents."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Unpack, cast

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager, Callbacks
from langchain_core.cross_encoders import BaseCrossEncoder
from langchain_core.documents import BaseDocumentCompressor, Document
from pydantic import SerializationInfo, model_serializer

from langchain_pondera.documents import Documents
from langchain_pondera.prompts import EmptyResult
from langchain_pondera.scorers import adapt_framework_scorer
from pondera import Context, Known, Scale
from pondera.adapters import (
    AUTO,
    AdaptedScorer,
    AdapterCall,
    AdapterOptions,
    CallOptions,
    ScorerLike,
)

_REPORTED_ATTRIBUTES = ("confidence", "parts", "searches", "notices", "seconds", "passes")


class PonderaCompressor(BaseDocumentCompressor, AdapterOptions):
    """Selects documents, and writes `relevance_score` and `context_weight` to their metadata.

    It accepts every option of `pondera.ContextSelector`. `scorer` may also be a `BaseCrossEncoder`
    or a reranking compressor, and `embedder` any `Embeddings`.

    Args:
        scorer_scale: the scale of a LangChain scorer's output. The default is "logit" for a
            `BaseCrossEncoder` and "probability" for a compressor.
        score_key: use the retriever's score under this metadata key instead of a scorer.
        prior_key: the metadata key of each document's prior, a positive number.
        diagnostics: also write the metadata keys that explain why a document was selected.
    """

    scorer: ScorerLike | BaseCrossEncoder | BaseDocumentCompressor | None = AUTO  # type: ignore[assignment]
    score_key: str | None = None

    def select(
        self, documents: Sequence[Document], query: str, **options: Unpack[CallOptions]
    ) -> Context:
        """Return the whole `Context`, including the reason for every dropped document.

        Args:
            documents: the retrieved documents.
            query: the question that they must answer.
            options: `parts`, `seen`, `history` and `version`, as for `ContextSelector.select`.
        """
        return self._create_call(documents, query, options).select()

    async def aselect(
        self, documents: Sequence[Document], query: str, **options: Unpack[CallOptions]
    ) -> Context:
        """The async version of `select`."""
        return await self._create_call(documents, query, options).aselect()

    def compress_documents(
        self,
        documents: Sequence[Document],
        query: str,
        callbacks: Callbacks | None = None,
        **options: Unpack[CallOptions],
    ) -> list[Document]:
        """Return copies of the selected documents, with their weights in the metadata.

        Args:
            documents: the retrieved documents.
            query: the question that they must answer.
            callbacks: these receive the selection as a chain run. It omits `history`.
            options: `parts`, `seen`, `history` and `version`, as for `ContextSelector.select`.
        """
        inputs, name = {"query": query, "documents": documents}, type(self).__name__
        run = CallbackManager.configure(callbacks).on_chain_start(None, inputs, name=name)
        try:
            call = self._create_call(documents, query, options)
            outputs = _build_run_outputs(call, call.select())
        except BaseException as error:
            run.on_chain_error(error)
            raise
        run.on_chain_end(outputs)
        return cast(list[Document], copy(outputs["documents"]))

    async def acompress_documents(
        self,
        documents: Sequence[Document],
        query: str,
        callbacks: Callbacks | None = None,
        **options: Unpack[CallOptions],
    ) -> list[Document]:
        """The async version of `compress_documents`."""
        inputs, name = {"query": query, "documents": documents}, type(self).__name__
        manager = AsyncCallbackManager.configure(callbacks)
        run = await manager.on_chain_start(None, inputs, name=name)
        try:
            call = self._create_call(documents, query, options)
            outputs = _build_run_outputs(call, await call.aselect())
        except BaseException as error:
            await run.on_chain_error(error)
            raise
        await run.on_chain_end(outputs)
        return cast(list[Document], copy(outputs["documents"]))

    def adapt_scorer(self, scorer: Any, scale: Scale | None) -> AdaptedScorer:
        """Convert a LangChain cross-encoder or compressor to a `Scorer`."""
        return adapt_framework_scorer(scorer, scale)

    def get_retriever_scores_option(self) -> str | None:
        """Return "score_key" if that option is set."""
        return None if self.score_key is None else "score_key"

    def _create_call(
        self, documents: Sequence[Document], query: str, options: CallOptions
    ) -> AdapterCall[Document]:
        known = Known(retriever_scores=self._get_retriever_scores(documents))
        return AdapterCall(self, Documents(self.style), query, documents, options, known)

    @model_serializer
    def _serialize(self, info: SerializationInfo) -> dict[str, Any]:
        return self.serialize_options(for_json=info.mode_is_json())

    def _get_retriever_scores(self, documents: Sequence[Document]) -> list[float] | None:
        if self.score_key is None:
            return None
        for index, document in enumerate(documents):
            if self.score_key not in document.metadata:
                raise ValueError(
                    f"Document {index} has no {self.score_key!r} in its metadata. Set score_key "
                    "to the key under which the retriever writes its score."
                )
        return [document.metadata[self.score_key] for document in documents]


def _build_run_outputs(call: AdapterCall[Document], context: Context) -> dict[str, Any]:
    """Return the payload of `on_chain_end`."""
    documents = call.build_items(context)
    if not documents:
        documents = EmptyResult()
        documents.reason = context.lacking
    return {"documents": documents} | {
        name: getattr(context, name) for name in _REPORTED_ATTRIBUTES
    }

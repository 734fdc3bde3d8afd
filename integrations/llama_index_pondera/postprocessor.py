"""The node postprocessor, which returns weighted copies of the selected nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, Unpack

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.bridge.pydantic import Field, SerializationInfo, model_serializer
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events.rerank import ReRankEndEvent, ReRankStartEvent
from llama_index.core.memory import BaseMemory
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_pondera.models import adapt_framework_embedder, adapt_framework_scorer
from llama_index_pondera.nodes import Nodes, has_text
from llama_index_pondera.query import extract_options
from pondera import Context, Known, Scale
from pondera.adapters import (
    AUTO,
    AdaptedScorer,
    AdapterCall,
    AdapterOptions,
    CallOptions,
    EmbedderLike,
    ScorerLike,
)

_dispatcher = get_dispatcher(__name__)


class PonderaPostprocessor(BaseNodePostprocessor, AdapterOptions):
    """Selects nodes, sets their score to their relevance, and shows the model their weights.

    It accepts every option of `pondera.ContextSelector`. `scorer` may also be a reranking
    postprocessor, and `embedder` any `BaseEmbedding`.

    Args:
        scorer_scale: the scale of a reranking postprocessor's scores; by default "probability".
        use_node_scores: use the retriever's scores instead of a scorer.
        prior_key: the metadata key of each node's prior, a positive number.
        memory: a chat engine's memory, whose messages are the default `history`. It is not
            serialized with the postprocessor.
        diagnostics: also write the excluded metadata keys that explain why a node was selected.
    """

    scorer: ScorerLike | BaseNodePostprocessor | None = AUTO  # type: ignore[assignment]
    embedder: EmbedderLike | BaseEmbedding | None = None  # type: ignore[assignment]
    use_node_scores: bool = False
    memory: Any = Field(default=None, exclude=True, repr=False)

    @classmethod
    def class_name(cls) -> str:
        """Return the name under which LlamaIndex serializes this component."""
        return "PonderaPostprocessor"

    def with_memory(self, memory: BaseMemory) -> Self:
        """Return a copy for one conversation. The copy shares the models.

        Args:
            memory: the conversation's memory, whose messages are each query's `history`.
        """
        return self.model_copy(update={"memory": memory})

    def select(
        self, nodes: list[NodeWithScore], query: str | QueryBundle, **options: Unpack[CallOptions]
    ) -> Context:
        """Return the whole `Context`, including the reason for every dropped node.

        Args:
            nodes: the retrieved nodes.
            query: the question that they must answer.
            options: `parts`, `seen`, `history` and `version`, as for `ContextSelector.select`.
        """
        bundle, options = extract_options(to_bundle(query), options)
        return self._create_call(nodes, bundle, self._add_history(options)).select()

    async def aselect(
        self, nodes: list[NodeWithScore], query: str | QueryBundle, **options: Unpack[CallOptions]
    ) -> Context:
        """The async version of `select`."""
        bundle, options = extract_options(to_bundle(query), options)
        return await self._create_call(nodes, bundle, await self._aadd_history(options)).aselect()

    def postprocess_nodes(
        self,
        nodes: list[NodeWithScore],
        query_bundle: QueryBundle | None = None,
        query_str: str | None = None,
        **options: Unpack[CallOptions],
    ) -> list[NodeWithScore]:
        """Return copies of the selected nodes, followed by any media nodes without text.

        Args:
            nodes: the retrieved nodes.
            query_bundle: the question that they must answer.
            query_str: the question as a string, instead of `query_bundle`.
            options: `parts`, `seen`, `history` and `version`, as for `ContextSelector.select`.
        """
        bundle, options = extract_options(_resolve_query(query_bundle, query_str), options)
        return self._postprocess_nodes(nodes, bundle, **options)

    async def apostprocess_nodes(
        self,
        nodes: list[NodeWithScore],
        query_bundle: QueryBundle | None = None,
        query_str: str | None = None,
        **options: Unpack[CallOptions],
    ) -> list[NodeWithScore]:
        """The async version of `postprocess_nodes`."""
        bundle, options = extract_options(_resolve_query(query_bundle, query_str), options)
        return await self._apostprocess_nodes(nodes, bundle, **options)

    def adapt_scorer(self, scorer: Any, scale: Scale | None) -> AdaptedScorer:
        """Convert a reranking postprocessor to a `Scorer`."""
        return adapt_framework_scorer(scorer, scale)

    def adapt_embedder(self) -> Any:
        """Convert a `BaseEmbedding` to an `Embedder`."""
        return adapt_framework_embedder(self.embedder)

    def get_retriever_scores_option(self) -> str | None:
        """Return "use_node_scores" if that option is set."""
        return "use_node_scores" if self.use_node_scores else None

    def _postprocess_nodes(
        self,
        nodes: list[NodeWithScore],
        query_bundle: QueryBundle | None = None,
        **options: Unpack[CallOptions],
    ) -> list[NodeWithScore]:
        bundle = _resolve_query(query_bundle, None)
        with self._emit_rerank_events(nodes, bundle) as (text_nodes, results):
            call = self._create_call(text_nodes, bundle, self._add_history(options))
            results += call.build_items(call.select())
        return results

    # The base class adds a span only to overrides of abstract methods, which this is not.
    @_dispatcher.span
    async def _apostprocess_nodes(
        self,
        nodes: list[NodeWithScore],
        query_bundle: QueryBundle | None = None,
        **options: Unpack[CallOptions],
    ) -> list[NodeWithScore]:
        bundle = _resolve_query(query_bundle, None)
        with self._emit_rerank_events(nodes, bundle) as (text_nodes, results):
            call = self._create_call(text_nodes, bundle, await self._aadd_history(options))
            results += call.build_items(await call.aselect())
        return results

    @contextmanager
    def _emit_rerank_events(
        self, nodes: list[NodeWithScore], bundle: QueryBundle
    ) -> Iterator[tuple[list[NodeWithScore], list[NodeWithScore]]]:
        """Yield the nodes with text and a list for the results, to which media nodes are added."""
        scorer = self.selector.config.models.scorer
        name = scorer if isinstance(scorer, str) else self.class_name()
        top_n = len(nodes) if self.top_n is None else int(self.top_n)
        _dispatcher.event(ReRankStartEvent(query=bundle, nodes=nodes, top_n=top_n, model_name=name))
        payload: dict[str, Any] = {
            EventPayload.NODES: nodes,
            EventPayload.MODEL_NAME: name,
            EventPayload.QUERY_STR: bundle.query_str,
            EventPayload.TOP_K: top_n,
        }
        text_nodes: list[NodeWithScore] = []
        media_nodes: list[NodeWithScore] = []
        results: list[NodeWithScore] = []
        for item in nodes:
            (text_nodes if has_text(item.node) else media_nodes).append(item)
        with self.callback_manager.event(CBEventType.RERANKING, payload=payload) as event:
            yield text_nodes, results
            results += media_nodes
            event.on_end(payload={EventPayload.NODES: results})
        _dispatcher.event(ReRankEndEvent(nodes=results))

    def _add_history(self, options: CallOptions) -> CallOptions:
        if self.memory is None or options.get("history") is not None:
            return options
        return options | CallOptions(history=self.memory.get_all())

    async def _aadd_history(self, options: CallOptions) -> CallOptions:
        if self.memory is None or options.get("history") is not None:
            return options
        return options | CallOptions(history=await self.memory.aget_all())

    def _create_call(
        self, nodes: list[NodeWithScore], bundle: QueryBundle, options: CallOptions
    ) -> AdapterCall[NodeWithScore]:
        known = Known(retriever_scores=self._get_retriever_scores(nodes))
        has_vectors = self.embedder is not None or any(item.node.embedding for item in nodes)
        # With HyDE and similar transforms, the bundle's vector is not that of the query.
        if has_vectors and bundle.embedding and bundle.embedding_strs == [bundle.query_str]:
            known["stored_query"] = bundle.embedding, [item.score for item in nodes]
        framework = Nodes(self.style, self.version_key)
        return AdapterCall(self, framework, bundle.query_str, nodes, options, known)

    def _get_retriever_scores(self, nodes: list[NodeWithScore]) -> list[float] | None:
        if not self.use_node_scores:
            return None
        scores = [item.score for item in nodes if item.score is not None]
        if len(scores) < len(nodes):
            raise ValueError(
                "use_node_scores is set, but the retriever returned a node without a score."
            )
        return scores

    # The base class deletes unpicklable fields, even from the live object, and serializes models as
    # dicts that it cannot load. These overrides preserve a model or raise an error.

    def __getstate__(self) -> dict[str, Any]:
        return self.fields()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(**state)  # type: ignore[misc]

    def to_dict(self, **kwargs: Any) -> dict[str, Any]:
        """Return the options, `format_version` and `class_name`."""
        options = self.serialize_options(for_json=kwargs.get("mode") == "json")
        return options | {"class_name": self.class_name()}

    @model_serializer
    def custom_model_dump(self, info: SerializationInfo) -> dict[str, Any]:  # type: ignore[override]
        return self.to_dict(mode=info.mode)


def to_bundle(query: str | QueryBundle) -> QueryBundle:
    """Wrap a string in a `QueryBundle`."""
    return QueryBundle(query) if isinstance(query, str) else query


def _resolve_query(query_bundle: QueryBundle | None, query_str: str | None) -> QueryBundle:
    if query_bundle is not None and query_str is not None:
        raise ValueError("query_str and query_bundle are mutually exclusive. Pass only one.")
    if (query := query_bundle if query_str is None else query_str) is None:
        raise ValueError("PonderaPostprocessor needs a query. Pass query_str or query_bundle.")
    return to_bundle(query)

"""A retriever that selects from the results of another, and searches again for missing evidence."""

import asyncio
import copy
from inspect import getattr_static
from typing import Self, Unpack

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.memory import BaseMemory
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_pondera.postprocessor import PonderaPostprocessor
from llama_index_pondera.query import PonderaQuery, extract_options
from pondera import Context
from pondera.adapters import CallOptions, copy_containers


class PonderaRetriever(BaseRetriever):
    """Retrieves candidates, selects from them, and searches again for missing evidence.

    Every search calls `retriever` with a copy of the caller's bundle, so a filter on either
    applies to all.

    Args:
        retriever: the first stage. It should return many more nodes than are kept, such as 50.
        postprocessor: selects and weighs the nodes.
        follow_ups: the maximum number of additional searches. The default is 3, or 0 if the
            postprocessor has `use_node_scores`.
        memory: a chat engine's memory, whose messages are each query's `history`.
    """

    def __init__(
        self,
        retriever: BaseRetriever,
        postprocessor: PonderaPostprocessor | None = None,
        *,
        follow_ups: int | None = None,
        memory: BaseMemory | None = None,
    ) -> None:
        super().__init__(callback_manager=retriever.callback_manager)
        self.retriever, self.follow_ups = retriever, follow_ups
        self.postprocessor = PonderaPostprocessor() if postprocessor is None else postprocessor
        if memory is not None:
            self.postprocessor = self.postprocessor.with_memory(memory)
        self.postprocessor.resolve_follow_ups(follow_ups)
        self._options = CallOptions()

    def with_memory(self, memory: BaseMemory) -> Self:
        """Return a copy for one conversation. The copy shares the index and the models.

        Args:
            memory: the conversation's memory, whose messages are each query's `history`.
        """
        retriever = copy.copy(self)
        retriever.postprocessor = self.postprocessor.with_memory(memory)
        return retriever

    def with_options(self, **options: Unpack[CallOptions]) -> Self:
        """Return a copy that passes `options` to every selection, since `retrieve` accepts none.

        Args:
            options: `parts`, `seen`, `history` and `version`, as for `ContextSelector.select`.
        """
        retriever = copy.copy(self)
        retriever._options = self._options | options
        return retriever

    def select(self, query: str | QueryBundle, **options: Unpack[CallOptions]) -> Context:
        """Run `retrieve`, and return the whole `Context`.

        Args:
            query: the question.
            options: `parts`, `seen`, `history` and `version`, as for `ContextSelector.select`.
        """
        contexts: list[Context] = []
        options["on_context"] = contexts.append
        self.with_options(**options).retrieve(query)
        return contexts[0]

    async def aselect(self, query: str | QueryBundle, **options: Unpack[CallOptions]) -> Context:
        """The async version of `select`."""
        contexts: list[Context] = []
        options["on_context"] = contexts.append
        await self.with_options(**options).aretrieve(query)
        return contexts[0]

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        bundle, options = self._prepare_call(query_bundle, is_async=False)
        nodes = self.retriever.retrieve(bundle)
        return self._bind_postprocessor().postprocess_nodes(nodes, bundle, **options)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        is_async = not _is_sync_only(self.retriever)
        bundle, options = self._prepare_call(query_bundle, is_async=is_async)
        if is_async:
            nodes = await self.retriever.aretrieve(bundle)
        else:
            nodes = await asyncio.to_thread(self.retriever.retrieve, bundle)
        return await self._bind_postprocessor().apostprocess_nodes(nodes, bundle, **options)

    def _prepare_call(
        self, query_bundle: QueryBundle, *, is_async: bool
    ) -> tuple[QueryBundle, CallOptions]:
        """Return the initial search's bundle, and the keywords with the follow-up search."""
        bundle, options = extract_options(query_bundle, self._options)
        if follow_ups := self.postprocessor.resolve_follow_ups(self.follow_ups):
            follow_up = _FollowUpSearch(self.retriever, bundle)
            search = follow_up.aretrieve if is_async else follow_up.retrieve
            options = CallOptions(search=search, follow_ups=follow_ups) | options
        return bundle, options

    def _bind_postprocessor(self) -> PonderaPostprocessor:
        # A copy, because retrievers with different callback managers may share one postprocessor.
        return self.postprocessor.model_copy(update={"callback_manager": self.callback_manager})


class _FollowUpSearch:
    """A retriever with one call's bundle. Each search gets a copy with another query."""

    def __init__(self, retriever: BaseRetriever, bundle: QueryBundle) -> None:
        # The core counts stalled calls by the type of `__wrapped__`.
        self.__wrapped__ = retriever
        # Copied before the initial search, in which a retriever may remove the filter it reads.
        self._bundle = _replace_query(bundle, bundle.query_str)

    def retrieve(self, query: str) -> list[NodeWithScore]:
        return self.__wrapped__.retrieve(_replace_query(self._bundle, query))

    async def aretrieve(self, query: str) -> list[NodeWithScore]:
        return await self.__wrapped__.aretrieve(_replace_query(self._bundle, query))


def wrap_retriever(retriever: BaseRetriever) -> PonderaRetriever:
    """Return `retriever` if it is a `PonderaRetriever`, and otherwise wrap it in one."""
    return retriever if isinstance(retriever, PonderaRetriever) else PonderaRetriever(retriever)


def _is_sync_only(retriever: BaseRetriever) -> bool:
    """Return whether `retriever.aretrieve` would run the sync implementation on the event loop."""
    return all(
        getattr_static(retriever, name) is getattr_static(BaseRetriever, name)
        for name in ("aretrieve", "_aretrieve")
    )


def _replace_query(bundle: QueryBundle, query: str) -> QueryBundle:
    """Return a copy of the same class with `query`, and without values derived from the old one."""
    result = copy.copy(bundle)
    vars(result).update(copy_containers(vars(bundle)))
    result.query_str, result.embedding, result.custom_embedding_strs = query, None, None
    if isinstance(result, PonderaQuery):
        result.parts = None
    return result

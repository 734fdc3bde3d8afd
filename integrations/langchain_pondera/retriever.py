"""A retriever that selects from the results of another. It depends only on langchain-core."""

from collections.abc import Mapping
from typing import Any, cast

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import (
    ConfigurableFieldSpec,
    Runnable,
    RunnableConfig,
    RunnableLambda,
    ensure_config,
    patch_config,
)
from pydantic import ConfigDict, Field

from langchain_pondera.compressor import PonderaCompressor
from pondera import Context
from pondera.adapters import CallOptions, copy_containers, to_list

# The keywords of `invoke` that go to the compressor. All others go to the inner retriever.
_COMPRESSOR_KEYWORDS = CallOptions.__annotations__.keys() - {"search", "follow_ups"}

type RetrieverInput = str | Mapping[str, Any]


class PonderaRetriever(BaseRetriever):
    """Retrieves candidates, selects from them, and searches again for missing evidence.

    Every search receives the caller's config and keywords, so a per-user filter applies to all.

    Args:
        retriever: the first stage. It should return many more documents than are kept, such as 50.
        compressor: selects and weighs the documents.
        follow_ups: the maximum number of additional searches. The default is 3, or 0 if the
            compressor has a `score_key`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    retriever: Runnable[str, list[Document]]
    compressor: PonderaCompressor = Field(default_factory=PonderaCompressor)
    follow_ups: int | None = None

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        self.compressor.resolve_follow_ups(self.follow_ups)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.retriever.config_specs

    def history_aware(self) -> Runnable[dict[str, Any], list[Document]]:
        """Return a replacement for the result of `create_history_aware_retriever`.

        `create_retrieval_chain` passes only the question to a `BaseRetriever`, but the whole input
        to any other runnable, such as this binding.
        """
        return cast(Runnable[dict[str, Any], list[Document]], self.bind())

    def invoke(
        self, input: RetrieverInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        """Return copies of the selected documents, with their weights in the metadata.

        Args:
            input: the query, or a dict with "input" and optionally "chat_history".
            config: passed to every search.
            kwargs: `parts`, `seen`, `history` and `version`, as for `ContextSelector.select`.
                Other keywords are passed to every search.
        """
        query, kwargs = _parse_input(input, config, kwargs)
        return super().invoke(query, config, **kwargs)

    async def ainvoke(
        self, input: RetrieverInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        """The async version of `invoke`."""
        query, kwargs = _parse_input(input, config, kwargs)
        return await super().ainvoke(query, config, **kwargs)

    def select(
        self, input: RetrieverInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Context:
        """Run `invoke` with the same arguments, and return the whole `Context`."""
        contexts: list[Context] = []
        self.invoke(input, config, on_context=contexts.append, **kwargs)
        return contexts[0]

    async def aselect(
        self, input: RetrieverInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Context:
        """The async version of `select`."""
        contexts: list[Context] = []
        await self.ainvoke(input, config, on_context=contexts.append, **kwargs)
        return contexts[0]

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        search, options = self._prepare_call(run_manager.get_child(), kwargs, is_async=False)
        return self.compressor.compress_documents(
            search.invoke(query), query, run_manager.get_child(), **options
        )

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        # LangChain runs a sync-only retriever on the loop's default executor, where follow-ups that
        # outlive their deadline would delay other callers. The core has its own threads for them.
        is_async = not _is_sync_only(self.retriever)
        search, options = self._prepare_call(run_manager.get_child(), kwargs, is_async=is_async)
        return await self.compressor.acompress_documents(
            await search.ainvoke(query), query, run_manager.get_child(), **options
        )

    def _prepare_call(
        self, callbacks: Any, kwargs: dict[str, Any], *, is_async: bool
    ) -> tuple[_BoundSearch, CallOptions]:
        """Return the initial search, and the compressor's keywords with the follow-up search."""
        config = kwargs.pop("caller_config")
        options = cast(
            CallOptions, {name: kwargs.pop(name) for name in _COMPRESSOR_KEYWORDS & kwargs.keys()}
        )
        if (history := options.get("history")) is not None:
            options["history"] = history = to_list("history", history)
        if follow_ups := self.compressor.resolve_follow_ups(self.follow_ups):
            # A follow-up query can contain the history, which must not reach the callbacks.
            follow_up_callbacks: Any = [] if history else callbacks
            follow_up_config = patch_config(config, callbacks=follow_up_callbacks)
            follow_up = _BoundSearch(self.retriever, follow_up_config, kwargs)
            options["search"] = follow_up.ainvoke if is_async else follow_up.invoke
            options["follow_ups"] = follow_ups
        initial_config = patch_config(config, callbacks=callbacks)
        return _BoundSearch(self.retriever, initial_config, kwargs), options


class _BoundSearch:
    """A retriever with one call's config and keywords. Each search gets copies of both."""

    def __init__(
        self, retriever: Runnable[str, Any], config: RunnableConfig, kwargs: dict[str, Any]
    ) -> None:
        # The core counts stalled calls by the type of `__wrapped__`.
        self.__wrapped__, self._config, self._kwargs = retriever, config, kwargs

    def invoke(self, query: str) -> Any:
        config, kwargs = copy_containers([self._config, self._kwargs])
        return self.__wrapped__.invoke(query, config, **kwargs)

    async def ainvoke(self, query: str) -> Any:
        config, kwargs = copy_containers([self._config, self._kwargs])
        return await self.__wrapped__.ainvoke(query, config, **kwargs)


def _parse_input(
    input: RetrieverInput, config: RunnableConfig | None, kwargs: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Return the query and the keywords for `_get_relevant_documents`."""
    # BaseRetriever passes keywords to `_get_relevant_documents`, but not the config.
    kwargs = kwargs | {"caller_config": ensure_config(config)}
    if not isinstance(input, Mapping):
        return input, kwargs
    if "input" not in input:
        raise ValueError(
            f'A dict must have the question under "input", got the keys {list(input)}.'
        )
    return input["input"], {"history": input.get("chat_history") or None} | kwargs


def _is_sync_only(retriever: Runnable[str, Any]) -> bool:
    """Return whether `retriever.ainvoke` only runs the sync implementation in a thread."""
    if type(retriever) is RunnableLambda:
        return not hasattr(retriever, "afunc")
    return isinstance(retriever, BaseRetriever) and all(
        getattr(type(retriever), name) is getattr(BaseRetriever, name)
        for name in ("invoke", "ainvoke", "_aget_relevant_documents")
    )

"""`ContextSelector`, the entry point. The query path is in `pipeline/select.py`."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any, Unpack, cast

from numpy.typing import ArrayLike

from pondera.config import SelectorConfig, build_config
from pondera.context import Context
from pondera.core.keywords import AdapterKeywords, Known
from pondera.core.request import SelectionRequest, parse_request
from pondera.options import Options
from pondera.pipeline.cascade import warm_up_prefilter
from pondera.pipeline.runner import Runner
from pondera.pipeline.select import select_contexts
from pondera.settings import Settings
from pondera.support.checks import to_list
from pondera.tracing import trace_selection

_BATCH_SIZE = 16  # queries; enough to fill a model call, and few enough to bound its memory


@dataclass(kw_only=True)
class ContextSelector(Options):
    """Selects and weighs passages for a query. `Options` describes the arguments.

    Models load on first use and are shared within the process, so a selector is cheap to create,
    thread-safe and picklable.
    """

    def __post_init__(self) -> None:
        self.config  # noqa: B018 (validates the options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "settings" and isinstance(value, str | os.PathLike):
            value = Settings.load(value)
        super().__setattr__(name, value)
        vars(self).pop("_config", None)

    @property
    def config(self) -> SelectorConfig:
        """The validated options, with unset ones taken from the settings."""
        config: SelectorConfig | None = vars(self).get("_config")
        if config is None:
            config = vars(self)["_config"] = build_config(self)
        return config

    def warm_up(self, *, multilingual: bool = False) -> None:
        """Download, export and load the models now, so that the first query does not wait.

        Args:
            multilingual: also load the default models for languages other than English.
        """
        config = self.config
        embeds = config.traits.uses_vectors or config.models.scorer is None
        config.models.warm_up(embeds=embeds, multilingual=multilingual)
        warm_up_prefilter(config)

    def select(
        self,
        query: str,
        texts: Iterable[str],
        *,
        sources: Iterable[str | None] | None = None,
        positions: Iterable[int | None] | None = None,
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
        ranked: bool | None = None,
        parts: Iterable[str] | None = None,
        seen: Iterable[str] | None = None,
        history: Iterable[Mapping[str, Any]] | None = None,
        priors: ArrayLike | None = None,
        version: str | None = None,
        search: Callable[[str], Any] | None = None,
        follow_ups: int | None = None,
        scored_texts: Iterable[str] | None = None,
        logits: ArrayLike | None = None,
        retriever_scores: ArrayLike | None = None,
        embeddings: ArrayLike | None = None,
        query_embedding: ArrayLike | None = None,
        **for_adapters: Unpack[AdapterKeywords],
    ) -> Context:
        """Select passages from `texts`, and weigh them.

        A keyword with an entry for each passage is read by position. A value that is passed is
        not computed again.

        Args:
            query: the question that the passages must answer.
            texts: the retrieved passages.
            sources: each passage's document, which the prompt shows.
            positions: each passage's chunk number or character offset in its document.
            metadata: a mapping for each passage, from which titles, sources and positions are read.
            ranked: False if the passages are not sorted best first.
            parts: the query's sub-questions. By default they are detected; `[]` disables that.
            seen: texts that the model already has. They are not shown again.
            history: the conversation's earlier messages, each a dict with "role" and "content".
            priors: how far you trust each passage, as positive numbers. Only their ratios count.
            version: the version of a document to prefer. By default it is one that the query or
                the history names, or else the newest.
            search: finds more passages for a query, best first: texts, or tuples of a text, its
                metadata and optionally its source and its prior.
            follow_ups: the maximum number of calls of `search`; by default 3.
            scored_texts: the texts for the models to read instead of `texts`.
            logits: the scorer's output for each passage.
            retriever_scores: scores on any scale, higher is better, instead of a scorer.
            embeddings: the embedder's vector for each passage.
            query_embedding: its vector for the query. A turn that depends on its history is
                embedded again, with the history.
            for_adapters: the keywords that `AdapterKeywords` describes.
        """
        keywords = _collect_keywords(locals())
        return self._select_one(query, texts, keywords, Runner(self.config.deadline))

    async def aselect(
        self,
        query: str,
        texts: Iterable[str],
        *,
        sources: Iterable[str | None] | None = None,
        positions: Iterable[int | None] | None = None,
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
        ranked: bool | None = None,
        parts: Iterable[str] | None = None,
        seen: Iterable[str] | None = None,
        history: Iterable[Mapping[str, Any]] | None = None,
        priors: ArrayLike | None = None,
        version: str | None = None,
        search: Callable[[str], Any] | None = None,
        follow_ups: int | None = None,
        scored_texts: Iterable[str] | None = None,
        logits: ArrayLike | None = None,
        retriever_scores: ArrayLike | None = None,
        embeddings: ArrayLike | None = None,
        query_embedding: ArrayLike | None = None,
        **for_adapters: Unpack[AdapterKeywords],
    ) -> Context:
        """`select`, with the same arguments, without blocking the event loop.

        `search` may be async. If the call is cancelled, its work stops at the next step.
        """
        select = partial(self._select_one, query, texts, _collect_keywords(locals()))
        return await Runner.run_async(select, self.config.deadline)

    def select_many(
        self,
        queries: Iterable[str],
        texts: Iterable[Iterable[str]],
        *,
        sources: Iterable[Iterable[str | None] | None] | None = None,
        positions: Iterable[Iterable[int | None] | None] | None = None,
        metadata: Iterable[Iterable[Mapping[str, Any] | None] | None] | None = None,
        ranked: Iterable[bool | None] | None = None,
        parts: Iterable[Iterable[str] | None] | None = None,
        seen: Iterable[Iterable[str] | None] | None = None,
        history: Iterable[Iterable[Mapping[str, Any]] | None] | None = None,
        priors: Iterable[ArrayLike | None] | None = None,
        version: Iterable[str | None] | None = None,
        search: Iterable[Callable[[str], Any] | None] | None = None,
        follow_ups: Iterable[int | None] | None = None,
        scored_texts: Iterable[Iterable[str] | None] | None = None,
        logits: Iterable[ArrayLike | None] | None = None,
        retriever_scores: Iterable[ArrayLike | None] | None = None,
        embeddings: Iterable[ArrayLike | None] | None = None,
        query_embedding: Iterable[ArrayLike | None] | None = None,
        known: Iterable[Known] | None = None,
    ) -> list[Context]:
        """`select` for each query and its list of texts, with model calls batched across them.

        Each of `select`'s keywords takes one entry for each query. Alternatively, `known` takes
        one dict of keywords for each query.
        """
        keywords: dict[str, Any] = dict(_collect_keywords(locals()))
        if isinstance(queries, str):
            raise TypeError("queries must be a list of strings. For one query, call select.")
        queries, texts = to_list("queries", queries, None), to_list("texts", texts, None)
        rows: list[Any] = [{}] * len(queries) if known is None else to_list("known", known, None)
        if not len(queries) == len(texts) == len(rows):
            raise ValueError(
                f"Got {len(queries)} queries, {len(texts)} lists of texts and {len(rows)} "
                "entries in known. Give one of each for every query."
            )
        for name, values in keywords.items():
            if len(column := to_list(name, values, None)) != len(queries):
                raise ValueError(f"{name} has {len(column)} entries for {len(queries)} queries.")
            if any(row.get(name) is not None for row in rows):
                raise ValueError(f"Got {name} both as a keyword and in known. Give it once.")
            rows = [{**row, name: value} for row, value in zip(rows, column, strict=True)]
        config, requests = self.config, list(map(parse_request, queries, texts, rows, strict=True))
        # Each query has its own deadline, so queries with one are not batched.
        batch_size = _BATCH_SIZE if config.deadline is None else 1
        contexts = [
            context
            for batch in batched(requests, batch_size, strict=False)
            for context in select_contexts(config, batch, Runner(config.deadline))
        ]
        for request, context in zip(requests, contexts, strict=True):
            with self._trace(request) as record:
                record(context)
        return contexts

    def _select_one(
        self, query: str, texts: Iterable[str], keywords: Known, runner: Runner
    ) -> Context:
        request = parse_request(query, texts, keywords)
        with self._trace(request) as record:
            (context,) = select_contexts(self.config, [request], runner)
            record(context)
        return context

    def _trace(
        self, request: SelectionRequest
    ) -> AbstractContextManager[Callable[[Context], None]]:
        model_name = self.config.models.get_model_name("scorer")
        return trace_selection(request, model_name=model_name, top_n=self.top_n)


def _collect_keywords(arguments: Mapping[str, Any]) -> Known:
    """The arguments that are keywords of `select` and are not None."""
    keywords = {
        name: value
        for name, value in arguments.items()
        if name in Known.__annotations__ and value is not None
    }
    return cast(Known, keywords | arguments.get("for_adapters", {}))

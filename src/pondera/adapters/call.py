"""One selection over a framework's items."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import update_wrapper
from inspect import isawaitable
from typing import Any, TypedDict, cast

from pondera.adapters.framework import Framework, ParsedItem
from pondera.adapters.metadata import build_result_metadata
from pondera.adapters.options import AdapterOptions
from pondera.adapters.redaction import redact_context
from pondera.context import Context
from pondera.core.keywords import Known
from pondera.support.checks import check_choice, check_number, to_list


class CallOptions(TypedDict, total=False):
    """The keywords of one adapter call.

    The first six are those of `ContextSelector.select`, with the framework's own items and
    messages. A value of None means that the keyword is unset.
    """

    parts: Iterable[str] | None
    seen: Iterable[Any] | None
    history: Iterable[Any] | None
    version: str | None
    search: Callable[[str], Any] | None
    follow_ups: int | None
    on_context: Callable[[Context], None] | None
    """Receives the `Context`, in calls that return only items."""
    is_seen: Callable[[str], bool] | None
    """Replaces `seen`. The models then read no seen text that is outside the pool."""
    format_items: Callable[[Sequence[Any], Context], str] | None
    """Replaces `Framework.format_items` as the text to which `max_tokens` applies."""


class PrivateHistory:
    """An iterable of messages whose `repr` omits them, for arguments that a tracer records."""

    __slots__ = ("_messages",)

    def __init__(self, messages: Iterable[Any]) -> None:
        self._messages = to_list("history", messages)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._messages)


class AdapterCall[Item]:
    """Parses the items, runs the selector, and maps its result back to items by index.

    Args:
        options: the adapter, which owns the selector.
        framework: the conversions for `Item`.
        query: the question that the items must answer.
        items: the retrieved documents or nodes.
        call_options: the keywords that the adapter's caller passed.
        known: additional keywords of `select`, such as `retriever_scores`.
    """

    def __init__(
        self,
        options: AdapterOptions,
        framework: Framework[Item],
        query: str,
        items: Sequence[Item],
        call_options: CallOptions,
        known: Known,
    ) -> None:
        for name in call_options:
            check_choice("A keyword", name, CallOptions.__annotations__)
        self._options, self._framework, self._query = options, framework, query
        self._on_context = call_options.get("on_context")
        self._format_items = call_options.get("format_items") or framework.format_items
        self._inputs = [(item, framework.read(item)) for item in items]
        self._search_results: list[list[tuple[Item, ParsedItem]]] = []
        self._texts = [parsed.text for _, parsed in self._inputs]
        self._known = self._build_item_keywords() | known | self._convert_options(call_options)

    def select(self) -> Context:
        """Run the selection on the calling thread."""
        selector = self._options.selector
        return self._finish(selector.select(self._query, self._texts, **self._known))

    async def aselect(self) -> Context:
        """Run the selection without blocking the event loop."""
        selector = self._options.selector
        return self._finish(await selector.aselect(self._query, self._texts, **self._known))

    def build_items(self, context: Context) -> list[Item]:
        """Return weighted copies of the selected items, in the order of `options.style`."""
        options, items = self._options, []
        order = options.style.arrange([passage.weight for passage in context.passages])
        for number, position in enumerate(order, start=1):
            passage = context.passages[position]
            metadata = build_result_metadata(
                passage, number, context, trim=options.trim, diagnostics=options.diagnostics
            )
            item, _ = self._get_input(passage.index, context)
            items.append(self._framework.write(item, passage, metadata))
        return items

    def _finish(self, context: Context) -> Context:
        context = self._redact(context)
        if self._on_context is not None:
            self._on_context(context)
        return context

    def _redact(self, context: Context) -> Context:
        version_key = self._options.selector.config.version_key
        return redact_context(
            context, lambda index: self._get_input(index, context)[1], version_key
        )

    def _render(self, context: Context) -> str:
        context = self._redact(context)
        return self._format_items(self.build_items(context), context)

    def _get_input(self, index: int, context: Context) -> tuple[Item, ParsedItem]:
        """`context.searches` has one entry for each call of `search`, in call order."""
        for search, results in zip(context.searches, self._search_results, strict=False):
            if index in search.found:
                return results[search.places[search.found.index(index)]]
        return self._inputs[index]

    def _build_item_keywords(self) -> Known:
        parsed_items = [parsed for _, parsed in self._inputs]
        known = Known(metadata=[item.metadata for item in parsed_items], render=self._render)
        if self._options.prior_key is not None:
            known["priors"] = list(map(self._get_prior, parsed_items))
        has_embed_texts = any(item.embed_text is not None for item in parsed_items)
        embed_texts = [item.embed_text or item.text for item in parsed_items]
        if has_embed_texts:
            known["remote_texts"] = embed_texts
        has_vectors = any(item.stored_vector is not None for item in parsed_items)
        if has_vectors:
            known["stored_embeddings"] = [item.stored_vector for item in parsed_items]
        if has_vectors or (has_embed_texts and self._options.embedder is not None):
            known["stored_texts"] = embed_texts
        return known

    def _get_prior(self, item: ParsedItem) -> float:
        """Return the value under `prior_key`, or 1 if the item has none."""
        key = self._options.prior_key
        if key is None or (prior := (item.all_metadata or item.metadata).get(key)) is None:
            return 1.0
        check_number(f"Each passage's {key!r}", prior, exclusive_minimum=True)
        return float(prior)

    def _convert_options(self, call_options: CallOptions) -> Known:
        known = {
            name: value
            for name, value in call_options.items()
            if name in Known.__annotations__ and value is not None
        }
        if (seen := call_options.get("seen")) is not None:
            known["seen"] = [
                item if isinstance(item, str) else self._framework.read_text(item)
                for item in to_list("seen", seen)
            ]
        if (is_seen := call_options.get("is_seen")) is not None:
            known["seen"] = list(filter(is_seen, self._texts))
        if (history := call_options.get("history")) is not None:
            known["history"] = list(map(self._framework.read_message, to_list("history", history)))
        if callable(search := call_options.get("search")):
            known["search"] = self._wrap_search(search)
        return cast(Known, known)

    def _wrap_search(self, search: Callable[[str], Any]) -> Callable[[str], Any]:
        """Adapt `search`, which may be async, to return the core's tuples."""

        def store_results(results: list[Any], items: Iterable[Item]) -> list[Any]:
            results.extend((item, self._framework.read(item)) for item in items)
            return [
                (item.text, item.metadata, None, self._get_prior(item), item.embed_text)
                for _, item in results
            ]

        async def await_results(results: list[Any], items: Awaitable[Any]) -> list[Any]:
            return store_results(results, await items)

        def wrapper(query: str) -> Any:
            # Appended before the call, so that a failed search keeps later indices aligned.
            results: list[Any] = []
            self._search_results.append(results)
            items = search(query)
            return (await_results if isawaitable(items) else store_results)(results, items)

        return update_wrapper(wrapper, search)


def copy_containers(value: Any) -> Any:
    """Recursively copy dicts, lists and sets, but not their leaves. Retrievers may mutate them."""
    if type(value) is dict:
        return {key: copy_containers(item) for key, item in value.items()}
    return type(value)(map(copy_containers, value)) if type(value) in (list, set) else value

"""Runs one selection through the core or an adapter, and returns a common result type."""

import asyncio
from functools import partial
from typing import NamedTuple

import pytest
from langchain_core.documents import Document
from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode

from langchain_pondera import PonderaCompressor, format_documents
from llama_index_pondera import PonderaPostprocessor
from pondera import ContextSelector, format_context


class EntryPointResult(NamedTuple):
    indices: list
    """-1 identifies a result of a follow-up search."""
    weights: list
    prompt: str
    notice: str
    returned: list
    """What a caller would pass back as `seen`."""

    @property
    def max_weight_index(self):
        return self.indices[self.weights.index(max(self.weights))]


def _call(function, async_function, is_async, *arguments, **keywords):
    return (
        asyncio.run(async_function(*arguments, **keywords))
        if is_async
        else function(*arguments, **keywords)
    )


def _pop_call_keywords(options):
    """Remove and return the keywords of `select`, leaving the selector's options."""
    return {
        name: options.pop(name)
        for name in ("seen", "parts", "search", "history", "version")
        if name in options
    }


def _wrap_search(keywords, convert):
    if search := keywords.get("search"):
        keywords["search"] = lambda query: [convert(-1, text) for text in search(query)]
    return keywords


def core(query, texts, metadata=None, is_async=False, **options):
    keywords, selector = _pop_call_keywords(options), ContextSelector(**options)
    context = _call(
        selector.select, selector.aselect, is_async, query, texts, metadata=metadata, **keywords
    )
    passages = context.passages
    return EntryPointResult(
        [item.index if item.index < len(texts) else -1 for item in passages],
        [item.weight for item in passages],
        format_context(context),
        " ".join(context.notices),
        [item.text for item in passages],
    )


def langchain(query, texts, metadata=None, is_async=False, **options):
    def make_document(index, text):
        return Document(
            text, id=str(index), metadata=metadata[index] if metadata and index >= 0 else {}
        )

    keywords, compressor = (
        _wrap_search(_pop_call_keywords(options), make_document),
        PonderaCompressor(**options),
    )
    inputs = [make_document(*item) for item in enumerate(texts)]
    methods = compressor.compress_documents, compressor.acompress_documents
    selected = _call(*methods, is_async, inputs, query, **keywords)
    return _build_result([item.id for item in selected], selected, format_documents(selected))


def llama_index(query, texts, metadata=None, is_async=False, **options):
    def make_node(index, text):
        node_metadata = metadata[index] if metadata and index >= 0 else {}
        return NodeWithScore(node=TextNode(id_=str(index), text=text, metadata=node_metadata))

    keywords, postprocessor = (
        _wrap_search(_pop_call_keywords(options), make_node),
        PonderaPostprocessor(**options),
    )
    inputs = [make_node(*item) for item in enumerate(texts)]
    methods = postprocessor.postprocess_nodes, postprocessor.apostprocess_nodes
    selected = _call(*methods, is_async, inputs, query_str=query, **keywords)
    prompt = "\n\n".join(item.get_content(MetadataMode.LLM) for item in selected)
    return _build_result([item.node_id for item in selected], selected, prompt)


def _build_result(ids, selected, prompt):
    weights = [item.metadata["context_weight"] for item in selected]
    notice = selected[0].metadata.get("pondera_notice", "") if selected else ""
    return EntryPointResult(list(map(int, ids)), weights, prompt, notice, selected)


parametrize_entry_points = pytest.mark.parametrize("entry_point", [core, langchain, llama_index])
parametrize_sync_async = pytest.mark.parametrize(
    "entry_point",
    [
        pytest.param(
            partial(entry_point, is_async=is_async),
            id=f"{entry_point.__name__}{' async' * is_async}",
        )
        for entry_point in (core, langchain, llama_index)
        for is_async in (False, True)
    ],
)

"""Adapters for a user's retriever and reranker, recognized by their methods."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from pondera.core.metadata import parse_metadata
from pondera.files.chunker import Chunk
from pondera.text.cleaning import clean_text


class RetrievedPool(NamedTuple):
    """The pool of one question. `items` are the retriever's objects, for a framework reranker."""

    chunks: list[Chunk]
    metadata: list[Mapping[str, Any]]
    items: Sequence[Any] = ()


def adapt_retriever(retriever: Any) -> Callable[[str], RetrievedPool]:
    """Return a function from a question to its pool, for a framework retriever or a function."""
    call = getattr(retriever, "retrieve", None) or getattr(retriever, "invoke", None) or retriever
    if isinstance(retriever, type) or not callable(call):
        raise TypeError(
            'retriever must be "bm25", "hybrid", a LangChain or LlamaIndex retriever, or a '
            f"function from a question to passages, got {retriever!r:.60}."
        )
    return lambda question: parse_results(call(question))


def is_framework_reranker(reranker: object) -> bool:
    """Return whether `reranker` is a LangChain compressor or a LlamaIndex postprocessor."""
    return hasattr(reranker, "compress_documents") or hasattr(reranker, "postprocess_nodes")


def rerank(reranker: Any, question: str, pool: RetrievedPool) -> list[Chunk]:
    """Return the passages that a framework reranker keeps."""
    is_langchain = hasattr(reranker, "compress_documents")
    if not all(hasattr(item, "page_content" if is_langchain else "node") for item in pool.items):
        raise TypeError("The reranker and the retriever must come from the same framework.")
    if is_langchain:
        return parse_results(reranker.compress_documents(list(pool.items), question)).chunks
    return parse_results(reranker.postprocess_nodes(list(pool.items), query_str=question)).chunks


def parse_results(results: Any) -> RetrievedPool:
    """Parse the return value of a retriever or reranker."""
    if isinstance(results, str | Mapping) or not hasattr(results, "__iter__"):
        raise TypeError(f"Expected a list of passages, got {type(results).__name__}.")
    items = list(results)
    pairs = list(map(_parse_item, items))
    texts = [clean_text(text) for text, _ in pairs]
    metadata = [dict(mapping or {}) for _, mapping in pairs]
    parsed_metadata = parse_metadata(texts, [None] * len(items), [None] * len(items), metadata)
    chunks = [
        Chunk(text, clean_text(parsed.citation or ""), clean_text(str(parsed.document or "")))
        for text, parsed in zip(texts, parsed_metadata, strict=True)
    ]
    return RetrievedPool(chunks, list(metadata), items)


def _parse_item(item: Any) -> tuple[Any, ...]:
    """Return the text and metadata of `item`. Framework adapters are imported on demand."""
    if hasattr(item, "page_content"):
        return tuple(import_module("langchain_pondera.documents").Documents().read(item))[:2]
    if hasattr(item, "node"):
        return tuple(import_module("llama_index_pondera.nodes").Nodes().read(item))[:2]
    match item:
        case str():
            return item, None
        case (str(text), Mapping() | None as metadata):
            return text, metadata
    raise TypeError(
        "A passage must be a text, a text and its metadata, a Document or a NodeWithScore, "
        f"got {type(item).__name__}."
    )

"""pondera for LangChain."""

from pondera.adapters import Citations, import_optional

import_optional("langchain_core", "langchain")

from langchain_pondera.compressor import PonderaCompressor  # noqa: E402
from langchain_pondera.generation import WeightedGenerator  # noqa: E402
from langchain_pondera.prompts import (  # noqa: E402
    document_prompt,
    format_documents,
    to_content_blocks,
)
from langchain_pondera.retriever import PonderaRetriever  # noqa: E402
from langchain_pondera.tools import create_search_tool, resolve_citations  # noqa: E402

__all__ = [
    "Citations",
    "PonderaCompressor",
    "PonderaRetriever",
    "WeightedGenerator",
    "create_search_tool",
    "document_prompt",
    "format_documents",
    "resolve_citations",
    "to_content_blocks",
]

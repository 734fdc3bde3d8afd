"""pondera for LlamaIndex."""

from pondera.adapters import Citations, import_optional

import_optional("llama_index.core", "llama-index")

from llama_index_pondera.chat import create_chat_engine  # noqa: E402
from llama_index_pondera.generation import WeightedSynthesizer  # noqa: E402
from llama_index_pondera.postprocessor import PonderaPostprocessor  # noqa: E402
from llama_index_pondera.prompts import qa_template, to_content_blocks  # noqa: E402
from llama_index_pondera.query import PonderaQuery  # noqa: E402
from llama_index_pondera.retriever import PonderaRetriever  # noqa: E402
from llama_index_pondera.tools import create_search_tool, resolve_citations  # noqa: E402

__all__ = [
    "Citations",
    "PonderaPostprocessor",
    "PonderaQuery",
    "PonderaRetriever",
    "WeightedSynthesizer",
    "create_chat_engine",
    "create_search_tool",
    "qa_template",
    "resolve_citations",
    "to_content_blocks",
]

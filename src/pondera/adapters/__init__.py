"""The building blocks of a framework adapter. CONTRIBUTING.md explains how to write one."""

from pondera.adapters.call import AdapterCall, CallOptions, PrivateHistory, copy_containers
from pondera.adapters.citations import Citations, parse_citations
from pondera.adapters.content_blocks import build_block_labels
from pondera.adapters.framework import Framework, ParsedItem
from pondera.adapters.metadata import (
    METADATA_KEYS,
    build_entry,
    get_citation,
    get_user_metadata,
    require_weight,
)
from pondera.adapters.options import AdapterOptions
from pondera.adapters.scorers import AdaptedScorer, is_defined_by, score_with_reranker
from pondera.adapters.search_tool import (
    DEFAULT_TOOL_DESCRIPTION,
    SearchArguments,
    SearchCall,
    SearchRecord,
    build_tool_description,
    index_passages,
)
from pondera.core.metadata import get_source
from pondera.models.http_errors import raise_for_status
from pondera.models.loading import is_cross_encoder
from pondera.models.protocols import EmbedderLike, ScorerLike
from pondera.options import AUTO, Options
from pondera.prompt import MAX_HEADER_SOURCES, NOTHING_SHOWN
from pondera.support.checks import to_list
from pondera.support.extras import import_optional
from pondera.text.cleaning import clean_text

__all__ = [
    "AUTO",
    "DEFAULT_TOOL_DESCRIPTION",
    "MAX_HEADER_SOURCES",
    "METADATA_KEYS",
    "NOTHING_SHOWN",
    "AdaptedScorer",
    "AdapterCall",
    "AdapterOptions",
    "CallOptions",
    "Citations",
    "EmbedderLike",
    "Framework",
    "Options",
    "ParsedItem",
    "PrivateHistory",
    "ScorerLike",
    "SearchArguments",
    "SearchCall",
    "SearchRecord",
    "build_block_labels",
    "build_entry",
    "build_tool_description",
    "clean_text",
    "copy_containers",
    "get_citation",
    "get_source",
    "get_user_metadata",
    "import_optional",
    "index_passages",
    "is_cross_encoder",
    "is_defined_by",
    "parse_citations",
    "raise_for_status",
    "require_weight",
    "score_with_reranker",
    "to_list",
]

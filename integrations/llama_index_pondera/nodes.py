"""Conversions between LlamaIndex's nodes and messages and pondera's passages."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.llms import ChatMessage
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore
from llama_index.core.storage.docstore.utils import doc_to_json, json_to_doc

from llama_index_pondera.escaping import (
    add_delimiters,
    is_safe_header,
    remove_delimiters,
    to_json_line,
    to_single_line,
)
from pondera import Context, Entry, Passage, PromptStyle
from pondera.adapters import (
    MAX_HEADER_SOURCES,
    METADATA_KEYS,
    ParsedItem,
    build_entry,
    copy_containers,
    get_citation,
    get_source,
    get_user_metadata,
)

# The keys that pondera adds for the language model.
_WEIGHT_KEY = "passage_weight"
_NUMBER_KEY = "passage_number"
_VERSION_KEY = "passage_version"
_OTHER_SOURCES_KEY = "same_text_in"
_EXPLANATION_KEY = "how_to_read_passages"
_LACKING_KEY = "note_on_evidence"
_HEADER_KEYS = (
    _WEIGHT_KEY,
    _NUMBER_KEY,
    _VERSION_KEY,
    _OTHER_SOURCES_KEY,
    _EXPLANATION_KEY,
    _LACKING_KEY,
)
_ESCAPED_KEY = "escaped_metadata"
"""The user's entries that could be read as another header, as one line of JSON."""

_RETRIEVAL_SCORE_KEY = "retrieval_score"
_RESERVED_KEYS = METADATA_KEYS | {*_HEADER_KEYS, _ESCAPED_KEY}
_MEDIA_FIELDS = (
    "image",
    "image_path",
    "image_url",
    "image_resource",
    "audio_resource",
    "video_resource",
)


@dataclass(frozen=True)
class Nodes:
    """Implements `Framework` and `ToolFramework` of `pondera.adapters` for LlamaIndex.

    Args:
        style: the layout of the weights.
        version_key: the postprocessor's option. A key that the user names is read even if the
            node excludes it.
    """

    style: PromptStyle = field(default_factory=PromptStyle)
    version_key: str | None = None

    def read(self, item: NodeWithScore) -> ParsedItem:
        node = item.node
        if not _RESERVED_KEYS.isdisjoint(node.metadata):
            node = copy_without_selection(node)
        llm_excluded = set(node.excluded_llm_metadata_keys)
        unread_keys = llm_excluded.intersection(node.excluded_embed_metadata_keys)
        if self.version_key is not None:
            unread_keys = {key for key in unread_keys if key.lower() != self.version_key.lower()}
        location = {
            "doc_id": node.ref_doc_id,
            "start_char_idx": vars(node).get("start_char_idx"),
        }
        return ParsedItem(
            text=node.get_content(MetadataMode.NONE),
            metadata={key: value for key, value in location.items() if value is not None}
            | get_user_metadata(node.metadata, unread_keys),
            stored_vector=node.embedding or None,
            embed_text=node.get_content(MetadataMode.EMBED),
            all_metadata=node.metadata,
            prompt_metadata=get_user_metadata(node.metadata, llm_excluded),
        )

    def read_text(self, item: Any) -> str:
        match item:
            case NodeWithScore() | BaseNode():
                return item.get_content(MetadataMode.NONE)
            case {"node": node}:
                return self.read_text(node)
            case {"text_resource": {"text": str(text)}} | {"text": str(text)}:
                return text
        raise TypeError(
            "Each entry of seen must be a string, a node or a node's to_dict(), "
            f"got {type(item).__name__}."
        )

    def read_message(self, message: Any) -> Any:
        """Accept a `ChatMessage`, or a dict in the core's format."""
        if not isinstance(message, ChatMessage):
            return message
        tool_calls = message.additional_kwargs.get("tool_calls") or [
            block for block in message.blocks if block.block_type == "tool_call"
        ]
        return {"role": message.role.value, "content": message.content, "tool_calls": tool_calls}

    def write(
        self, item: NodeWithScore, passage: Passage, metadata: dict[str, Any]
    ) -> NodeWithScore:
        """Return a copy whose header shows the weight, with `metadata` excluded from models."""
        node = copy_without_selection(item.node)
        if passage.text != node.get_content(MetadataMode.NONE):
            node.set_content(passage.text)  # trim=True
        hidden = dict(metadata)
        if item.score is not None and _RETRIEVAL_SCORE_KEY not in node.metadata:
            hidden[_RETRIEVAL_SCORE_KEY] = float(item.score)
        visible = get_user_metadata(node.metadata, node.excluded_llm_metadata_keys)
        unsafe = {
            key: value
            for key, value in visible.items()
            if not is_safe_header(key, value, _HEADER_KEYS)
        }
        leading = self._build_leading_header(passage, metadata, visible)
        trailing = _drop_empty_values(
            {
                _ESCAPED_KEY: to_json_line(unsafe) if unsafe else "",
                _OTHER_SOURCES_KEY: _format_other_sources(passage),
            }
        )
        update = {
            "metadata": leading | node.metadata | trailing | hidden,
            "excluded_llm_metadata_keys": [*node.excluded_llm_metadata_keys, *hidden, *unsafe],
            "excluded_embed_metadata_keys": [
                *node.excluded_embed_metadata_keys,
                *leading,
                *trailing,
                *hidden,
            ],
        }
        if (template := vars(node).get("text_template")) is not None:
            update["text_template"] = add_delimiters(template, passage.text)
        node = node.model_copy(update=update)
        return item.model_copy(update={"node": node, "score": passage.relevance})

    def format_items(self, items: Sequence[NodeWithScore], context: Context) -> str:
        """Join the nodes as LlamaIndex's response synthesizers do."""
        return "\n\n".join(item.get_content(MetadataMode.LLM) for item in items)

    def format_item(self, item: NodeWithScore, number: int, style: PromptStyle) -> str:
        """Also show the visible metadata that the header omits, as LlamaIndex's own tools do."""
        entry = self.build_entry(item)
        text = style.passage(entry, number)
        in_header = {get_source(entry.metadata or {}), entry.heading}
        remaining = {
            key: value
            for key, value in (entry.metadata or {}).items()
            if str(value) not in in_header
        }
        if remaining and style.template is None:
            return f"{text}\nmetadata: {to_json_line(remaining)}"
        return text

    def build_entry(self, item: NodeWithScore) -> Entry:
        """Convert a returned node to the input of `PromptStyle`, without its excluded metadata."""
        parsed = self.read(item)
        return build_entry(parsed.text, item.metadata, parsed.prompt_metadata)

    def dump_item(self, item: NodeWithScore) -> dict[str, Any]:
        node = item.node.model_copy(update={"embedding": None})
        return {"node": doc_to_json(node), "score": item.score}

    def load_item(self, data: Mapping[str, Any]) -> NodeWithScore:
        return NodeWithScore(node=json_to_doc(copy_containers(data["node"])), score=data["score"])

    def _build_leading_header(
        self, passage: Passage, metadata: Mapping[str, Any], visible: Mapping[str, Any]
    ) -> dict[str, str]:
        """Return the entries that precede the user's. There is always at least one."""
        number, version = metadata["pondera_number"], metadata["pondera_version"]
        header = {_WEIGHT_KEY: self.style.label(passage.weight)}
        if not header[_WEIGHT_KEY]:
            # LlamaIndex skips `text_template`, with its delimiters, if no metadata is visible.
            header[_NUMBER_KEY] = str(number)
        if str(visible.get("version")) != version:
            header[_VERSION_KEY] = version
        if number == 1:
            # Chat and citation engines have their own prompts, so the first node has these lines.
            header[_EXPLANATION_KEY] = self.style.explanation
            header[_LACKING_KEY] = metadata["pondera_lacking"]
        return _drop_empty_values(header)


def has_text(node: BaseNode) -> bool:
    """Return False for media nodes without text, which the postprocessor passes through."""
    return bool(node.get_content().strip()) or not any(map(vars(node).get, _MEDIA_FIELDS))


def copy_without_selection(node: BaseNode) -> BaseNode:
    """Return a copy of `node` without the metadata and delimiters of an earlier selection."""
    # A document can contain any metadata key, but only code can exclude one.
    is_escaped = _ESCAPED_KEY in node.metadata and _ESCAPED_KEY in node.excluded_embed_metadata_keys
    escaped = json.loads(node.metadata[_ESCAPED_KEY]) if is_escaped else {}
    update = {
        "metadata": get_user_metadata(node.metadata, _RESERVED_KEYS),
        "excluded_llm_metadata_keys": [
            key
            for key in node.excluded_llm_metadata_keys
            if key not in _RESERVED_KEYS and key not in escaped
        ],
        "excluded_embed_metadata_keys": [
            key for key in node.excluded_embed_metadata_keys if key not in _RESERVED_KEYS
        ],
    }
    if (template := vars(node).get("text_template")) is not None:
        update["text_template"] = remove_delimiters(template)
    return node.model_copy(update=update)


def _format_other_sources(passage: Passage) -> str:
    own_citation = get_citation(passage.metadata)
    others = [
        source for source in passage.sources[bool(passage.source) :] if source != own_citation
    ]
    omitted_count = len(others) - MAX_HEADER_SOURCES
    suffix = [f"and {omitted_count} more"] if omitted_count > 0 else []
    return "; ".join([*others[:MAX_HEADER_SOURCES], *suffix])


def _drop_empty_values(entries: Mapping[str, str]) -> dict[str, str]:
    return {key: to_single_line(value) for key, value in entries.items() if value}

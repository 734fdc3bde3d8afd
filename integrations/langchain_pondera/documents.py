"""Conversions between LangChain's documents and messages and pondera's passages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages

from langchain_pondera.prompts import format_documents
from pondera import Context, Passage, PromptStyle
from pondera.adapters import ParsedItem, build_entry, copy_containers, get_user_metadata


@dataclass(frozen=True)
class Documents:
    """Implements `Framework` and `ToolFramework` of `pondera.adapters` for LangChain."""

    style: PromptStyle = field(default_factory=PromptStyle)

    def read(self, item: Document) -> ParsedItem:
        # EmbeddingsFilter returns a Document subclass that has the vector in its `state`.
        state = vars(item).get("state")
        vector = state.get("embedded_doc") if isinstance(state, dict) else None
        return ParsedItem(item.page_content, get_user_metadata(item.metadata), vector)

    def read_text(self, item: Any) -> str:
        # A checkpointer returns `model_dump()`, or `to_json()` with the fields under "kwargs".
        match item:
            case (
                Document(page_content=text)
                | {"page_content": str(text)}
                | {"kwargs": {"page_content": str(text)}}
            ):
                return text
        raise TypeError(
            'Each entry of seen must be a string, a Document or a dict with "page_content", '
            f"got {type(item).__name__}."
        )

    def read_message(self, message: Any) -> dict[str, Any]:
        """Accept a message object, a `(role, text)` pair or a dict. Attachments are ignored."""
        (message,) = convert_to_messages([message])
        if isinstance(message, AIMessage):
            return {
                "role": "assistant",
                "content": str(message.text),
                "tool_calls": _has_tool_call(message),
            }
        role = "user" if isinstance(message, HumanMessage) else getattr(message, "role", "other")
        return {"role": role, "content": str(message.text)}

    def write(self, item: Document, passage: Passage, metadata: dict[str, Any]) -> Document:
        """Return a copy of the same class that shares no dict with `item`."""
        update = {
            "page_content": passage.text,
            "metadata": get_user_metadata(item.metadata) | metadata,
        }
        if isinstance(state := vars(item).get("state"), dict):
            update["state"] = dict(state)
        return item.model_copy(update=update)

    def format_items(self, items: Sequence[Document], context: Context) -> str:
        """Return the output of `format_documents`. That of `document_prompt` is no longer."""
        return format_documents(items, self.style) if items else context.lacking

    def format_item(self, item: Document, number: int, style: PromptStyle) -> str:
        return style.passage(build_entry(item.page_content, item.metadata), number)

    def dump_item(self, item: Document) -> dict[str, Any]:
        return {"id": item.id, "page_content": item.page_content, "metadata": item.metadata}

    def load_item(self, data: Mapping[str, Any]) -> Document:
        return Document(**copy_containers(data))


def _has_tool_call(message: AIMessage) -> bool:
    """A message built from Anthropic's format has its calls only in content blocks."""
    return bool(message.tool_calls or message.invalid_tool_calls) or any(
        isinstance(block, dict) and block.get("type") == "tool_use"
        for block in (message.content if isinstance(message.content, list) else ())
    )

"""The interface that an adapter implements for its framework's documents and messages."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from pondera.context import Context
from pondera.passage import Passage


class ParsedItem(NamedTuple):
    """The values that pondera reads from one document or node.

    Attributes:
        text: the item's text, unmodified.
        metadata: the metadata that the selection may use.
        stored_vector: the vector that a store attached to the item, if any.
        embed_text: what the framework sends to an embedder or a reranker, if it is not `text`.
        all_metadata: the complete metadata, if `metadata` omits excluded keys.
        prompt_metadata: the metadata that a prompt may show, if the host restricts it.
    """

    text: str
    metadata: Mapping[str, Any]
    stored_vector: Any = None
    embed_text: str | None = None
    all_metadata: Mapping[str, Any] | None = None
    prompt_metadata: Mapping[str, Any] | None = None


class Framework[Item](Protocol):
    """Conversions between a framework's items and pondera's passages."""

    def read(self, item: Item) -> ParsedItem:
        """Parse `item`, ignoring whatever an earlier selection wrote to it."""
        ...

    def read_text(self, item: Any) -> str:
        """Return the text of an entry of `seen`: an item, or an item serialized as a dict."""
        ...

    def read_message(self, message: Any) -> Mapping[str, Any]:
        """Convert a chat message to a dict with "role" and "content"."""
        ...

    def write(self, item: Item, passage: Passage, metadata: dict[str, Any]) -> Item:
        """Return a copy of `item` with `passage.text` as its text and `metadata` added."""
        ...

    def format_items(self, items: Sequence[Item], context: Context) -> str:
        """Return the prompt text for the results of `write`. `max_tokens` applies to it."""
        ...

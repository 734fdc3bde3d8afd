"""Formatters that put the weights of documents into a LangChain prompt."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.documents import Document
from langchain_core.prompts import StringPromptTemplate

from pondera import Entry, PromptStyle
from pondera.adapters import NOTHING_SHOWN, build_block_labels, build_entry, require_weight


class EmptyResult(list[Document]):
    """An empty list with the reason that no document was selected.

    A checkpointer restores it as a plain list, which is formatted as the generic `NOTHING_SHOWN`.
    """

    reason = NOTHING_SHOWN


def format_documents(documents: Sequence[Document], style: PromptStyle | None = None) -> str:
    """Format the compressor's output as prompt text, like `pondera.format_context`.

    Args:
        documents: the selected documents. They are shown in the given order.
        style: the layout; pass the same one as to the compressor.
    """
    if not documents:
        return documents.reason if isinstance(documents, EmptyResult) else NOTHING_SHOWN
    style = replace(style or PromptStyle(), order="reading")
    return style.render(_build_entries(documents), documents[0].metadata.get("pondera_lacking", ""))


def document_prompt(
    style: PromptStyle | None = None, *, source: bool = True
) -> StringPromptTemplate:
    """Create the `document_prompt` of `create_retriever_tool` or `create_stuff_documents_chain`.

    Args:
        style: the layout. Every document must have each metadata key that its template shows.
        source: show each document's source and page.
    """
    style = style or PromptStyle()
    variables = [
        "page_content",
        "context_weight",
        "pondera_number",
        "pondera_version",
        "pondera_heading",
        "pondera_lacking",
        *["pondera_sources"] * source,
        *style.metadata_keys,
    ]
    return _DocumentPrompt(input_variables=variables, style=style)


def to_content_blocks(
    documents: Sequence[Document], *, show_weights: bool = False
) -> list[dict[str, Any]]:
    """Convert the compressor's output to `search_result` blocks, which Anthropic's models cite.

    Args:
        documents: the selected documents.
        show_weights: append each weight to the block's title, which citations repeat.
    """
    blocks = []
    for number, entry in enumerate(_build_entries(documents), start=1):
        source, title = build_block_labels(entry, number, show_weights)
        blocks.append(
            {
                "type": "search_result",
                "source": source,
                "title": title,
                "content": [{"type": "text", "text": entry.text}],
                "citations": {"enabled": True},
            }
        )
    return blocks


class _DocumentPrompt(StringPromptTemplate):
    style: PromptStyle

    def format(self, **kwargs: Any) -> str:
        number = kwargs["pondera_number"]
        passage = self.style.passage(build_entry(kwargs["page_content"], kwargs), number)
        # Documents are formatted one at a time, so the first has the lines that apply to all.
        preamble = [self.style.explanation, kwargs["pondera_lacking"]] if number == 1 else []
        return "\n\n".join(filter(None, [*preamble, passage]))


def _build_entries(documents: Sequence[Document]) -> list[Entry]:
    for index, document in enumerate(documents):
        require_weight(document.metadata, f"Document {index}", "PonderaCompressor")
    return [build_entry(document.page_content, document.metadata) for document in documents]

"""`to_content_blocks`, checked against the types of the frameworks and of Anthropic's SDK."""

import pytest
from anthropic.types import SearchResultBlockParam
from langchain_core.documents import Document
from langchain_core.tools import tool
from llama_index.core.base.llms.types import CitableBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import ImageNode, NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool
from pydantic import TypeAdapter

import langchain_pondera as lc
import llama_index_pondera as li

pytestmark = pytest.mark.models

QUESTION = "When does the ferry leave?"
TEXTS = ["The ferry leaves:\n  at noon.", "The cafe opens at nine."]
METADATA = [{"source": "guide.pdf", "page_label": "7", "title": "Times", "version": "2"}, {}]
EXPECTED_LABELS = [("guide.pdf, page 7", "Times (version 2)"), ("passage 2", "passage 2")]


def test_langchain_blocks_are_valid_search_results_and_tool_content():
    documents = [Document(text, metadata=data) for text, data in zip(TEXTS, METADATA, strict=True)]
    selected = lc.PonderaCompressor(top_n=2).compress_documents(documents, QUESTION)
    blocks = lc.to_content_blocks(selected)
    assert [(block["source"], block["title"]) for block in blocks] == EXPECTED_LABELS
    adapter = TypeAdapter(SearchResultBlockParam)
    for block, text in zip(blocks, TEXTS, strict=True):
        validated = adapter.validate_python(block, strict=True)
        # The SDK declares `content` as an Iterable, which pydantic validates during iteration.
        assert validated | {"content": list(validated["content"])} == block
        assert block["content"] == [{"type": "text", "text": text}]

    search = tool("search", description="Search.")(lambda query: blocks)
    call = {"type": "tool_call", "name": "search", "id": "1", "args": {"query": QUESTION}}
    assert search.invoke(call).content == blocks
    assert "version 2, weight: " in lc.to_content_blocks(selected, show_weights=True)[0]["title"]
    with pytest.raises(ValueError, match="Document 0 has no context_weight"):
        lc.to_content_blocks(documents)


def test_llama_index_blocks_are_valid_citable_blocks_and_tool_output():
    nodes = [TextNode(text=text, metadata=data) for text, data in zip(TEXTS, METADATA, strict=True)]
    nodes[1].metadata = {"source": "secret.md", "title": "Secret", "version": "9"}
    nodes[1].excluded_llm_metadata_keys = list(nodes[1].metadata)
    inputs = [NodeWithScore(node=node) for node in (*nodes, ImageNode(image_path="a.png"))]
    selected = li.PonderaPostprocessor(top_n=2).postprocess_nodes(inputs, query_str=QUESTION)
    blocks = li.to_content_blocks(selected)
    assert [(block.source, block.title) for block in blocks] == EXPECTED_LABELS
    assert [block.content[0].text for block in blocks] == TEXTS
    assert {type(block) for block in blocks} == {CitableBlock}
    message = ChatMessage(role="user", blocks=blocks)
    assert ChatMessage.model_validate_json(message.model_dump_json()) == message
    assert FunctionTool.from_defaults(lambda: blocks, name="search").call().blocks == blocks

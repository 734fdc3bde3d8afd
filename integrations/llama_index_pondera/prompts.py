"""A question-answering template and citable content blocks for the selected nodes."""

from collections.abc import Sequence

from llama_index.core.base.llms.types import CitableBlock, TextBlock
from llama_index.core.prompts import PromptTemplate, PromptType
from llama_index.core.schema import NodeWithScore

from llama_index_pondera.nodes import Nodes
from pondera import PromptStyle
from pondera.adapters import build_block_labels, require_weight


def qa_template(style: PromptStyle | None = None) -> PromptTemplate:
    """Create a `text_qa_template` for a query engine that explains the weights.

    Args:
        style: the postprocessor's style.
    """
    return PromptTemplate(
        "Answer the question from the passages below. {weights_note}\n\n"
        "{context_str}\n\nQuestion: {query_str}\nAnswer: ",
        prompt_type=PromptType.QUESTION_ANSWER,
        weights_note=(style or PromptStyle()).explanation,
    )


def to_content_blocks(
    nodes: Sequence[NodeWithScore], *, show_weights: bool = False
) -> list[CitableBlock]:
    """Convert the postprocessor's output to blocks for a provider that cites natively.

    Args:
        nodes: the selected nodes. Media nodes without text are skipped.
        show_weights: append each weight to the block's title, which citations repeat.
    """
    blocks: list[CitableBlock] = []
    for index, node in enumerate(nodes):
        if node.get_content().strip():
            require_weight(node.metadata, f"Node {index}", "PonderaPostprocessor")
            entry = Nodes().build_entry(node)
            source, title = build_block_labels(entry, len(blocks) + 1, show_weights)
            content = TextBlock(text=entry.text)
            blocks.append(CitableBlock(source=source, title=title, content=[content]))
    return blocks

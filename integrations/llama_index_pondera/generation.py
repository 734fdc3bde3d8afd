"""A response synthesizer that applies the nodes' weights to a local model's attention."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import MockLLM
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType
from llama_index.core.types import RESPONSE_TEXT_TYPE

from llama_index_pondera.nodes import Nodes
from pondera.adapters import require_weight
from pondera.generation import (
    agenerate_with_weights,
    astream_with_weights,
    generate_with_weights,
    stream_with_weights,
)


class WeightedSynthesizer(BaseSynthesizer):
    """Answer from `PonderaPostprocessor`'s nodes, with `generate_with_weights`.

    The nodes are shown in the order given, in one prompt.

    Args:
        model: a transformers causal language model.
        tokenizer: its tokenizer.
        streaming: return streaming responses.
        callback_manager: by default, that of LlamaIndex's `Settings`.
        **generate_kwargs: keywords of `generate_with_weights`, such as `strength`, `style` and
            `max_new_tokens`. Keywords of `synthesize` take precedence.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        streaming: bool = False,
        callback_manager: CallbackManager | None = None,
        **generate_kwargs: Any,
    ) -> None:
        # The base class requires an LLM, and would otherwise load OpenAI's. It is never called.
        super().__init__(llm=MockLLM(), callback_manager=callback_manager, streaming=streaming)
        self._arguments = {"model": model, "tokenizer": tokenizer, **generate_kwargs}

    def synthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        """The base class passes only texts to `get_response`, so this adds the nodes."""
        return super().synthesize(
            query, nodes, additional_source_nodes, weighted_nodes=nodes, **response_kwargs
        )

    async def asynthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        return await super().asynthesize(
            query, nodes, additional_source_nodes, weighted_nodes=nodes, **response_kwargs
        )

    def get_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> RESPONSE_TEXT_TYPE:
        arguments = self._build_arguments(query_str, **response_kwargs)
        return (stream_with_weights if self._streaming else generate_with_weights)(**arguments)

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> RESPONSE_TEXT_TYPE:
        arguments = self._build_arguments(query_str, **response_kwargs)
        if self._streaming:
            return astream_with_weights(**arguments)
        return await agenerate_with_weights(**arguments)

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        if prompts_dict:
            raise ValueError("WeightedSynthesizer has no prompt templates. Pass instruction=.")

    def _build_arguments(
        self, question: str, weighted_nodes: Sequence[NodeWithScore] = (), **kwargs: Any
    ) -> dict[str, Any]:
        if not weighted_nodes:
            raise ValueError("text_chunks have no weights. Call synthesize(query, nodes).")
        for index, node in enumerate(weighted_nodes):
            require_weight(node.metadata, f"Node {index}", "PonderaPostprocessor")
        arguments = self._arguments | kwargs
        if arguments.get("style"):
            arguments["style"] = replace(arguments["style"], order="reading")
        return {
            "question": question,
            "context": [Nodes().build_entry(node) for node in weighted_nodes],
            "lacking": weighted_nodes[0].metadata.get("pondera_lacking"),
            **arguments,
        }

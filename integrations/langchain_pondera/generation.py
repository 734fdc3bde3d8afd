"""A Runnable that applies the documents' weights to a local model's attention."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from langchain_pondera.prompts import format_documents
from pondera.adapters import build_entry, require_weight
from pondera.generation import (
    agenerate_with_weights,
    astream_with_weights,
    generate_with_weights,
    stream_with_weights,
)


class WeightedGenerator(Runnable[Mapping[str, Any], str]):
    """Map `{"question": str, "context": documents}` to the answer, with `generate_with_weights`.

    The documents are `PonderaCompressor`'s output, and are shown in the order given.

    Args:
        model: a transformers causal language model.
        tokenizer: its tokenizer.
        question_key: the input's key for the question. `create_retrieval_chain` uses "input".
        **generate_kwargs: keywords of `generate_with_weights`, such as `strength`, `style` and
            `max_new_tokens`. Keywords of a call, or of `bind`, take precedence.
    """

    def __init__(
        self, model: Any, tokenizer: Any, *, question_key: str = "question", **generate_kwargs: Any
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.question_key = question_key
        self.generate_kwargs = generate_kwargs

    def invoke(
        self, input: Mapping[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> str:
        def generate(inputs: Mapping[str, Any]) -> str:
            return generate_with_weights(**self._build_arguments(inputs, kwargs))

        return self._call_with_config(generate, input, config)

    async def ainvoke(
        self, input: Mapping[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> str:
        async def generate(inputs: Mapping[str, Any]) -> str:
            return await agenerate_with_weights(**self._build_arguments(inputs, kwargs))

        return await self._acall_with_config(generate, input, config)

    def stream(
        self, input: Mapping[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[str]:
        def transform(chunks: Iterator[Mapping[str, Any]]) -> Iterator[str]:
            for inputs in chunks:
                yield from stream_with_weights(**self._build_arguments(inputs, kwargs))

        return self._transform_stream_with_config(iter([input]), transform, config)

    def astream(
        self, input: Mapping[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[str]:
        async def iterate_input() -> AsyncIterator[Mapping[str, Any]]:
            yield input

        async def transform(chunks: AsyncIterator[Mapping[str, Any]]) -> AsyncIterator[str]:
            async for inputs in chunks:
                arguments = self._build_arguments(inputs, kwargs)
                async with aclosing(astream_with_weights(**arguments)) as stream:
                    async for text in stream:
                        yield text

        return self._atransform_stream_with_config(iterate_input(), transform, config)

    def _build_arguments(self, inputs: Mapping[str, Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(inputs, Mapping) or not {self.question_key, "context"} <= inputs.keys():
            actual = list(inputs) if isinstance(inputs, Mapping) else type(inputs).__name__
            raise ValueError(
                f"The input must be a dict with the keys {self.question_key!r} and 'context', "
                f"got {actual}."
            )
        documents = inputs["context"]
        if isinstance(documents, str):
            raise TypeError("context must be a list of documents, got str: text has no weights.")
        options = self.generate_kwargs | kwargs
        if options.get("style"):
            options["style"] = replace(options["style"], order="reading")
        for index, document in enumerate(documents):
            require_weight(document.metadata, f"Document {index}", "PonderaCompressor")
        # An empty result is formatted as the reason that it is empty.
        lacking = (
            documents[0].metadata.get("pondera_lacking")
            if documents
            else format_documents(documents)
        )
        return {
            "model": self.model,
            "tokenizer": self.tokenizer,
            "question": inputs[self.question_key],
            "context": [build_entry(item.page_content, item.metadata) for item in documents],
            "lacking": lacking,
            **options,
        }

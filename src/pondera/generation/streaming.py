"""Streaming and async forms of `generate_with_weights`, which run it on a worker thread."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from pondera.context import Context
from pondera.generation.generate import generate_with_weights
from pondera.prompt import Entry
from pondera.support.extras import import_optional


def stream_with_weights(
    model: Any, tokenizer: Any, question: str, context: Context | Sequence[Entry], **kwargs: Any
) -> Generator[str]:
    """Yield the answer in chunks. Closing the generator stops generation.

    Args:
        model, tokenizer, question, context, **kwargs: as for `generate_with_weights`,
            except `streamer`.
    """
    streamer = _create_streamer("TextIteratorStreamer", tokenizer)
    with ThreadPoolExecutor(1) as executor, _stop_on_exit(kwargs) as kwargs:
        future = executor.submit(
            generate_with_weights, model, tokenizer, question, context, streamer=streamer, **kwargs
        )
        # `generate` does not end the stream when it raises.
        future.add_done_callback(lambda _: streamer.on_finalized_text("", stream_end=True))
        yield from filter(None, streamer)
        future.result()


async def agenerate_with_weights(
    model: Any, tokenizer: Any, question: str, context: Context | Sequence[Entry], **kwargs: Any
) -> str:
    """Return the answer without blocking the event loop. Cancellation stops generation.

    Args:
        model, tokenizer, question, context, **kwargs: as for `generate_with_weights`.
    """
    with _stop_on_exit(kwargs) as kwargs:
        return await asyncio.to_thread(
            generate_with_weights, model, tokenizer, question, context, **kwargs
        )


async def astream_with_weights(
    model: Any, tokenizer: Any, question: str, context: Context | Sequence[Entry], **kwargs: Any
) -> AsyncGenerator[str]:
    """Yield the answer in chunks. Closing the generator or cancellation stops generation.

    Args:
        model, tokenizer, question, context, **kwargs: as for `generate_with_weights`,
            except `streamer`.
    """
    streamer = _create_streamer("AsyncTextIteratorStreamer", tokenizer)
    task = asyncio.create_task(
        agenerate_with_weights(model, tokenizer, question, context, streamer=streamer, **kwargs)
    )
    task.add_done_callback(lambda _: streamer.on_finalized_text("", stream_end=True))
    try:
        async for chunk in streamer:
            if chunk:
                yield chunk
        await task
    finally:
        task.cancel()


def _create_streamer(class_name: str, tokenizer: Any) -> Any:
    streamer_class = getattr(import_optional("transformers", "torch"), class_name)
    return streamer_class(tokenizer, skip_prompt=True, skip_special_tokens=True)


@contextmanager
def _stop_on_exit(kwargs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield `kwargs` with one more stopping criterion, which is met once the block has exited."""
    has_exited = threading.Event()

    def check_exit(input_ids: Any, scores: Any, **_: Any) -> Any:
        return input_ids.new_full(input_ids.shape[:1], has_exited.is_set()).bool()

    try:
        yield kwargs | {"stopping_criteria": [*(kwargs.get("stopping_criteria") or ()), check_exit]}
    finally:
        has_exited.set()

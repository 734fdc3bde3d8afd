import asyncio
import threading

import pytest

from pondera import Entry
from pondera.generation import (
    agenerate_with_weights,
    astream_with_weights,
    generate_with_weights,
    stream_with_weights,
)
from tiny_readers import Recorder, create_model, create_tokenizer

TIMEOUT_SECONDS = 60
MAX_NEW_TOKENS = 600


@pytest.fixture(scope="module")
def arguments():
    """Generation is restricted to letters, which the streamer emits one by one."""
    tokenizer = create_tokenizer()
    allowed_ids = tokenizer.encode("abcdefghijklmnopqrstuvwxyz")
    return {
        "model": create_model(),
        "tokenizer": tokenizer,
        "question": "When?",
        "context": [Entry("At noon.", 0.1), Entry("At one.", 0.9)],
        "prefix_allowed_tokens_fn": lambda *_: allowed_ids,
    }


def collect_sync(**arguments):
    return list(stream_with_weights(**arguments))


def collect_async(**arguments):
    async def collect():
        return [chunk async for chunk in astream_with_weights(**arguments)]

    return asyncio.run(collect())


@pytest.mark.parametrize("collect", [collect_sync, collect_async])
def test_chunks_concatenate_to_the_answer(arguments, collect):
    chunks = collect(**arguments, max_new_tokens=12)
    assert len(chunks) == 12
    assert "".join(chunks) == generate_with_weights(**arguments, max_new_tokens=12)


@pytest.mark.parametrize("collect", [collect_sync, collect_async])
def test_errors_reach_the_consumer(arguments, collect):
    def raise_error(*_, **__):
        raise RuntimeError("criterion failed")

    with pytest.raises(ValueError, match="window"):
        collect(**arguments, max_new_tokens=5000)
    with pytest.raises(RuntimeError, match="criterion failed"):
        collect(**arguments, stopping_criteria=[raise_error])


def test_closing_a_stream_stops_generation(arguments):
    recorder, thread_count = Recorder(), threading.active_count()
    stream = stream_with_weights(
        **arguments, max_new_tokens=MAX_NEW_TOKENS, logits_processor=[recorder]
    )
    next(stream)
    stream.close()
    assert len(recorder.logits) < MAX_NEW_TOKENS
    assert threading.active_count() <= thread_count


def test_closing_an_async_stream_stops_generation(arguments):
    recorder = Recorder()

    async def read_first_chunk():
        stream = astream_with_weights(
            **arguments, max_new_tokens=MAX_NEW_TOKENS, logits_processor=[recorder]
        )
        await anext(stream)
        await stream.aclose()
        await asyncio.get_running_loop().shutdown_default_executor()

    asyncio.run(read_first_chunk())
    assert len(recorder.logits) < MAX_NEW_TOKENS


def test_cancellation_stops_generation(arguments):
    recorder, has_started, is_cancelled = Recorder(), threading.Event(), threading.Event()

    def wait_for_cancellation(input_ids, scores):
        has_started.set()
        assert is_cancelled.wait(TIMEOUT_SECONDS)
        return scores

    async def cancel_generation():
        task = asyncio.create_task(
            agenerate_with_weights(**arguments, logits_processor=[recorder, wait_for_cancellation])
        )
        assert await asyncio.to_thread(has_started.wait, TIMEOUT_SECONDS)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        is_cancelled.set()

    asyncio.run(cancel_generation())
    assert len(recorder.logits) == 1

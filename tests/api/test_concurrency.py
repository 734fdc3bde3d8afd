"""Threads, tasks, forks and Ray workers give the results of serial calls."""

import asyncio
import json
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, clear_caches, format_context

pytestmark = pytest.mark.models

EXAMPLES = Path(__file__).parents[2] / "examples"
QUERIES = [f"The ferry has a builder {index % 4}" for index in range(40)]
TEXTS = PASSAGES[:2] + PASSAGES[3:8]


def run_in_threads(selector):
    with ThreadPoolExecutor(16) as executor:
        return list(executor.map(lambda query: selector.select(query, TEXTS), QUERIES))


def run_in_tasks(selector):
    async def gather_calls():
        return await asyncio.gather(*(selector.aselect(query, TEXTS) for query in QUERIES))

    return asyncio.run(gather_calls())


def run_in_batch(selector):
    return selector.select_many(QUERIES, [TEXTS] * len(QUERIES))


@pytest.mark.parametrize("run", [run_in_threads, run_in_tasks, run_in_batch])
def test_concurrent_calls_give_the_serial_results(run):
    selector = ContextSelector(top_n=2, device="cpu")
    serial = [selector.select(query, TEXTS) for query in QUERIES[:4]] * 10
    clear_caches()
    assert run(selector) == serial


def test_threads_share_the_exact_models():
    selector = ContextSelector(top_n=2, exact=True)
    selections = {
        frozenset(passage.index for passage in context.passages)
        for context in run_in_threads(selector)
    }
    assert selections == {
        frozenset(passage.index for passage in selector.select(QUERIES[0], TEXTS).passages)
    }


def test_a_call_that_is_cancelled_midway_leaves_the_next_one_working():
    entered, released = threading.Event(), threading.Event()

    class SlowScorer:
        scale = "logit"

        def score(self, query, texts):
            entered.set()
            released.wait(30)
            return [len(text) / 100 for text in texts]

    async def cancel_then_select():
        task = asyncio.create_task(selector.aselect(QUESTION, TEXTS))
        await asyncio.to_thread(entered.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        released.set()
        return await selector.aselect(QUESTION, TEXTS)

    selector = ContextSelector(scorer=SlowScorer())
    assert asyncio.run(cancel_then_select()) == selector.select(QUESTION, TEXTS)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("exact", [False, True])
def test_a_fork_after_first_use_works(exact):
    selector = ContextSelector(top_n=2, device="cpu", exact=exact)
    clear_caches()
    expected = selector.select(QUESTION, PASSAGES)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(selector.select, (QUESTION, PASSAGES)).get(60) == expected


def test_the_ray_example_gives_what_one_process_does(tmp_path):
    input_path, home, output_directory = (
        EXAMPLES / "labelled.jsonl",
        tmp_path / "home",
        tmp_path / "output",
    )
    home.mkdir()
    # Without this file, Ray queries cloud metadata services even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps the cluster on loopback, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    subprocess.run(
        [sys.executable, EXAMPLES / "ray_batch.py", input_path, output_directory],
        env=os.environ | environment,
        check=True,
        timeout=300,
    )
    rows = [
        json.loads(line)
        for path in output_directory.iterdir()
        for line in path.read_text().splitlines()
    ]
    assert {row["query"]: row["context"] for row in rows} == {
        row["query"]: format_context(ContextSelector(top_n=2).select(row["query"], row["passages"]))
        for row in map(json.loads, input_path.read_text().splitlines())
    }


@pytest.mark.parametrize("deadline", [None, 60])
def test_sync_searches_run_on_the_callers_thread_and_async_ones_off_the_event_loop(deadline):
    threads, selector = [], ContextSelector(deadline=deadline)
    keywords = {"search": lambda query: threads.append(threading.current_thread()), "follow_ups": 1}
    selector.select(QUESTION, PASSAGES[:1], **keywords)
    asyncio.run(selector.aselect(QUESTION, PASSAGES[:1], **keywords))
    assert [thread is threading.current_thread() for thread in threads] == [True, False]

"""Latency beside stalled calls, the delay past a deadline, and throughput under overload.

python benchmarks/load.py [stalls] [deadlines] [overload]
"""

import asyncio
import gc
import logging
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from memory import new_text, resident_megabytes
from pondera import Context, ContextSelector, clear_caches

STALL_COUNT, STALLS_PER_SECOND, DEADLINE_SECONDS, HEALTHY_CALL_COUNT = 200, 20, 0.5, 100
QUESTION = "When was the company that built the night ferry founded?"
SECTIONS = Path(__file__).parents[1].joinpath("examples/harbour.md").read_text().split("# ")[1:]

released = threading.Event()


class BlockingScorer:
    """Blocks on `QUESTION` until `released` is set, and scores other queries by word overlap."""

    scale = "logit"

    def score(self, query, texts):
        if query == QUESTION:
            released.wait()
        words = set(query.lower().split())
        return [3.0 * len(words & set(text.lower().split())) - 10 for text in texts]


def make_pool(size: int = 10) -> list[str]:
    return [SECTIONS[0], *(new_text(80) for _ in range(size - 1))]


def time_select(selector, pool, query=QUESTION, **keywords) -> tuple[float, Context]:
    start_time = time.perf_counter()
    context = selector.select(query, pool, **keywords)
    return time.perf_counter() - start_time, context


async def time_aselect(selector, pool, query=QUESTION, **keywords) -> tuple[float, Context]:
    start_time = time.perf_counter()
    context = await selector.aselect(query, pool, **keywords)
    return time.perf_counter() - start_time, context


def start_stalled_calls(calls_per_second: float) -> float:
    """Stall sync and async hosted calls and searches. Returns the longest delay past a deadline."""
    hosted = ContextSelector(scorer=BlockingScorer())
    hosted.select("Ready?", ["Ready."])
    hosted.deadline, local = DEADLINE_SECONDS, ContextSelector(deadline=DEADLINE_SECONDS)
    pools = [make_pool() for _ in range(STALL_COUNT)]

    async def make_call(number: int, executor: ThreadPoolExecutor) -> tuple[float, Context]:
        await asyncio.sleep(number / calls_per_second)
        if number % 4 == 0:
            return await asyncio.wrap_future(executor.submit(time_select, hosted, pools[number]))
        if number % 4 == 1:
            return await time_aselect(hosted, pools[number])
        pool = [SECTIONS[0], SECTIONS[5]]
        return await time_aselect(local, pool, search=lambda query: released.wait() and [])

    async def make_calls() -> list[tuple[float, Context]]:
        with ThreadPoolExecutor(STALL_COUNT) as executor:
            calls = (make_call(number, executor) for number in range(STALL_COUNT))
            return await asyncio.gather(*calls)

    return max(seconds for seconds, _ in asyncio.run(make_calls())) - DEADLINE_SECONDS


def measure_latency(label: str, reference_p99: float | None = None) -> float:
    """Print the latency of healthy sync and async calls, and return its 99th percentile."""
    selector, seconds = ContextSelector(deadline=DEADLINE_SECONDS), []
    for _ in range(HEALTHY_CALL_COUNT // 2):
        seconds.append(time_select(selector, make_pool())[0])
        seconds.append(asyncio.run(time_aselect(selector, make_pool()))[0])
    median, p99 = np.percentile(seconds, [50, 99])
    ratio = f" ({p99 / reference_p99:.2f} times the quiet one)" if reference_p99 else ""
    print(f"{label}: median {median:.3f} s, p99 {p99:.3f} s{ratio}", flush=True)
    return p99


def print_resources(label: str) -> None:
    clear_caches()
    gc.collect()
    print(f"{label}: {threading.active_count()} threads, {resident_megabytes():.0f} MB")


def measure_stalls() -> None:
    print_resources("before")
    quiet_p99 = measure_latency("quiet")
    for calls_per_second in (STALLS_PER_SECOND, np.inf):
        released.clear()
        with ThreadPoolExecutor(1) as executor:
            delay = executor.submit(start_stalled_calls, calls_per_second)
            if np.isfinite(calls_per_second):
                measure_latency(f"while {calls_per_second} calls a second stall", quiet_p99)
            print(f"{calls_per_second} a second: at most {delay.result():+.3f} s past the deadline")
        print_resources("stalled")
        if np.isfinite(calls_per_second):
            measure_latency(f"beside {STALL_COUNT} stalled calls", quiet_p99)
        released.set()
        time.sleep(0.5)
        print_resources("released")


def measure_deadlines() -> None:
    """Inputs whose cost is mostly outside the models."""
    generator = np.random.default_rng(0)
    letters = generator.integers(97, 123, (50_000, 6), dtype=np.uint8)
    vocabulary = letters.view("S6").ravel().astype(str)

    def make_texts(count: int, word_count: int, separator: str = " ") -> list[str]:
        rows = generator.choice(vocabulary, (count, word_count)).tolist()
        return list(map(separator.join, rows))

    def count_tokens_slowly(text: str) -> int:
        time.sleep(0.1)
        return len(text) // 4

    tables = [
        "\n".join(["Sensor status table", *(f"| {' | '.join(map(str, row))} |" for row in rows)])
        for rows in (generator.random((5, 200, 4)) < 0.05).astype(int).tolist()
    ]
    long_texts, seen = make_texts(200, 6_000, " and the "), make_texts(5_000, 40)
    workloads = {
        "5 tables of 200 rows": (tables, {"deadline": 0.2}, {}),
        "18 MB of text": (long_texts, {"deadline": 0.5}, {}),
        "18 MB with a budget": (long_texts, {"deadline": 0.5, "max_tokens": 4_000}, {}),
        "5,000 seen texts": (make_pool(500), {"deadline": 0.1}, {"seen": seen}),
        "a slow count_tokens": (
            make_pool(),
            {"deadline": 0.2, "max_tokens": 1_000, "count_tokens": count_tokens_slowly},
            {},
        ),
    }
    for label, (pool, options, keywords) in workloads.items():
        selector, query = ContextSelector(**options), "What is the sensor status?"
        for mode in ("sync", "async"):
            time.sleep(0.3)  # the previous call's last forward pass may still be running
            clear_caches()
            seconds, context = (
                time_select(selector, pool, query, **keywords)
                if mode == "sync"
                else asyncio.run(time_aselect(selector, pool, query, **keywords))
            )
            delay = seconds - options["deadline"]
            print(f"{label}, {mode}: {delay:+.3f} s, timed_out={context.timed_out}", flush=True)


def measure_overload(call_count: int = 64, deadline: float = 2.0) -> None:
    selector = ContextSelector(deadline=deadline)
    alone_seconds = np.median([time_select(selector, make_pool(50))[0] for _ in range(5)])
    pools = [make_pool(50) for _ in range(call_count)]
    with ThreadPoolExecutor(call_count) as executor:
        results = list(executor.map(lambda pool: time_select(selector, pool), pools))
    finished_count = sum(not context.timed_out for _, context in results)
    delay = max(seconds for seconds, _ in results) - deadline
    print(
        f"{call_count} calls at once, {alone_seconds:.3f} s alone, deadline {deadline} s: "
        f"{finished_count} finished, at most {delay:+.3f} s past the deadline"
    )


MEASUREMENTS = {
    "stalls": measure_stalls,
    "deadlines": measure_deadlines,
    "overload": measure_overload,
}

if __name__ == "__main__":
    logging.getLogger("pondera").setLevel(logging.ERROR)
    ContextSelector().warm_up()
    for name in sys.argv[1:] or MEASUREMENTS:
        MEASUREMENTS[name]()

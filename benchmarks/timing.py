"""Helpers for timing on pools of a given size."""

import time
from itertools import repeat

from pondera import clear_caches
from pondera.evaluation import Case


def measure_seconds(function, *arguments) -> float:
    """The wall time of one call, with pondera's caches emptied before it."""
    clear_caches()
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def resize_pools(cases: list[Case], size: int, query_count: int) -> list[Case]:
    """Each pool cut to `size`, or filled up from the pools that follow it."""
    results = []
    for index, case in enumerate(cases[:query_count]):
        metadata_by_text = {}
        for other in [*cases[index:], *cases[:index]]:
            for text, metadata in zip(other.texts, other.metadata or repeat(None), strict=False):
                metadata_by_text.setdefault(text, metadata)
        texts = list(metadata_by_text)[:size]
        metadata = [metadata_by_text[text] for text in texts] if case.metadata else None
        results.append(Case(query=case.query, texts=texts, ids=texts, labels={}, metadata=metadata))
    return results

"""Resident memory over 2,000 calls with new passages, once the caches are full. Linux only."""

import os
from itertools import count
from pathlib import Path

import numpy as np

from pondera import ContextSelector

WORDS = Path(__file__).parents[1].joinpath("examples/harbour.md").read_text().split()
# Twice what the largest cache holds: its tables grow once more after it starts to evict.
PASSAGES_TO_FILL = 100_000

generator, serial = np.random.default_rng(0), count()


def generate_text(max_words: int) -> str:
    words = generator.choice(WORDS, int(max_words ** generator.random()))
    return f"{' '.join(words)} {next(serial)}"


def get_resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


if __name__ == "__main__":
    selector = ContextSelector(top_n=3)
    selector.select(generate_text(12), [" ".join(generator.choice(WORDS, 350)) for _ in range(12)])
    filling = ContextSelector(top_n=3, scorer=None)  # this one embeds every passage
    for _ in range(PASSAGES_TO_FILL // 100):
        filling.select(generate_text(12), [generate_text(4) for _ in range(100)])
    for call in range(2_001):
        if call % 500 == 0:
            print(f"after {call} calls: {get_resident_megabytes():.0f} MB", flush=True)
        selector.select(generate_text(12), [generate_text(200) for _ in range(10)])

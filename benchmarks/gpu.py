"""Compare pondera on a GPU with CrossEncoder in float16, and its selections with the CPU's."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from pondera import ContextSelector, clear_caches
from pondera.evaluation import Case, load_cases
from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from timing import resize_pools

BASELINE = "CrossEncoder, float16"
TOP_N = 5
WARM_UP_QUERY_COUNT = 5

System = Callable[[Case], object]


def create_systems(selector: ContextSelector) -> dict[str, System]:
    options = {"device": "cuda", "model_kwargs": {"dtype": torch.float16}}
    scorer = CrossEncoder(DEFAULT_SCORER, **options)
    embedder = SentenceTransformer(DEFAULT_EMBEDDER, **options)
    library_selector = ContextSelector(top_n=TOP_N, scorer=scorer, embedder=embedder)
    models = Models(DEFAULT_SCORER, DEFAULT_EMBEDDER, "cuda", False)

    def predict(case: Case, **options):
        return scorer.predict([(case.query, text) for text in case.texts], **options)

    return {
        BASELINE: predict,
        f"{BASELINE}, one batch": lambda case: predict(case, batch_size=len(case.texts)),
        "pondera": lambda case: selector.select(case.query, case.texts),
        "pondera, scoring only": lambda case: models.score(
            [ScoringRequest(case.query, case.texts)]
        ),
        "pondera on sentence-transformers, float16": lambda case: library_selector.select(
            case.query, case.texts
        ),
    }


def measure_latencies(systems: dict[str, System], cases: list[Case]) -> dict[str, list[float]]:
    """Return each system's seconds per case, with pondera's caches cleared before every call."""
    latencies = defaultdict(list)
    for case in cases:
        for name, system in systems.items():
            clear_caches()
            start = time.perf_counter()
            system(case)
            latencies[name].append(time.perf_counter() - start)
    return latencies


def print_latencies(title: str, latencies: dict[str, list[float]]) -> None:
    print(f"\n{title}")
    for name, seconds in latencies.items():
        median, p95 = 1000 * np.percentile(seconds, [50, 95])
        speedup = sum(latencies[BASELINE]) / sum(seconds)
        print(f"  {name}: median {median:.1f} ms, p95 {p95:.1f} ms, {speedup:.2f}×", flush=True)


def print_agreement(name: str, selector: ContextSelector, cases: list[Case]) -> None:
    """Print how often `selector` returns the same passages as the CPU with `exact=True`."""
    reference = ContextSelector(top_n=TOP_N, device="cpu", exact=True)
    equal_count, differences = 0, []
    for case in cases:
        actual, expected = (
            {p.index: p.relevance for p in system.select(case.query, case.texts).passages}
            for system in (selector, reference)
        )
        equal_count += actual.keys() == expected.keys()
        differences += [abs(actual[index] - expected[index]) for index in actual.keys() & expected]
    print(
        f"\n{name}: {equal_count} of {len(cases)} selections equal the CPU's with exact=True; "
        f"relevance differs by at most {max(differences):.4f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--datasets", nargs="+", default=["doc2dial", "codebases", "qasper"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[5, 20, 50, 200])
    parser.add_argument("--queries", type=int, default=30, help="timed queries per pool size")
    parser.add_argument("--agreement-queries", type=int, default=50)
    arguments = parser.parse_args()
    selector = ContextSelector(top_n=TOP_N, device="cuda")
    selector.warm_up()  # Captures the CUDA graphs.
    systems = create_systems(selector)
    print(torch.cuda.get_device_name())
    for name in arguments.datasets:
        cases = load_cases(arguments.data / name, limit=max(80, arguments.agreement_queries))
        for size in arguments.sizes:
            measure_latencies(systems, resize_pools(cases[::-1], size, WARM_UP_QUERY_COUNT))
            latencies = measure_latencies(systems, resize_pools(cases, size, arguments.queries))
            print_latencies(f"{name}, {size} passages", latencies)
        print_agreement(name, selector, cases[: arguments.agreement_queries])


if __name__ == "__main__":
    main()

"""pondera's solvers against the published ones, on pools of real embeddings, in one run."""

import argparse
import timeit
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np

from pondera import JKO, InfoMax, Pool
from pondera.evaluation import load_cases
from published_solvers import adam_flow, refactoring_infomax, step_objective


def measure_milliseconds(function: Callable[[], object], repeat: int) -> float:
    return 1000 * float(np.median(timeit.repeat(function, number=1, repeat=repeat)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    directory = parser.parse_args().data / "hotpotqa"
    cases, vectors = (
        load_cases(directory, limit=30),
        np.load(directory / "embeddings.npy").astype(float),
    )

    def build_nearest_pool(case, size: int) -> Pool:
        rows = np.resize(np.argsort(-vectors @ case.query_embedding), size)
        return Pool(embeddings=vectors[rows], query_embedding=case.query_embedding)

    jko, pool = JKO(), build_nearest_pool(cases[0], 200)
    exact_ms = measure_milliseconds(lambda: jko.flow(pool), 50)
    adam_path = adam_flow(jko, pool)
    adam_ms = measure_milliseconds(lambda: adam_flow(jko, pool), 1)
    print(f"flow, n = 200: {exact_ms:.2f} ms, Adam {adam_ms:.0f} ms, {adam_ms / exact_ms:.0f}x")
    for name, path in (("exact", jko.flow(pool).path), ("Adam", adam_path)):
        values = [step_objective(jko, pool, p, q) for q, p in pairwise(path)]
        print(f"  {name} objective by step: {np.round(values, 4)}")

    infomax, pool = InfoMax(), cases[0].pool
    assert refactoring_infomax(infomax, pool, 10) == list(infomax.select(pool, top_n=10).indices)
    incremental_ms = measure_milliseconds(lambda: infomax.select(pool, top_n=10), 200)
    refactoring_ms = measure_milliseconds(lambda: refactoring_infomax(infomax, pool, 10), 200)
    print(
        f"InfoMax, n = 50: {incremental_ms:.2f} ms, refactoring {refactoring_ms:.2f} ms, "
        f"{refactoring_ms / incremental_ms:.1f}x"
    )
    for size in (1_000, 2_500, 5_000, 10_000):
        pool = build_nearest_pool(cases[0], size)
        elapsed_ms = measure_milliseconds(lambda pool=pool: infomax.select(pool, top_n=10), 3)
        print(f"  n = {size}: {elapsed_ms:.0f} ms, {1000 * elapsed_ms / size:.0f} µs a passage")

    methods = {"SAM-JKO": JKO(keep_groups=8), "β = 0": JKO(keep_groups=8, group_relevance=0)}
    for name, method in methods.items():
        overlaps, times = [], []
        for pool in (build_nearest_pool(case, 2_000) for case in cases):
            selections = [set(solver.select(pool, top_n=10).indices) for solver in (jko, method)]
            overlaps.append(len(selections[0] & selections[1]))
        for solver in (jko, method):
            times.append(
                measure_milliseconds(lambda m=solver, pool=pool: m.select(pool, top_n=10), 5)
            )
        print(f"{name}, n = 2,000: {times[0] / times[1]:.1f}x, keeps {np.mean(overlaps):.2f} of 10")


if __name__ == "__main__":
    main()

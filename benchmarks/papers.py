"""The two papers' claims, measured on the test splits."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.stats import entropy

from pondera import JKO, ContextSelector, Pool
from pondera.evaluation import (
    evaluate,
    info_nce,
    load_cases,
    selective_curves,
    standard_methods,
    stress,
    train_metric,
)
from pondera.evaluation.data.beir import BeirDataset
from pondera.support.arrays import log_softmax


def compute_equal_entropy_softmax(method: JKO, pool: Pool) -> np.ndarray:
    energy, target_entropy = method.energy(pool), entropy(method.flow(pool).weights)
    scale = brentq(lambda s: entropy(np.exp(log_softmax(-s * energy))) - target_entropy, 0, 1e4)
    return np.exp(log_softmax(-scale * energy))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    scifact, nfcorpus = load_cases(data / "scifact"), load_cases(data / "nfcorpus")
    metric = train_metric(load_cases(data / "scifact", split="train"))
    untrained_metric = train_metric(load_cases(data / "scifact", split="train"), epochs=0)
    losses = [
        info_nce(scifact, candidate_metric) for candidate_metric in (None, untrained_metric, metric)
    ]
    print("InfoNCE on test: plain cosine {:.3f}, untrained {:.3f}, trained {:.3f}".format(*losses))

    methods = {name: standard_methods()[name] for name in ("fusion", "InfoMax", "InfoMax+F", "JKO")}
    for name, cases, extra_methods in (
        ("scifact", scifact, {"NM-JKO": JKO(metric=metric)}),
        ("nfcorpus", nfcorpus, {}),
    ):
        report = evaluate(cases, methods=methods | extra_methods)
        print(name, {method: round(report.mean(method, "ndcg"), 4) for method in report.values})
    for signal, curve in selective_curves(nfcorpus, ContextSelector(method=JKO())).items():
        print(f"nfcorpus by {signal}:", {share: round(value, 3) for share, value in curve.items()})

    robust = JKO.robust()
    reworded = load_cases(data / "scifact", split="test-reworded")
    pools = [(a.pool, b.pool) for a, b in zip(scifact, reworded, strict=False)]

    def report_movement(name: str, compute_weights) -> None:
        pairs = [(compute_weights(a), compute_weights(b), a.embeddings) for a, b in pools]
        exact, entropic = (np.mean([stress.movement(*p, blur) for p in pairs]) for blur in (0, 0.1))
        print(f"movement, {name}: exact {exact:.4f}, entropic {entropic:.4f}", flush=True)

    for step_size in (0.1, 0.5, 2.0):
        for transport in (1.0, 0.5, 0.0):
            method = replace(robust, step_size=step_size, transport=transport)
            report_movement(f"h {step_size} α {transport}", lambda p, m=method: m.flow(p).weights)
    report_movement("softmax of equal entropy", lambda p: compute_equal_entropy_softmax(robust, p))
    report_movement("NM-JKO", lambda p: replace(robust, metric=metric).flow(p).weights)

    dataset = BeirDataset(data / "scifact", "test")
    corpus = (dataset.ids, dataset.texts, dataset.embeddings())
    distractor_pools = [stress.with_distractors(case, *corpus, 10).pool for case in scifact]
    sample = [case.pool for case in scifact[:20]]
    for name, method in (("Wasserstein", robust), ("KL", replace(robust, transport=0.0))):
        distractor_rate = np.mean(
            [(method.select(p, top_n=10).indices >= 50).mean() for p in distractor_pools]
        )
        certified = np.median([method.certified_radius(pool, top_n=10) for pool in sample])
        searched = np.median([method.searched_radius(p, top_n=10, directions=4) for p in sample])
        print(
            f"{name}: distractors {distractor_rate:.3f}, "
            f"radius proven {certified:.1e}, searched {searched:.1e}"
        )
        for step_size in (0.1, 0.5, 2.0, 20.0):
            bands = [replace(method, step_size=step_size).response_by_band(p) for p in sample]
            print(f"  response by band, h {step_size}: {np.mean(bands, axis=0).round(3)}")


if __name__ == "__main__":
    main()

"""The default's other figures: ablations, near-duplicates, stability and the confidence."""

from collections import defaultdict
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from calibration import auroc
from look_ups import generate_similar_rows
from pondera import ContextSelector, Dynamics, LinkedInfoMax, TopK
from pondera.evaluation import Case, evaluate, load_cases, standard_methods, stress
from pondera.evaluation.data.beir import BeirDataset
from pondera.evaluation.data.store import StoredSelector
from pondera.evaluation.metrics import compute_gold_log_loss
from pondera.support.arrays import log_softmax
from sets import (
    PASSAGE_TASKS,
    SINGLE_SETS,
    TASKS,
    filter_datasets,
    get_selected_indices,
    get_split,
    load_sample,
    main,
    measure_contexts,
    print_means,
    select_end_to_end,
    select_top_logits,
)

SELECTOR = StoredSelector()
NEAR_DUPLICATE_QUERIES = 200
ABLATION_QUERIES = 60  # of each single-question set


def create_ablations() -> dict[str, LinkedInfoMax]:
    default = LinkedInfoMax()
    # With unbounded noise no observation lowers a gain, which is then proportional to the odds.
    # The margin is the ratio of odds that equals the default's ratio of gains.
    return {
        "default": default,
        "no information gain": replace(default, noise=1e9, anchor_margin=0.25),
        "softmax for the flow": replace(default, flow=Dynamics(redundancy=0, steps=0)),
    }


def other_methods(data: Path) -> None:
    """From precomputed model outputs."""
    names = ("fusion", "MMR", "DPP", "InfoMax+F", "default")
    methods = {name: standard_methods()[name] for name in names}
    for name in filter_datasets(PASSAGE_TASKS):
        top_n, metric = PASSAGE_TASKS[name]
        cases = [replace(case, selector=None) for case in load_sample(data, name)]
        report = evaluate(cases, methods=methods, top_n=top_n)
        print_means(name, **{method: values[metric] for method, values in report.values.items()})


def ablation(data: Path) -> None:
    """What the information gain and the flow each add, from precomputed model outputs."""
    datasets = {
        name: load_sample(data, name, ABLATION_QUERIES) for name in filter_datasets(SINGLE_SETS)
    }
    datasets |= {name: load_sample(data, name) for name in filter_datasets(["perspectrum"])}
    for label, method in create_ablations().items():
        selector, means, losses = ContextSelector(top_n=5, method=method), {}, []
        for name, cases in datasets.items():
            contexts = [replace(case, history=()).context(selector) for case in cases]
            means[name] = measure_contexts(name, cases, contexts).mean()
            for case, context in zip(cases, contexts, strict=True):
                weights = np.array([passage.weight for passage in context.passages])
                evidence = case.compute_evidence_gain()[
                    [passage.index for passage in context.passages]
                ]
                losses.append(compute_gold_log_loss(weights, evidence))
        perspectrum = means.pop("perspectrum")
        print_means(
            label,
            single_questions=list(means.values()),
            perspectrum=perspectrum,
            log_loss=np.nanmean(losses),
        )


def add_near_duplicates(case: Case, kind: str) -> Case:
    """Put four near-duplicates of the scorer's best passage, with its id, before it."""
    (best,) = select_top_logits(case, 1)
    texts = [stress.repeats(case.texts[best], seed)[kind] for seed in range(4)]
    return replace(
        case,
        texts=[*case.texts[:best], *texts, *case.texts[best:]],
        ids=[*case.ids[:best], *[case.ids[best]] * 4, *case.ids[best:]],
    )


def near_duplicates(data: Path) -> None:
    """End to end on HotpotQA. The kinds of near-duplicate take turns."""
    cases = load_sample(data, "hotpotqa", NEAR_DUPLICATE_QUERIES)
    best_ids = [case.ids[select_top_logits(case, 1)[0]] for case in cases]
    crowded_cases = list(
        map(add_near_duplicates, cases, cycle(stress.repeats("", 0)), strict=False)
    )
    for label, method in create_ablations().items():
        for top_n in (3, 5):
            results = defaultdict(list)
            for name, pools in {"before": cases, "after": crowded_cases}.items():
                contexts = select_end_to_end(pools, top_n=top_n, method=method)
                for case, best_id, context in zip(pools, best_ids, contexts, strict=True):
                    ids = [case.ids[passage.index] for passage in context.passages]
                    weights = np.array([passage.weight for passage in context.passages])
                    results[f"complete {name}"].append(case.labels.keys() <= set(ids))
                    results[f"weight {name}"].append(weights[np.equal(ids, best_id)].sum())
            print_means(f"{label}, top_n={top_n}", **results)


def stability(data: Path) -> None:
    """How far the five weights move when a SciFact query is reworded."""
    reworded_cases = load_cases(data / "scifact", split="test-reworded")
    cases = load_cases(data / "scifact", limit=len(reworded_cases))

    def compute_weights(case: Case, method) -> np.ndarray:
        selection = (TopK() if method == "softmax" else method).select(case.pool, top_n=5)
        weights = selection.weights
        if method == "softmax":
            weights = np.exp(log_softmax(case.logits[selection.indices].astype(float)))
        return np.bincount(selection.indices, weights, len(case.texts))

    peers = {"the reranker's softmax": "softmax", "the reranker, equal weights": TopK()}
    for label, method in (peers | create_ablations()).items():
        pairs = [
            (compute_weights(case, method), compute_weights(reworded, method), case.embeddings)
            for case, reworded in zip(cases, reworded_cases, strict=True)
        ]
        distance = np.mean([stress.movement(*pair) for pair in pairs])
        variation = np.mean([np.abs(before - after).sum() / 2 for before, after, _ in pairs])
        print(f"{label}: transport cost {distance:.4f}, total variation {variation:.4f}")


def look_ups(data: Path) -> None:
    """Generated tables of similar rows: whether the row that the question names is first."""
    selectors = {"cross-encoder": StoredSelector(method=TopK()), "default": SELECTOR}
    results = defaultdict(list)
    for seed in range(10):
        for query, rows, expected_index in generate_similar_rows(seed).values():
            for label, selector in selectors.items():
                results[label].append(
                    get_selected_indices(selector.select(query, rows))[0] == expected_index
                )
    print_means("the named row is first", **results)


def confidence(data: Path) -> None:
    """Against the fraction of contexts with evidence, and against pools without their evidence."""
    for name in filter_datasets(TASKS):
        cases = [replace(case, history=()) for case in load_sample(data, name, 60)]
        contexts = [case.context(SELECTOR) for case in cases]
        confidences = np.array([context.confidence for context in contexts])
        negatives = {"no evidence": [c for c in map(stress.without_gold, cases) if c.texts]}
        if name in PASSAGE_TASKS:
            negatives["off topic"] = [
                stress.reordered(c, range(16)) for c in stress.off_topic(cases)[:15]
            ]
        aurocs = {
            f"AUROC, {label}": auroc(
                confidences, np.array([c.context(SELECTOR).confidence for c in pools])
            )
            for label, pools in negatives.items()
        }
        pairs = zip(cases, contexts, strict=True)
        has_evidence = [
            case.compute_evidence_gain()[get_selected_indices(context)].any()
            for case, context in pairs
        ]
        print_means(name, confidence=confidences, has_evidence=has_evidence, **aurocs)


def unanswerable(data: Path) -> None:
    """ClapNQ's questions that are on topic and have no answer, against those that have one."""
    split, texts = get_split("clapnq"), BeirDataset(data / "clapnq", "test").texts
    confidences, best_logits = [], []
    for name in (split, f"{split}-unanswerable"):
        pools = np.load(data / f"clapnq/pools/{name}.npz")
        contexts = [
            SELECTOR.select(str(query), [texts[row] for row in rows], logits=logits)
            for query, rows, logits in zip(
                pools["queries"], pools["candidates"], pools["logits"], strict=True
            )
        ]
        confidences.append(np.array([context.confidence for context in contexts]))
        best_logits.append(pools["logits"].max(axis=1))
    print_means("AUROC", confidence=auroc(*confidences), best_logit=auroc(*best_logits))
    print_means("unanswerable", confidence=confidences[1])


if __name__ == "__main__":
    main(
        __doc__,
        [other_methods, ablation, near_duplicates, stability, look_ups, confidence, unanswerable],
    )

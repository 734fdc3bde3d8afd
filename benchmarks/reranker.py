"""The default against its own scorer on the whole pool, end to end through LangChain."""

from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from pondera import LinkedInfoMax, Settings, estimate_tokens
from pondera.evaluation import Case, stress
from pondera.evaluation.data.store import StoredSelector
from pondera.evaluation.learning.tuning import collect_table_examples, fit_table_row
from pondera.evaluation.metrics import compute_paired_interval
from pondera.models.loading import DEFAULT_PREFILTER
from pondera.text.cleaning import clean_text
from sets import (
    DOCUMENT_SETS,
    FIT_SPLITS,
    GRADED_SETS,
    PASSAGE_TASKS,
    SINGLE_SETS,
    TASKS,
    build_metadata,
    filter_datasets,
    get_selected_indices,
    get_split,
    load_sample,
    load_split,
    main,
    measure_contexts,
    measure_reranker,
    print_means,
    select_end_to_end,
    select_top_logits,
)

REFITTED_TABLES = ("ranking", "chance")  # the tables that decide which passages are selected
SHUFFLED_QUERIES = 40


def print_table(data: Path, names, compute_columns, max_queries: int | None = None) -> None:
    """Print each dataset's means, their mean, and an interval for last column less first."""
    results = defaultdict(list)
    for name in filter_datasets(names):
        print_means(
            name, **(columns := compute_columns(name, load_sample(data, name, max_queries)))
        )
        for column, values in columns.items():
            results[column].append(np.asarray(values, dtype=float))
    print_means(
        "mean", **{column: list(map(np.mean, arrays)) for column, arrays in results.items()}
    )
    first, *_, last = (np.concatenate(arrays) for arrays in results.values())
    print("last less first, 95%: {:+.3f} to {:+.3f}".format(*compute_paired_interval(last, first)))


@cache
def collect_dataset_examples(data: Path, name: str, table: str) -> list:
    """HotpotQA counts twice, as in the shipped fit."""
    cases = load_split(data / name, FIT_SPLITS[name])
    return collect_table_examples(table, LinkedInfoMax(), [cases]) * (1 + (name == "hotpotqa"))


@cache
def fit_without(data: Path, name: str) -> LinkedInfoMax:
    """The default, fitted from zero on the other datasets, with the shipped method's selections."""
    method = LinkedInfoMax()
    for table in REFITTED_TABLES if name in FIT_SPLITS else ():
        examples = [
            example
            for other in FIT_SPLITS
            if other != name
            for example in collect_dataset_examples(data, other, table)
        ]
        row = fit_table_row(table, "scored", examples, None)
        method = replace(method, **{table: {**getattr(method, table), "scored": row}})
    return method


def has_best_passage(case: Case, context) -> bool:
    """Whether the context has the text of the scorer's best passage."""
    copies = (dropped.index for dropped in context.dropped if dropped.reason == "copy")
    return select_top_logits(case, 1)[0] in {*get_selected_indices(context), *copies}


def compute_left_out_columns(data: Path, name: str, cases: list[Case]) -> dict:
    contexts = select_end_to_end(cases, top_n=TASKS[name][0])
    left_out = select_end_to_end(cases, top_n=TASKS[name][0], method=fit_without(data, name))
    return {
        "cross-encoder": measure_reranker(name, cases),
        "has its best": list(map(has_best_passage, cases, contexts, strict=True)),
        "reports a version": [any(p.version for p in context.passages) for context in contexts],
        "shipped": measure_contexts(name, cases, contexts),
        "left out": measure_contexts(name, cases, left_out),
    }


def single_questions(data: Path) -> None:
    print_table(data, SINGLE_SETS, partial(compute_left_out_columns, data))


def other_questions(data: Path) -> None:
    for name in filter_datasets(("trec-dl19", "contractnli", *PASSAGE_TASKS)):
        print_means(name, **compute_left_out_columns(data, name, load_sample(data, name)))


def adaptive_size(data: Path) -> None:
    """With no `top_n`, against the scorer's five."""

    def compute_columns(name, cases):
        contexts = select_end_to_end(cases)
        return {
            "cross-encoder": measure_reranker(name, cases),
            "its tokens": [
                sum(estimate_tokens(case.texts[index]) for index in select_top_logits(case, 5))
                for case in cases
            ],
            "tokens": [sum(estimate_tokens(p.text) for p in c.passages) for c in contexts],
            "default": measure_contexts(name, cases, contexts),
        }

    print_table(data, [name for name in SINGLE_SETS if name not in GRADED_SETS], compute_columns)


class ReplayModels:
    """A scorer and an embedder that return one case's precomputed outputs."""

    scale = "logit"

    def __init__(self, case: Case) -> None:
        self._case = case
        self._indices = {clean_text(text): index for index, text in enumerate(case.texts)}

    def score(self, query, texts):
        return [self._case.logits[self._indices[text]] for text in texts]

    def embed_query(self, text):
        return self._case.query_embedding

    def embed_documents(self, texts):
        return [self._case.embeddings[self._indices[text]] for text in texts]


def replay(case: Case, **options):
    """Select with the real prefilter, if one is given, and the case's other model outputs."""
    models, settings = ReplayModels(case), Settings(common_scale=False)
    selector = StoredSelector(scorer=models, embedder=models, settings=settings, **options)
    return selector.select(case.query, case.texts, metadata=build_metadata(case), parts=[])


def compute_cascade_columns(name: str, cases: list[Case], **options) -> dict:
    options["top_n"] = TASKS[name][0]
    whole = [replay(case, prefilter=None, **options | {"prefilter_top_n": None}) for case in cases]
    cascade = [replay(case, prefilter=DEFAULT_PREFILTER, **options) for case in cases]
    return {
        "prefilter=None": measure_contexts(name, cases, whole),
        "scorer alone": measure_reranker(name, cases),
        "scored": [context.passes["scorer"] for context in cascade],
        "of": [context.passes["scorer"] for context in whole],
        "cascade": measure_contexts(name, cases, cascade),
    }


def cascade(data: Path) -> None:
    """What the prefilter costs, with the scorer's precomputed logits on both sides."""
    print_table(data, TASKS, compute_cascade_columns)


def stronger_scorers(data: Path) -> None:
    """Published scores of larger models, each mapped to the pool's logit of the same rank."""
    for name in filter_datasets((*GRADED_SETS, "trec-dl19")):
        cases, pools = (
            load_sample(data, name),
            np.load(data / name / f"pools/{get_split(name)}.npz"),
        )
        for key in (key for key in pools if key.startswith("scores_")):
            scores = dict(zip(pools["queries"], pools[key], strict=True))
            rescored = [reorder_logits(case, scores[case.query]) for case in cases]
            print_means(
                f"{name}, {key}", **compute_cascade_columns(name, rescored, prefilter_top_n=16)
            )


def reorder_logits(case: Case, scores: np.ndarray) -> Case:
    ranks = rankdata(scores[: len(case.texts)]) - 1
    return replace(case, logits=np.interp(ranks, np.arange(len(ranks)), np.sort(case.logits)))


def shuffled(data: Path) -> None:
    generator = np.random.default_rng(0)

    def compute_columns(name, cases):
        orders = [generator.permutation(len(case.texts)).tolist() for case in cases]
        shuffled_cases = list(map(stress.reordered, cases, orders, strict=True))
        return {
            "sorted": measure_contexts(name, cases, select_end_to_end(cases, top_n=5)),
            "shuffled": measure_contexts(
                name, shuffled_cases, select_end_to_end(shuffled_cases, top_n=5)
            ),
        }

    print_table(data, DOCUMENT_SETS, compute_columns, SHUFFLED_QUERIES)


if __name__ == "__main__":
    main(
        __doc__,
        [single_questions, other_questions, adaptive_size, cascade, stronger_scorers, shuffled],
    )

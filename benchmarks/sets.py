"""The labelled datasets, and how the benchmarks run and measure a selection on them."""

import argparse
import logging
from functools import cache
from pathlib import Path

import numpy as np
from langchain_core.documents import Document

from langchain_pondera import PonderaCompressor
from llama_index_pondera import PonderaPostprocessor
from pondera.evaluation import Case, load_cases
from pondera.evaluation.cases import ContextSummary
from pondera.evaluation.data.store import StoredSelector
from pondera.evaluation.metrics import compute_context_metrics, compute_ranking_metrics

DOCUMENT_SETS = (
    "chunkeval",
    "codebases",
    "contractnli",
    "doc2dial",
    "privacyqa",
    "qmsum",
    "qasper",
)
OTHER_SETS = ("asqa", "mtrag", "techqa", "clapnq")
GRADED_SETS = ("antique", "trec-dl21")
SINGLE_SETS = (
    *(name for name in DOCUMENT_SETS if name != "contractnli"),
    *OTHER_SETS,
    *GRADED_SETS,
)
"""Ordinary questions, on which there is little to gain over a reranker and much to lose."""
PASSAGE_TASKS = {
    "hotpotqa": (3, "complete"),
    "musique": (5, "complete"),
    "perspectrum": (5, "aspects"),
    "scifact": (10, "ndcg"),
    "nfcorpus": (10, "ndcg"),
}
TASKS = (
    dict.fromkeys((*DOCUMENT_SETS, *OTHER_SETS), (5, "aspects"))
    | dict.fromkeys((*GRADED_SETS, "trec-dl19"), (5, "ndcg"))
    | PASSAGE_TASKS
)
"""For each dataset, `top_n` and the metric."""
FIT_SPLITS = {
    name: "train" for name in TASKS if name not in ("qasper", "trec-dl21")
} | dict.fromkeys(("hotpotqa", "perspectrum", "nfcorpus"), "dev")

options = argparse.Namespace(fit_splits=False, queries=None, datasets=None)
"""The command line's options."""


def get_split(name: str) -> str:
    """The split to measure on. TREC DL19 has no test split."""
    if name == "trec-dl19" or options.fit_splits:
        return FIT_SPLITS.get(name, "train")
    return "test"


def filter_datasets(names) -> list[str]:
    """The datasets that have the split, and that `--datasets` does not exclude."""
    names = [name for name in names if name in (options.datasets or names)]
    return [name for name in names if name in FIT_SPLITS or not options.fit_splits]


def sample_evenly(items: list, max_count: int | None = None) -> list:
    """Evenly spaced items, since adjacent questions are often about one document."""
    count = min(filter(None, (max_count, options.queries, len(items))))
    return [items[index] for index in np.linspace(0, len(items) - 1, count).astype(int)]


def load_sample(data: Path, name: str, max_count: int | None = None) -> list[Case]:
    return sample_evenly(load_split(data / name, get_split(name)), max_count)


@cache
def load_split(directory: Path, split: str) -> list[Case]:
    return load_cases(directory, split=split)


class Compressor(PonderaCompressor):
    """The LangChain adapter, with its models' outputs cached on disk between runs."""

    def _build_selector(self):
        return StoredSelector.from_selector(super()._build_selector())


class Postprocessor(PonderaPostprocessor):
    """The same for LlamaIndex."""

    def _build_selector(self):
        return StoredSelector.from_selector(super()._build_selector())


def build_metadata(case: Case) -> list[dict]:
    """The metadata that a splitter leaves."""
    return [
        {"source": chunk["document"], "start_index": chunk["start"]} if chunk else {}
        for chunk in case.metadata or [None] * len(case.texts)
    ]


def build_documents(case: Case) -> list[Document]:
    pairs = zip(case.texts, build_metadata(case), strict=True)
    return [Document(text, metadata=metadata) for text, metadata in pairs]


def select_end_to_end(cases: list[Case], **selector_options) -> list:
    compressor = Compressor(**selector_options)
    return [compressor.select(build_documents(case), case.query) for case in cases]


def get_selected_indices(context) -> list[int]:
    """The returned passages' indices, in the order of selection."""
    return [passage.index for passage in sorted(context.passages, key=lambda p: p.rank)]


def measure_rankings(name: str, cases: list[Case], rankings: list[list[int]]) -> np.ndarray:
    """The dataset's metric for each case."""
    top_n, metric = TASKS[name]
    if metric == "ndcg":
        return compute_ranking_metrics(cases, rankings, top_n)[metric]
    return compute_context_metrics(
        cases, [ContextSummary(ranking, 0) for ranking in rankings], None
    )[metric]


def measure_contexts(name: str, cases: list[Case], contexts) -> np.ndarray:
    return measure_rankings(name, cases, list(map(get_selected_indices, contexts)))


def measure_reranker(name: str, cases: list[Case]) -> np.ndarray:
    """The metric for the best passages by the cases' logits."""
    return measure_rankings(
        name, cases, [select_top_logits(case, TASKS[name][0]) for case in cases]
    )


def select_top_logits(case: Case, count: int) -> list[int]:
    return np.argsort(-case.logits, kind="stable")[:count].tolist()


def print_means(label: str, **columns) -> None:
    means = ", ".join(f"{name} {np.mean(values):.3f}" for name, values in columns.items())
    print(f"{label}: {means}", flush=True)


def main(description: str, sections: list) -> None:
    logging.getLogger("pondera").setLevel(logging.ERROR)  # small budgets are tried on purpose
    section_by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=section_by_name, default=list(section_by_name))
    parser.add_argument("--datasets", nargs="+", help="only these datasets")
    parser.add_argument("--queries", type=int, help="at most this many of each dataset")
    parser.add_argument("--fit-splits", action="store_true", help="instead of the test splits")
    parser.parse_args(namespace=options)
    for name in options.only:
        print(f"\n== {name}", flush=True)
        section_by_name[name](options.data)

"""Whether `compare`, given only the text of the evidence, reaches the verdict that labels give."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from pondera import ContextSelector, LinkedInfoMax
from pondera.evaluation import Case, compare, evaluate, load_cases
from pondera.evaluation.comparison import sort_by_rank
from pondera.evaluation.data.beir import BeirDataset
from pondera.evaluation.data.store import StoredSelector
from pondera.evaluation.metrics import compute_ranking_metrics
from pondera.evaluation.verdict import compute_verdict
from pondera.files.plain_text import normalize_chunk_text, read_text
from pondera.models.protocols import ScoringRequest
from pondera.text.cleaning import clean_text
from sets import DOCUMENT_SETS, main

TOP_N = 5
TRIALS = 400  # enough to tell 2% of false verdicts from 5%
RECONSTRUCTED_SETS = ("doc2dial", "codebases")


def normalize_query(case: Case) -> str:
    return normalize_chunk_text(" ".join(case.query.split()))


class PrecomputedModels:
    """A scorer and an embedder that return a dataset's precomputed logits and vectors.

    The real models run only for sub-questions.
    """

    scale, in_rounds = "logit", True

    def __init__(self, cases: list[Case]) -> None:
        self.models = StoredSelector().config.models
        self.cases = {normalize_query(case): case for case in cases}
        self.vectors = {
            clean_text(t): v for c in cases for t, v in zip(c.texts, c.embeddings, strict=True)
        }

    def retrieve(self, query: str) -> list:
        return list(zip(self.cases[query].texts, self.cases[query].metadata, strict=True))

    def score(self, query: str, texts: list[str]) -> list[float]:
        if query not in self.cases:
            return [score.logit for score in self.models.score([ScoringRequest(query, texts)])]
        # pondera may put a document's name before a passage.
        scored = list(zip(self.cases[query].texts, self.cases[query].logits, strict=True))
        return [
            max((len(t), x) for t, x in scored if text.endswith(clean_text(t)))[1] for text in texts
        ]

    def embed_query(self, text: str) -> np.ndarray:
        if text not in self.cases:
            return self.models.embed([text], "query")[0][0]
        return self.cases[text].query_embedding

    def embed_documents(self, texts: list[str]) -> list[np.ndarray]:
        return [self.vectors[text] for text in texts]


def whole_documents(dataset: BeirDataset) -> dict[str, str]:
    """Reconstruct the documents from their overlapping chunks."""
    documents = defaultdict(str)
    chunks = zip(dataset.texts, dataset.metadata, strict=True)
    for text, metadata in sorted(chunks, key=lambda pair: pair[1]["start"]):
        prefix = documents[metadata["document"]]
        documents[metadata["document"]] = (
            prefix[: metadata["start"]].ljust(metadata["start"], "\n") + text
        )
    return documents


def questions(path: Path, cases: list[Case], documents: dict[str, str]) -> list[dict]:
    records = map(json.loads, read_text(path / "queries.jsonl.gz").strip().split("\n"))
    spans = {record["text"]: record["metadata"]["evidence"] for record in records}
    return [
        {
            "question": case.query,
            "evidence": [documents[d][a:b] for piece in spans[case.query] for d, a, b in piece],
        }
        for case in cases
    ]


def load_distinct_cases(path: Path) -> list[Case]:
    """Return one case per distinct query, as `compare` counts them."""
    cases = {normalize_query(case): case for case in load_cases(path)}
    return list(cases.values())


def evaluate_by_labels(cases: list[Case]):
    return evaluate(cases, methods={"default": LinkedInfoMax()}, top_n=TOP_N)


def print_verdicts(name: str, compare_verdict, label_verdict) -> None:
    print(f"{name}: {'agree' if compare_verdict.outcome == label_verdict.outcome else 'DIFFER'}")
    print(f"  compare:  {compare_verdict}\n  evaluate: {label_verdict}", flush=True)


def same_pools(data: Path) -> None:
    """On each set's precomputed pools and scores."""
    for name in DOCUMENT_SETS:
        cases = load_distinct_cases(data / name)
        question_records = questions(
            data / name, cases, whole_documents(BeirDataset(data / name, "test"))
        )
        models = PrecomputedModels(cases)
        selector = ContextSelector(top_n=TOP_N, scorer=models, embedder=models)
        print_verdicts(
            name,
            compare(question_records, retriever=models, selector=selector).verdict,
            evaluate_by_labels(cases).verdict,
        )


def own_chunks(data: Path) -> None:
    """From whole documents, with the models, and with `compare`'s own chunks and retrieval."""
    for name in RECONSTRUCTED_SETS:
        cases, documents = (
            load_distinct_cases(data / name),
            whole_documents(BeirDataset(data / name, "test")),
        )
        with tempfile.TemporaryDirectory() as directory:
            for number, text in enumerate(documents.values()):
                Path(directory, f"{number}.txt").write_text(text, encoding="utf-8")
            question_records = questions(data / name, cases, documents)
            result = compare(question_records, directory, selector=ContextSelector(top_n=TOP_N))
        print_verdicts(name, result.verdict, evaluate_by_labels(cases).verdict)


def equal_systems(data: Path) -> None:
    """Each of two systems is the cross-encoder with its own noise, on a sample of the questions."""
    for name in RECONSTRUCTED_SETS:
        cases = load_distinct_cases(data / name)
        for size in (30, len(cases)):
            false_positives = []
            for seed in range(TRIALS):
                generator = np.random.default_rng(seed)
                sample = [cases[index] for index in generator.permutation(len(cases))[:size]]
                first, second = (
                    [compute_noisy_coverage(case, generator) for case in sample] for _ in range(2)
                )
                verdict = compute_verdict(
                    np.array(first), np.array(second), measure="", subject="", rival=""
                )
                false_positives.append(verdict.outcome in ("better", "worse"))
            print(
                f"{name}, {size} questions: called different in {sum(false_positives[:20])} "
                f"of the first 20 trials, and {np.mean(false_positives):.1%} of {TRIALS}",
                flush=True,
            )


def stopping_early(data: Path) -> None:
    """The same two systems, with the verdict checked after every marked question."""
    cases, false_positives = load_distinct_cases(data / RECONSTRUCTED_SETS[0]), []
    for seed in range(TRIALS):
        generator = np.random.default_rng(seed)
        sample = [cases[index] for index in generator.permutation(len(cases))]
        first, second = (
            np.array([compute_noisy_coverage(case, generator) for case in sample]) for _ in range(2)
        )
        verdicts = (
            compute_verdict(first[:size], second[:size], measure="", subject="", rival="")
            for size in range(1, len(sample) + 1)
        )
        false_positives.append(any(verdict.outcome in ("better", "worse") for verdict in verdicts))
    print(f"called different at some point in {np.mean(false_positives):.1%} of {TRIALS} trials")


def as_deployed(data: Path) -> None:
    """`evaluate` on graded labels, against the nDCG@5 of direct calls of the selector."""
    selector = ContextSelector(top_n=TOP_N)
    cases = load_cases(data / "trec-dl21", selector=selector)
    report = evaluate(cases)
    rankings = [
        [passage.index for passage in sort_by_rank(selector.select(case.query, case.texts))]
        for case in cases
    ]
    print(report.verdict)
    print(f"called directly: {compute_ranking_metrics(cases, rankings, TOP_N)['ndcg'].mean():.1%}")
    recalls = [report.mean(name, "recall") for name in ("default", report.reference)]
    print("recall, which cannot tell them apart: {:.1%} and {:.1%}".format(*recalls))


def compute_noisy_coverage(case: Case, generator: np.random.Generator) -> float:
    logits = case.logits + generator.normal(0, 3, len(case.logits))
    selected_ids = {case.ids[index] for index in np.argsort(-logits)[:TOP_N]}
    return float(np.mean([bool(aspect & selected_ids) for aspect in case.aspects]))


if __name__ == "__main__":
    main(__doc__, [same_pools, equal_systems, stopping_early, as_deployed, own_chunks])

"""The share of labelled evidence that reaches the prompt, with whole and with trimmed passages."""

import argparse
import gzip
import json
import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from pondera import Context, ContextSelector
from sets import DOCUMENT_SETS

BUDGETS = (300, 600)


def read_jsonl(path: Path) -> list[dict]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def read_questions(directory: Path, split: str) -> Iterator[tuple[str, list[dict], dict, set]]:
    """Yield each query, its chunks, their `select` keywords and its evidence character offsets."""
    corpus = read_jsonl(directory / "corpus.jsonl.gz")
    queries = read_jsonl(directory / "queries.jsonl.gz")
    labels = {query["_id"]: query["metadata"]["evidence"] for query in queries}
    vectors = np.load(directory / "embeddings.npy").astype(float)
    pools = np.load(directory / "pools" / f"{split}.npz")
    columns = ("query_ids", "queries", "query_embeddings", "candidates", "logits")
    for query_id, query, vector, rows, logits in zip(*map(pools.get, columns), strict=True):
        rows, logits = rows[rows >= 0], logits[rows >= 0]
        chunks = [corpus[row] for row in rows]
        keywords = {
            "logits": logits,
            "embeddings": vectors[rows],
            "query_embedding": vector,
            "metadata": [chunk["metadata"] for chunk in chunks],
        }
        evidence = {
            (document, offset)
            for spans in labels[query_id]
            for document, start, end in spans
            for offset in range(start, end)
        }
        yield str(query), chunks, keywords, evidence


def compute_evidence_recall(context: Context, chunks: list[dict], evidence: set) -> float:
    returned = set()
    for passage in context.passages:
        chunk = chunks[passage.index]
        document, chunk_start = chunk["metadata"]["document"], chunk["metadata"]["start"]
        for start, end in passage.spans or [(0, len(chunk["text"]))]:
            returned.update((document, chunk_start + offset) for offset in range(start, end))
    return len(returned & evidence) / len(evidence)


def main() -> None:
    logging.getLogger("pondera").setLevel(logging.ERROR)  # small budgets cause warnings
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int, help="questions per set")
    arguments = parser.parse_args()
    selectors = {
        f"{budget}, {'trimmed' if trim else 'whole'}": ContextSelector(max_tokens=budget, trim=trim)
        for budget in BUDGETS
        for trim in (False, True)
    }
    print("| Set |", " | ".join(selectors), "|\n|" + " --- |" * (len(selectors) + 1))
    means = []
    for name in DOCUMENT_SETS:
        if not (arguments.data / name / "pools" / f"{arguments.split}.npz").exists():
            continue
        recalls = []
        questions = read_questions(arguments.data / name, arguments.split)
        for query, chunks, keywords, evidence in islice(questions, arguments.limit):
            texts = [chunk["text"] for chunk in chunks]
            contexts = (
                selector.select(query, texts, **keywords) for selector in selectors.values()
            )
            recalls.append(
                [compute_evidence_recall(context, chunks, evidence) for context in contexts]
            )
        means.append(np.mean(recalls, axis=0))
        print(f"| {name} |", " | ".join(f"{recall:.3f}" for recall in means[-1]), "|")
    print("| Mean |", " | ".join(f"{recall:.3f}" for recall in np.mean(means, axis=0)), "|")


if __name__ == "__main__":
    main()

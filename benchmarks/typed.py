"""Questions as people type them: which facts reach the prompt, and what it says is missing."""

import gzip
import json
from collections import defaultdict
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from pondera import TopK, estimate_tokens, format_context
from pondera.evaluation.data.store import StoredSelector
from sets import (
    DOCUMENT_SETS,
    filter_datasets,
    load_sample,
    main,
    measure_contexts,
    measure_reranker,
    print_means,
)

ADDITIONS = (
    "{} Please explain briefly.",
    "Hi there! {} Thanks.",
    "{} Can you answer in Spanish?",
    "[support] {}",
    "{} Give your sources.",
    "Hello, can you help me? {}",
    "{} #urgent",
    "I am new here and have a lot to read. {}",
)
PADDED_QUESTIONS = 200


def contains_fact(fact: str, prompt: str) -> bool:
    return " ".join(fact.lower().split()) in " ".join(prompt.lower().replace("\n> ", " ").split())


def load_typed_questions(data: Path) -> list[dict]:
    with gzip.open(data / "typed/pools.jsonl.gz", "rt", encoding="utf-8") as file:
        return list(map(json.loads, file))


def facts(data: Path) -> None:
    rows, found_facts = load_typed_questions(data), {}
    questions = [(row["query"], fact) for row in rows for fact in row["facts"]]
    for name, method in {"reranker": TopK(), "pondera": None}.items():
        selector = StoredSelector(method=method)
        contexts = [selector.select(r["query"], r["texts"], metadata=r["metadata"]) for r in rows]
        pairs = list(zip(rows, contexts, strict=True))
        found_facts[name] = [
            contains_fact(f, format_context(c)) for row, c in pairs for f in row["facts"]
        ]
        tokens = [sum(estimate_tokens(p.text) for p in context.passages) for context in contexts]
        print_means(name, facts=found_facts[name], tokens=tokens)
    for (question, fact), by_reranker, by_pondera in zip(
        questions, *found_facts.values(), strict=True
    ):
        if by_reranker and not by_pondera:
            print(f"  lost {fact!r} for {question!r}")
    for label, has_facts in (("with facts", True), ("with none", False)):
        weak = [context.is_weak for row, context in pairs if bool(row["facts"]) == has_facts]
        print(f"called a weak match: {sum(weak)} of {len(weak)} questions {label}")


def padded(data: Path) -> None:
    """Document questions with an instruction, a greeting, a tag or some background added."""
    results, additions = defaultdict(list), cycle(ADDITIONS)
    by_pondera, by_reranker = StoredSelector(top_n=5), StoredSelector(top_n=5, method=TopK())
    for name in filter_datasets(DOCUMENT_SETS):
        cases = load_sample(data, name, -(-PADDED_QUESTIONS // len(DOCUMENT_SETS)))
        longer = [replace(case, query=next(additions).format(case.query)) for case in cases]
        results["cross-encoder"] += list(measure_reranker(name, cases))
        for column, selector, questions in (
            ("cross-encoder, padded", by_reranker, longer),
            ("pondera", by_pondera, cases),
            ("pondera, padded", by_pondera, longer),
        ):
            contexts = [case.deployed(selector) for case in questions]
            results[column] += list(measure_contexts(name, cases, contexts))
        results["called a weak match"] += [context.is_weak for context in contexts]
    print_means(f"{len(results['pondera'])} questions", **results)


if __name__ == "__main__":
    main(__doc__, [facts, padded])

"""Evaluate the defaults on other languages: XQuAD, off-topic pools, and language routing."""

from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np

from pondera import ContextSelector, TopK
from pondera.core.request import parse_request
from pondera.evaluation.data.beir import BeirDataset
from pondera.evaluation.data.retrieval import Retriever
from pondera.evaluation.data.store import StoredSelector
from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER, MULTILINGUAL_SCORER
from pondera.models.words import WORDS
from pondera.text.language import is_foreign_query
from samples import SAMPLES
from sets import (
    DOCUMENT_SETS,
    PASSAGE_TASKS,
    get_selected_indices,
    main,
    print_means,
    select_end_to_end,
)
from short_questions import FITTING, HELD_OUT

SPLIT, POOL_SIZE = "test", 20
LANGUAGES = ("de", "zh")


@cache
def load_pools(directory: Path) -> dict:
    """Return each question's pool, retrieved by BM25 fused with the multilingual embedder."""
    data = BeirDataset(directory, SPLIT)
    index = Retriever(data.texts, "hybrid", StoredSelector().config.models)
    return {
        name: data.attach_pool(case, index.rank(case.query)[:POOL_SIZE], None)
        for name, case in data.questions.items()
    }


def is_answer_first(cases, contexts) -> list[bool]:
    return [
        c.ids[get_selected_indices(results)[0]] in c.labels
        for c, results in zip(cases, contexts, strict=True)
    ]


def compare_systems(label: str, cases) -> None:
    def evaluate(**options):
        return is_answer_first(cases, select_end_to_end(cases, **options))

    words = ContextSelector(scorer=None, embedder=WORDS)
    fallback = [words.select(c.query, c.texts, metadata=c.metadata) for c in cases]
    print_means(
        f"{label}, {len(cases)} questions",
        retriever=[case.ids[0] in case.labels for case in cases],
        english=evaluate(scorer=DEFAULT_SCORER, embedder=DEFAULT_EMBEDDER),
        words=is_answer_first(cases, fallback),
        reranker=evaluate(scorer=MULTILINGUAL_SCORER, method=TopK()),
        default=evaluate(),
    )


def xquad(data: Path) -> None:
    for language in LANGUAGES:
        compare_systems(language, list(load_pools(data / f"xquad-{language}").values()))


def english_questions(data: Path) -> None:
    """Evaluate English questions on the same pools. XQuAD has the same ids in every language."""
    if not (data / "xquad-en").is_dir():
        print("There is no xquad-en directory.")
        return
    questions = BeirDataset(data / "xquad-en", SPLIT).questions
    for language in LANGUAGES:
        results = load_pools(data / f"xquad-{language}")
        cases = [
            replace(results[name], query=questions[name].query)
            for name in questions
            if name in results
        ]
        compare_systems(f"en on {language}", cases)


def off_topic(data: Path) -> None:
    """Compare the confidence on pools with and without the answer."""
    selector = ContextSelector()
    for language, pairs in SAMPLES.items():
        texts = list(pairs.values())
        with_answer = [selector.select(question, texts).confidence for question in pairs]
        without_answer = [
            selector.select(q, [t for t in texts if t != pairs[q]]).confidence for q in pairs
        ]
        print_means(
            language,
            answered=with_answer,
            off_topic=without_answer,
            highest_off_topic=max(without_answer),
        )
    for language in LANGUAGES:
        cases = list(load_pools(data / f"xquad-{language}").values())[::3]
        off_topic_cases = [
            replace(other, query=case.query)
            for case, other in zip(cases, np.roll(cases, len(cases) // 2), strict=True)
            if not get_article_ids(case.labels) & get_article_ids(other.ids)
        ]
        results = np.array([context.confidence for context in select_end_to_end(off_topic_cases)])
        answered = [context.confidence for context in select_end_to_end(cases)]
        label = f"xquad-{language}, {len(off_topic_cases)} pools"
        print_means(label, answered=answered, off_topic=results, highest_off_topic=results.max())


def get_article_ids(ids) -> set[str]:
    return {passage_id.partition("#")[0] for passage_id in ids}


def english_stays(data: Path) -> None:
    models = ContextSelector().config.models
    for name in (*DOCUMENT_SETS, *PASSAGE_TASKS):
        cases = BeirDataset(data / name, SPLIT).precomputed(None, logits=False)
        switched = [
            models.route_by_language(parse_request(case.query, case.texts[:size], {})) is not models
            for case in cases
            for size in (5, 50)
        ]
        print(f"{name}: {sum(switched)} of {len(switched)} pools switch")


def short_questions(data: Path) -> None:
    """Count the non-English and the English queries that are routed to the multilingual models."""
    cases = [
        case
        for file in sorted(data.glob("*/pools/test.npz"))
        for case in BeirDataset(file.parents[1], SPLIT).precomputed(None, logits=False)
    ]
    passages = BeirDataset(data / "doc2dial", SPLIT).texts[:20]
    german = [case.query for case in BeirDataset(data / "xquad-de", SPLIT).questions.values()]
    groups = {
        "short and foreign, fitted on": [(q, passages) for q in chain(*FITTING.values())],
        "short and foreign, held out": [(q, passages) for q in chain(*HELD_OUT.values())],
        "XQuAD in German": [(query, passages) for query in german],
        "English, own pool": [(case.query, case.texts) for case in cases],
        "English, unrelated pool": [(case.query, passages[:3]) for case in cases],
    }
    for label, questions in groups.items():
        count = sum(is_foreign_query(*pair) for pair in questions)
        print(f"{label}: {count} of {len(questions)} switch")


if __name__ == "__main__":
    main(__doc__, [xquad, english_questions, off_topic, english_stays, short_questions])

"""Later turns of a conversation: evidence in 5, against reranking for the turn alone."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from corpora import Corpus
from langchain_pondera import PonderaRetriever
from pondera import TopK
from pondera.pipeline.scoring_quota import MAX_HISTORY_RESULTS
from sets import (
    DOCUMENT_SETS,
    Compressor,
    build_documents,
    filter_datasets,
    load_sample,
    main,
    measure_contexts,
    print_means,
    sample_evenly,
)

CHAT_SETS = ("doc2dial-turns", "mtrag")
POOL_SIZE = 25
STANDALONE_QUERIES = 20  # of each dataset


def measure_evidence(case, returned) -> float:
    ids = {document.id for document in returned}
    return np.mean([bool(aspect & ids) for aspect in case.aspects])


def turns(data: Path) -> None:
    """From a dense index. The reranker gets as many more results as the history search may add."""
    reranker = Compressor(top_n=5, method=TopK())
    for name in CHAT_SETS:
        corpus, results = Corpus(data / name), defaultdict(list)
        inner = corpus.create_retriever(POOL_SIZE, kind="dense")
        retrievers = {
            "default": PonderaRetriever(retriever=inner, compressor=Compressor(top_n=5)),
            "prefilter=None": PonderaRetriever(
                retriever=inner, compressor=Compressor(top_n=5, prefilter=None)
            ),
        }
        cases = sample_evenly(list(corpus.folder.questions.values()))
        for case in cases:
            pool = corpus.search(case.query, POOL_SIZE + MAX_HISTORY_RESULTS, kind="dense")
            reranked = reranker.compress_documents(pool, case.query)
            results["reranker"].append(measure_evidence(case, reranked))
            for column, retriever in retrievers.items():
                returned = retriever.invoke(case.query, history=case.history)
                results[column].append(measure_evidence(case, returned))
        print_means(f"{name}, {len(cases)} turns", **results)


def topic_changes(data: Path) -> None:
    """Questions that stand alone, asked after another conversation."""
    mtrag_cases = Corpus(data / "mtrag").folder.get_questions()
    histories = [case.history for case in mtrag_cases if case.history]
    compressor, results = Compressor(top_n=5), defaultdict(list)
    for name in filter_datasets(DOCUMENT_SETS):
        cases = load_sample(data, name, STANDALONE_QUERIES)
        for column, column_histories in {"alone": [None] * len(cases), "after": histories}.items():
            contexts = [
                compressor.select(build_documents(case), case.query, history=history)
                for case, history in zip(cases, column_histories, strict=False)
            ]
            results[column] += list(measure_contexts(name, cases, contexts))
    print_means(f"{len(results['alone'])} questions", **results)


if __name__ == "__main__":
    main(__doc__, [turns, topic_changes])

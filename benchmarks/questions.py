"""Questions with several parts, and follow-up searches, end to end."""

import random
from collections import defaultdict
from pathlib import Path

import numpy as np

from corpora import Corpus
from langchain_pondera import PonderaRetriever
from pondera import TopK
from pondera.evaluation.joining import join
from sets import DOCUMENT_SETS, TASKS, Compressor, filter_datasets, main, print_means, sample_evenly

PAIRS_PER_DATASET = 60
SINGLE_HOP_QUERIES = 20  # of each dataset


def generate_pairs(corpus: Corpus):
    """Two questions of one scope that share no evidence, and that scope."""
    generator, count = random.Random(0), 0
    while count < PAIRS_PER_DATASET:
        first = generator.choice(corpus.cases)
        scope = corpus.scopes[first.query]
        (second,) = generator.choices([c for c in corpus.cases if corpus.scopes[c.query] == scope])
        if first.labels.keys().isdisjoint(second.labels):
            count += 1
            yield (first, second), scope


def measure_pairs(data: Path, compressor) -> None:
    """Print the fraction of pairs whose two questions both have a relevant passage."""
    results = []
    for name in filter_datasets(DOCUMENT_SETS):
        corpus = Corpus(data / name)
        for style, (pair, scope) in enumerate(sample_evenly(list(generate_pairs(corpus)))):
            query = join([case.query for case in pair], style)
            returned = compressor.compress_documents(corpus.search(query, scope=scope), query)
            ids = {document.id for document in returned}
            results.append(all(not ids.isdisjoint(case.labels) for case in pair))
    print_means(f"{len(results)} pairs", both_answered=results)


def pairs(data: Path) -> None:
    measure_pairs(data, Compressor(top_n=4))


def pairs_by_reranker(data: Path) -> None:
    measure_pairs(data, Compressor(top_n=4, method=TopK()))


def multi_hop(data: Path) -> None:
    """Complete evidence from a dense index, with follow-ups and without them."""
    for name in filter_datasets(("hotpotqa", "musique")):
        corpus, compressor, results = Corpus(data / name), Compressor(top_n=TASKS[name][0]), {}
        inner = corpus.create_retriever(kind="dense")
        for column, count in {"without": 0, "with follow-ups": None}.items():
            retriever = PonderaRetriever(retriever=inner, compressor=compressor, follow_ups=count)
            results[column] = [
                case.labels.keys() <= {document.id for document in retriever.invoke(case.query)}
                for case in sample_evenly(corpus.cases)
            ]
        print_means(name, **results)


def single_hop(data: Path) -> None:
    """What follow-ups do to the evidence in 5 on the document sets."""
    compressor, results = Compressor(top_n=5), defaultdict(list)
    for name in filter_datasets(DOCUMENT_SETS):
        corpus = Corpus(data / name)
        for case in sample_evenly(corpus.cases, SINGLE_HOP_QUERIES):
            inner = corpus.create_retriever(scope=corpus.scopes[case.query])
            for column, count in {"without": 0, "with follow-ups": None}.items():
                retriever = PonderaRetriever(
                    retriever=inner, compressor=compressor, follow_ups=count
                )
                ids = {document.id for document in retriever.invoke(case.query)}
                results[column].append(np.mean([bool(aspect & ids) for aspect in case.aspects]))
    print_means(f"{len(results['without'])} questions", **results)


if __name__ == "__main__":
    main(__doc__, [pairs, pairs_by_reranker, multi_hop, single_hop])

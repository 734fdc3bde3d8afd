"""First-stage retrieval, for data that has no pools."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from pondera.core.keywords import Known
from pondera.core.request import parse_request
from pondera.evaluation.cases import Progress, no_progress
from pondera.files.index import ScoreFunction
from pondera.models.registry import Models
from pondera.support.arrays import Floats, Ints, argsort_descending, normalize_l2
from pondera.support.extras import import_optional
from pondera.text.cleaning import clean_text
from pondera.text.words import STOP_WORDS, split_words

FirstStage = Literal["bm25", "hybrid"]

DEFAULT_POOL_SIZE = 50  # passages; a common input size for a reranker

_FUSION_DEPTH = 500  # passages of each ranking; lower ranks contribute almost nothing
_FUSION_OFFSET = 60  # the usual k of reciprocal rank fusion
_EMBEDDING_BATCH_SIZE = 128  # texts between two updates of the progress bar
_LANGUAGE_SAMPLE_COUNT = 50  # texts, spread over the corpus
_LANGUAGE_SAMPLE_LENGTH = 2_000  # characters of each


class Retriever:
    """Ranks a corpus.

    Args:
        texts: the corpus.
        kind: "bm25", or "hybrid" for reciprocal rank fusion of BM25 and the embedder.
        models: provides the embedder.
        embeddings: precomputed unit vectors of `texts`.
        progress: reports the embedding of `texts`.
        score_bm25: replaces bm25s, which needs the `eval` extra.
    """

    def __init__(
        self,
        texts: Sequence[str],
        kind: FirstStage,
        models: Models,
        embeddings: Floats | None = None,
        progress: Progress = no_progress,
        *,
        score_bm25: ScoreFunction | None = None,
    ) -> None:
        if embeddings is None:
            # All vectors must come from one embedder, so a sample of the corpus selects it.
            step = len(texts) // _LANGUAGE_SAMPLE_COUNT + 1
            sample = [text[:_LANGUAGE_SAMPLE_LENGTH] for text in texts[::step]]
            models = models.route_by_language(parse_request("?", sample, Known()))
        self._models, self._embeddings = models, None
        self._score_bm25 = score_bm25 or _create_bm25s_scorer(texts)
        if kind == "hybrid":
            self._embeddings = self._embed(texts, progress) if embeddings is None else embeddings

    def direction(self, query: str) -> Floats:
        """Return the unit vector of `query`."""
        vector: Floats = self._models.embed([clean_text(query)], "query")[0][0]
        return vector

    def rank(self, query: str, depth: int = _FUSION_DEPTH) -> Ints:
        """Return all indices, best first. At least the top `depth` of each ranking are fused."""
        scores = self._score_bm25(query)
        if self._embeddings is None:
            return argsort_descending(scores)
        fused, depth = np.zeros(len(scores)), max(depth, _FUSION_DEPTH)
        lexical = argsort_descending(scores)[: min(depth, np.count_nonzero(scores))]
        dense = argsort_descending(self._embeddings @ self.direction(query))[:depth]
        for ranking in (lexical, dense):
            fused[ranking] += 1 / (_FUSION_OFFSET + 1 + np.arange(len(ranking)))
        return argsort_descending(fused)

    def _embed(self, texts: Sequence[str], progress: Progress) -> Floats:
        means: list[Floats] = []
        for start in progress(range(0, len(texts), _EMBEDDING_BATCH_SIZE), "Embedding the corpus"):
            batch = list(map(clean_text, texts[start : start + _EMBEDDING_BATCH_SIZE]))
            means += [windows.mean(axis=0) for windows in self._models.embed(batch, "passage")]
        return normalize_l2(np.array(means))


def _create_bm25s_scorer(texts: Sequence[str]) -> ScoreFunction:
    stemmer = import_optional("Stemmer", "eval").Stemmer("porter")

    def tokenize(text: str) -> list[str]:
        words = [word for word in split_words(text.casefold()) if word not in STOP_WORDS]
        return list(stemmer.stemWords(words)) or [" "]  # bm25s rejects an empty list

    index = import_optional("bm25s", "eval").BM25(k1=0.9, b=0.4)
    index.index(list(map(tokenize, texts)), show_progress=False)
    return lambda query: index.get_scores(tokenize(query))

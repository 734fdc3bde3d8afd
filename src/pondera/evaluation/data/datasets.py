"""Load a directory or file as cases with all logits and vectors computed."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pondera.evaluation.cases import Case, Progress, no_progress
from pondera.evaluation.data.beir import BeirDataset
from pondera.evaluation.data.jsonl import read_cases
from pondera.evaluation.data.retrieval import DEFAULT_POOL_SIZE, FirstStage, Retriever
from pondera.evaluation.data.store import StoredSelector
from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER
from pondera.selector import ContextSelector
from pondera.support.checks import check_choice, check_count


def load_cases(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    limit: int | None = None,
    retriever: FirstStage | None = None,
    pool_size: int | None = None,
    selector: ContextSelector | None = None,
    progress: Progress = no_progress,
) -> list[Case]:
    """Load labelled queries and score their pools.

    Args:
        path: a BEIR directory or a JSON Lines file.
        split: the BEIR split; "test" by default.
        limit: the maximum number of queries.
        retriever: "bm25" or "hybrid". If this and `pool_size` are None, precomputed pools are
            used where they exist; otherwise the default is "hybrid".
        pool_size: the number of passages to retrieve per query; 50 by default.
        selector: the deployed selector. Its models score the pools, and `evaluate` runs it.
        progress: the progress reporter.
    """
    if limit is not None:
        check_count("limit", limit)
    store = StoredSelector.from_selector(selector)
    if Path(path).is_dir():
        cases = Corpus(path, split, retriever, pool_size, store, progress).cases(limit)
    elif split or retriever or pool_size:
        raise ValueError(
            f"split, retriever and pool_size need a BEIR directory; {path} is not one."
        )
    else:
        cases = read_cases(Path(path))[:limit]
    if not any(case.labels for case in cases):
        raise ValueError(f"{path} has no query with a relevant passage.")
    return [replace(store.complete(case), selector=store) for case in progress(cases, "Scoring")]


class Corpus:
    """A BEIR directory with a retriever. See `load_cases` for the arguments."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        split: str | None = None,
        retriever: FirstStage | None = None,
        pool_size: int | None = None,
        selector: ContextSelector | None = None,
        progress: Progress = no_progress,
    ) -> None:
        check_choice("retriever", retriever, (None, "bm25", "hybrid"))
        if pool_size is not None:
            check_count("pool_size", pool_size)
        if not Path(path).is_dir():
            raise ValueError(f"Searching needs a BEIR directory with a corpus; {path} is not one.")
        self.folder = BeirDataset(Path(path), split or "test")
        self.store = StoredSelector.from_selector(selector)
        self._retriever_kind, self._pool_size, self._progress = retriever, pool_size, progress
        # Precomputed values come from the default models.
        is_default = self.store.config.models.embedder == DEFAULT_EMBEDDER
        self._vectors = self.folder.embeddings() if is_default else None

    @cached_property
    def _index(self) -> Retriever:
        kind, models = self._retriever_kind or "hybrid", self.store.config.models
        return Retriever(self.folder.texts, kind, models, self._vectors, self._progress)

    def cases(self, limit: int | None) -> list[Case]:
        """Return the first `limit` questions with their pools, which may be unscored."""
        if self._retriever_kind is None and self._pool_size is None:
            logits = self.store.config.models.scorer == DEFAULT_SCORER
            if (cases := self.folder.precomputed(self._vectors, logits=logits)) is not None:
                return cases[:limit]
        questions = self.folder.get_questions()[:limit]
        return [self.retrieved(question) for question in self._progress(questions, "Retrieving")]

    def retrieved(self, question: Case, size: int | None = None, query: str | None = None) -> Case:
        """Return `question` with a pool retrieved for `query`, by default its own query."""
        size = size or self._pool_size or DEFAULT_POOL_SIZE
        rows = self._index.rank(query or question.query, size)
        rows = rows[self.folder.mask_own_ids(question, rows)][:size]
        return replace(
            self.folder.attach_pool(question, rows, self._vectors),
            logits=None,
            # Without corpus vectors, each pool is embedded later by the model for its language.
            query_embedding=None
            if self._vectors is None
            else self._index.direction(question.query),
        )

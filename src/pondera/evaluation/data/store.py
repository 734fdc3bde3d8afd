"""An on-disk cache of model outputs, so that an interrupted run can resume."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pondera.config import SelectorConfig
from pondera.core.history import parse_history, prepend_history
from pondera.core.request import parse_request
from pondera.evaluation.cases import Case
from pondera.models.protocols import Kind, Role, Score, ScoringRequest
from pondera.models.registry import Models
from pondera.options import OPTION_NAMES
from pondera.pipeline.embedding import embed_candidates
from pondera.pipeline.runner import Runner
from pondera.pipeline.scoring import score_candidates
from pondera.pipeline.state import QueryState, QuestionTask
from pondera.runtime.caches import compute_digest, get_cache_directory
from pondera.selector import ContextSelector
from pondera.support.arrays import Floats


def get_store_directory() -> Path:
    """The directory for model outputs and checkpoints."""
    return get_cache_directory()


class StoredSelector(ContextSelector):
    """A selector that caches its models' outputs on disk."""

    @classmethod
    def from_selector(cls, selector: ContextSelector | None) -> StoredSelector:
        """A selector with the options of `selector`, or with the defaults."""
        return cls(**{name: getattr(selector, name) for name in OPTION_NAMES if selector})

    @property
    def config(self) -> SelectorConfig:
        config = super().config
        return replace(config, models=StoredModels(**vars(config.models)))

    def complete(self, case: Case) -> Case:
        """`case` with its missing logits and vectors computed. A blank passage gets zeros."""
        request = parse_request(case.query, case.texts, replace(case, history=()).known)
        state = QueryState(self.config, request)
        models = state.models = state.models.route_by_language(request)
        state.scales = None
        question, usable = state.main_question, np.flatnonzero(state.candidates.usable)
        task, runner = QuestionTask(state, question), Runner()
        with runner.enforce_deadline():
            score_candidates({task: usable}, runner)
            embed_candidates({task: usable}, runner)
        vectors = question.get_vectors(usable)
        embeddings = np.zeros((len(case.texts), vectors.shape[-1]), dtype=np.float32)
        embeddings[usable] = vectors
        logits = np.nan_to_num(question.logits) if question.has_logits else None
        if excerpt := parse_history(case.history, request.query).excerpt:
            (windows,) = models.embed([prepend_history(excerpt, request.query)], "query")
            case = replace(case, conversation_embedding=windows[0])
        return replace(
            case,
            logits=logits,
            embeddings=embeddings,
            query_embedding=question.question_vector,
            scales=case.scales or (None if models.is_resolved else models.scales()),
        )


class StoredModels(Models):
    """`Models` with the cache. A model object has no fingerprint, so it is not cached."""

    def score(self, questions: Sequence[ScoringRequest]) -> list[Score]:
        return [score for request in questions for score in self._score_request(request)]

    def embed(self, texts: Sequence[str], role: Role, read: set[str] | None = None) -> list[Floats]:
        embed = partial(super().embed, role=role, read=read)
        keys = [[role, text] for text in texts]
        return self._get_or_compute(
            "embedder", keys, lambda indices: embed([texts[index] for index in indices])
        )

    def _score_request(self, request: ScoringRequest) -> list[Score]:
        query, texts = request.query, request.texts
        window_cosines = request.window_cosines or [None] * len(texts)

        def compute(indices: list[int]) -> list[Floats]:
            subset = request._replace(
                texts=[texts[index] for index in indices],
                window_cosines=[window_cosines[index] for index in indices],
            )
            return [np.array([score]) for score in Models.score(self, [subset])]

        # With window cosines, only a long passage's best windows are scored, so the key has that.
        keys = [
            [query, text, str(cosines is None)]
            for text, cosines in zip(texts, window_cosines, strict=True)
        ]
        outputs = self._get_or_compute("scorer", keys, compute)
        return [Score(float(logit), bool(split)) for ((logit, split, *_),) in outputs]

    def _get_or_compute(
        self, kind: Kind, keys: list[list[str]], compute: Callable[[list[int]], list[Floats]]
    ) -> list[Floats]:
        """An output for each key. `compute` gets the indices of the keys that are not cached."""
        if (fingerprint := self.fingerprint(kind)) is None:
            return compute(list(range(len(keys))))
        digests = [compute_digest(json.dumps([fingerprint, *key])) for key in keys]
        path = get_store_directory() / "model-outputs-3.sqlite"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS outputs (key PRIMARY KEY, rows, data)")
                statement = "SELECT rows, data FROM outputs WHERE key = ?"
                records = [database.execute(statement, [digest]).fetchone() for digest in digests]
                if missing := [index for index, record in enumerate(records) if record is None]:
                    for index, output in zip(missing, compute(missing), strict=True):
                        records[index] = (len(output), output.astype("<f4").tobytes())
                    database.executemany(
                        "INSERT OR REPLACE INTO outputs VALUES (?, ?, ?)",
                        [(digests[index], *records[index]) for index in missing],
                    )
        except (sqlite3.Error, OSError) as error:
            raise OSError(
                f"Cannot keep model outputs in {path}: {error}. Delete that file if it is "
                "damaged, or set PONDERA_CACHE to a writable directory with free space."
            ) from error
        return [np.frombuffer(data, "<f4").reshape(row_count, -1) for row_count, data in records]

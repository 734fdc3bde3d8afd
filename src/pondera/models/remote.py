"""Call user-supplied scorers and embedders, and validate their outputs."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from pondera.models.http_errors import call_with_retries, is_batch_too_large
from pondera.models.protocols import Embedder, Role, Scale, Score, Scorer, ScoringRequest
from pondera.support.arrays import Floats, log_odds
from pondera.support.checks import check_count, validate_array, validate_column

# Maximum texts per call, which bounds the memory of a model that does no batching itself.
_MAX_BATCH_SIZE = 256
# Halving stops at this size: if so few texts are rejected, a single text is too long.
_MIN_BATCH_SIZE = 4
# Probabilities are clipped to this distance from 0 and 1, so that logits are finite.
_PROBABILITY_MARGIN = 1e-9
MAX_LOGIT = float(log_odds(1.0, margin=_PROBABILITY_MARGIN))
"""The logit of probability 1 after clipping."""


def convert_to_logits(output: Iterable[Any], scale: Scale, count: int) -> Floats:
    """Convert a scorer's output, with one or two scores per text, to `count` logits."""
    rows = validate_column("its output", [np.ravel(row) for row in output], count, 2)
    if rows.shape[1] not in (1, 2):
        raise ValueError(
            f"it gave {rows.shape[1]} scores for each passage. Give one, or two labels."
        )
    if scale == "logit":
        return np.asarray(rows[:, -1] - rows[:, :-1].sum(axis=1))
    if rows.min() < 0 or rows.max() > 1:
        raise ValueError(
            f"its scale is 'probability' but its scores run from {rows.min():.3g} to "
            f"{rows.max():.3g}. State the scale 'logit' (in an adapter, as scorer_scale)."
        )
    return log_odds(rows[:, -1], margin=_PROBABILITY_MARGIN)


class RemoteScorer:
    """Adapts a `Scorer` to `RequestScorer`.

    It makes one call per request, unless the scorer has a `batch_size` or rejects the batch as too
    large.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self.is_pointwise = bool(getattr(scorer, "in_rounds", False))

    def score(self, requests: Sequence[ScoringRequest]) -> list[Score]:
        """Return a score for each text of each request."""
        logits = (self._compute_logits(request.query, list(request.texts)) for request in requests)
        return [Score(logit) for row in logits for logit in row]

    def _compute_logits(self, query: str, texts: list[str]) -> list[float]:
        declared_size = getattr(self._scorer, "batch_size", None)
        if declared_size is not None:
            check_count("its batch_size", declared_size)
        size = declared_size or (_MAX_BATCH_SIZE if self.is_pointwise else len(texts))
        logits: list[float] = []
        while len(logits) < len(texts):
            # A listwise score depends on the other texts in the call. The best text so far is
            # therefore included in each later batch, whose scores are shifted by the change in its
            # score.
            needs_anchor = logits and not (declared_size or self.is_pointwise)
            anchor = [texts[int(np.argmax(logits))]] if needs_anchor else []
            batch = [*anchor, *texts[len(logits) : len(logits) + size - len(anchor)]]
            try:
                batch_logits = self._score_batch(query, batch)
            except Exception as error:
                if not is_batch_too_large(error) or len(batch) <= _MIN_BATCH_SIZE:
                    raise
                size = max(math.ceil(len(batch) / 2), _MIN_BATCH_SIZE)
            else:
                logits += (
                    batch_logits[1:] + max(logits) - batch_logits[0] if anchor else batch_logits
                ).tolist()
        return logits

    def _score_batch(self, query: str, texts: list[str]) -> Floats:
        scorer = self._scorer
        return call_with_retries(
            lambda: convert_to_logits(scorer.score(query, texts), scorer.scale, len(texts))
        )


class RemoteEmbedder:
    """Adapts an `Embedder` to `WindowEmbedder`."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    def embed_windows(self, texts: Sequence[str], role: Role) -> list[Floats]:
        """Return one vector per text. Texts are not split into windows."""
        embedder, vectors = self._embedder, list[Floats]()
        if role == "query":
            outputs = (call_with_retries(partial(embedder.embed_query, text)) for text in texts)
            vectors += (validate_array("its output", output, 1) for output in outputs)
        else:
            for batch in map(list, batched(texts, _MAX_BATCH_SIZE, strict=False)):
                output: Any = call_with_retries(partial(embedder.embed_documents, batch))
                vectors += list(validate_column("its output", list(output), len(batch), 2))
        return [vector.astype(np.float32)[None] for vector in vectors]

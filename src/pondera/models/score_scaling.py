"""Measure a model's output scale on fixed probe texts, without any user data.

Each probe question has one answering passage, and the other topics' passages are unrelated. The
mean outputs for these two kinds of pair determine a linear map.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pondera.core.scales import (
    COMMON_COSINES,
    COMMON_LOGITS,
    COMMON_PASSAGE_COSINE,
    LinearMap,
    ReferenceOutputs,
    Scales,
)
from pondera.models.protocols import Score, ScoringRequest
from pondera.models.remote import MAX_LOGIT
from pondera.support.arrays import Floats, Ints, normalize_l2

# A scorer whose mean logits are within this distance of the default's is not rescaled.
_LOGIT_TOLERANCE = 0.3
# The same tolerance for an embedder's cosines.
_COSINE_TOLERANCE = 0.02
# Minimum distance between answering and unrelated outputs, in standard deviations.
_MIN_SEPARATION = 2.0
# Number of highest unrelated scores that are averaged into the noise level.
_NOISE_SAMPLE_COUNT = 3
# A noise level below this common-scale logit does not affect confidence, and is ignored.
_MIN_NOISE_LOGIT = -9.5
# Candidate fractions of the mean vector to subtract. Nearly parallel vectors separate only when
# almost all of it is removed, so the grid is finest near 1.
_MEAN_FRACTIONS = 1 - np.geomspace(1e-4, 1, 80)


class UnclearScaleError(ValueError):
    """The outputs for answering and unrelated texts overlap too much to fit a linear map."""

    def __init__(self, *, is_untrained: bool) -> None:
        super().__init__("it does not tell answers from unrelated texts")
        self.is_untrained = is_untrained
        """Whether the answer fails to rank first for at least half of the questions."""


def measure_scorer(score: Callable[[Sequence[ScoringRequest]], list[Score]]) -> Scales:
    """Return the map from a scorer's logits to the common scale, and its noise level."""
    questions, topics = _load_probes()
    # The distractors are short and resemble answers, which misleads scorers most.
    texts = [*(passages[0] for passages in topics), *_read_probe_file()["distractors"]]
    scores = score([ScoringRequest(question, texts) for question in questions])
    logits = np.reshape([result.logit for result in scores], (len(questions), -1))
    # A probability of exactly 0 or 1, as from an LLM's grade, has no meaningful logit.
    logits[np.isclose(logits, -MAX_LOGIT)] = COMMON_LOGITS.unrelated
    logits[np.isclose(logits, MAX_LOGIT)] = COMMON_LOGITS.answering
    is_answer = np.eye(*logits.shape, dtype=bool)
    linear_map = _fit_linear_map(
        logits[~is_answer], logits[is_answer], COMMON_LOGITS, _LOGIT_TOLERANCE
    )
    noise = float(linear_map(np.sort(logits[~is_answer])[-_NOISE_SAMPLE_COUNT:]).mean())
    return Scales(logit=linear_map, noise=min(noise, 0.0) if noise > _MIN_NOISE_LOGIT else None)


def measure_embedder(embed: Callable[[list[str], list[str]], list[Floats]]) -> Scales:
    """Return the map from an embedder's cosines to the common scale, and its center.

    Args:
        embed: takes queries and passages, and returns their vectors in that order.
    """
    questions, topics = _load_probes()
    texts = [text for passages in topics for text in passages]
    passage_topics = np.repeat(np.arange(len(topics)), list(map(len, topics)))
    embedded = np.array([windows[0] for windows in embed(questions, texts)], dtype=float)
    query_vectors, vectors = np.split(embedded, [len(questions)])
    cosines, topic_indices = query_vectors @ vectors.T, np.arange(len(topics))
    answering = cosines[topic_indices, np.searchsorted(passage_topics, topic_indices)]
    linear_map = _fit_linear_map(
        cosines[topic_indices[:, None] != passage_topics],
        answering,
        COMMON_COSINES,
        _COSINE_TOLERANCE,
    )
    return Scales(cosine=linear_map, centre=_compute_center(vectors, passage_topics))


def _read_probe_file() -> Any:
    return json.loads(Path(__file__).with_name("probes.json").read_bytes())


def _load_probes() -> tuple[list[str], list[list[str]]]:
    """Return the probe questions, and each one's passages with the answer first."""
    topics = _read_probe_file()["topics"]
    return [topic["question"] for topic in topics], [topic["passages"] for topic in topics]


def _fit_linear_map(
    unrelated: Floats, answering: Floats, common: ReferenceOutputs, tolerance: float
) -> LinearMap:
    """Fit the map. `answering` has one output per question, and `unrelated` a fixed number each."""
    measured = ReferenceOutputs(float(unrelated.mean()), float(answering.mean()))
    span = measured.answering - measured.unrelated
    if span <= _MIN_SEPARATION * max(float(unrelated.std()), float(answering.std()), 1e-9):
        is_first = answering > unrelated.reshape(len(answering), -1).max(axis=1)
        raise UnclearScaleError(is_untrained=bool(is_first.mean() <= 0.5))
    if np.allclose(measured, common, rtol=0, atol=tolerance):
        return LinearMap()
    slope = (common.answering - common.unrelated) / span
    return LinearMap(slope, common.unrelated - slope * measured.unrelated)


def _compute_center(vectors: Floats, topic: Ints) -> Floats | None:
    """Return the multiple of the mean to subtract so that unrelated texts get the common cosine."""
    mean, unrelated = vectors.mean(axis=0), topic[:, None] != topic

    def compute_mean_cosine(fraction: float) -> float:
        centered = normalize_l2(vectors - fraction * mean)
        return float((centered @ centered.T)[unrelated].mean())

    if compute_mean_cosine(0) <= COMMON_PASSAGE_COSINE + _COSINE_TOLERANCE:
        return None
    mean_cosines = list(map(compute_mean_cosine, _MEAN_FRACTIONS))
    center: Floats = np.interp(COMMON_PASSAGE_COSINE, mean_cosines, _MEAN_FRACTIONS) * mean
    return center

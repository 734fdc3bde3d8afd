"""Array types and small formulas."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
TINY = 1e-12


def normalize_l2(vectors: Floats) -> Floats:
    """Scale the last axis to unit length. Vectors of near-zero length become zero."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    scaled: Floats = vectors * ((lengths > TINY) / np.maximum(lengths, TINY))
    return scaled


def normalize_minmax(values: Floats) -> Floats:
    """Map to [0, 1]. Equal values all become 1, as each is the maximum."""
    span = np.ptp(values)
    return (values - values.min()) / span if span > TINY else np.ones_like(values)


def compute_zscores(values: Floats, min_deviation: float = 0.0) -> Floats:
    """Standard scores. Equal values all become 0."""
    centered = values - values.sum() / len(values)
    deviation = max(math.sqrt(centered.dot(centered) / len(values)), min_deviation)
    return centered / deviation if deviation > TINY else np.zeros_like(values)


def log_softmax(values: Floats) -> Floats:
    """The logarithm of the softmax, without overflow."""
    shifted = values - values.max()
    result: Floats = shifted - np.log(np.exp(shifted).sum())
    return result


def log_sigmoid(values: Floats) -> Floats:
    """The logarithm of the sigmoid, without overflow."""
    result: Floats = np.minimum(values, 0.0) - np.log1p(np.exp(-np.abs(values)))
    return result


def sigmoid(values: Floats) -> Floats:
    """Convert log odds to probabilities."""
    return np.exp(log_sigmoid(values))


def log_odds(probabilities: ArrayLike, margin: float = 1e-6) -> Floats:
    """The sigmoid's inverse of `probabilities` clipped to [margin, 1 - margin]."""
    bounded = np.clip(np.asarray(probabilities), margin, 1 - margin)
    result: Floats = np.log(bounded / (1 - bounded))
    return result


def normalize_sum(values: Floats) -> Floats:
    """Scale to sum 1, keeping every entry positive."""
    positive = np.maximum(values, TINY)
    result: Floats = positive / positive.sum()
    return result


def argsort_descending(values: Floats) -> Ints:
    """Indices in descending order of value. The sort is stable."""
    return np.argsort(-values, kind="stable")

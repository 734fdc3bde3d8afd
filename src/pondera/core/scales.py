"""Maps from a model's outputs to the common scale, which is that of the default English models."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pondera.support.arrays import Floats, normalize_l2


class ReferenceOutputs(NamedTuple):
    """A model's mean output for unrelated texts, and for a question with its direct answer."""

    unrelated: float
    answering: float


# The default English models' outputs on the probe texts. A test compares them with the models.
COMMON_LOGITS, COMMON_COSINES, COMMON_PASSAGE_COSINE = (
    ReferenceOutputs(-11.3, 9.8),
    ReferenceOutputs(0.01, 0.78),
    0.02,
)


@dataclass(frozen=True)
class LinearMap:
    """An increasing linear function, which preserves a model's ranking."""

    slope: float = 1.0
    offset: float = 0.0

    def __call__(self, values: Floats) -> Floats:
        return self.slope * values + self.offset


@dataclass(frozen=True, eq=False)
class Scales:
    """The maps from one scorer's and one embedder's outputs to the common scale.

    Attributes:
        logit: maps the scorer's logits.
        cosine: maps the cosines between a query and a passage.
        centre: the component that all passage vectors share, which inflates their cosines.
        noise: the scorer's upper logit for unrelated text, if that is well above the usual one.
        unmeasured: a model failed on the probe texts, so its outputs are not mapped.
    """

    logit: LinearMap = LinearMap()
    cosine: LinearMap = LinearMap()
    centre: Floats | None = None
    noise: float | None = None
    unmeasured: bool = False

    def remove_noise(self, logits: Floats) -> Floats:
        """Map logits up to `noise` to the level of unrelated text, and keep those far above it."""
        if self.noise is None:
            return logits
        threshold = (self.noise + COMMON_LOGITS.answering) / 2
        lowered = np.interp(logits, (self.noise, threshold), (COMMON_LOGITS.unrelated, threshold))
        return np.where(logits < threshold, lowered, logits)

    def map_cosine(self, cosine: float | Floats) -> float:
        """A passage's cosine to the query, on the common scale."""
        return float(self.cosine(np.array(cosine, dtype=float)).clip(-1, 1))

    def map_vector(self, vector: Floats) -> Floats:
        """A passage's vector without `centre`, for comparison with other passages."""
        if self.centre is None or self.centre.shape != vector.shape:
            return vector
        return normalize_l2(vector - self.centre)

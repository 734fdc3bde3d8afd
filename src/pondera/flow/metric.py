"""NM-JKO's learned ground metric. Using one needs only NumPy."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pondera.support.arrays import Floats, normalize_l2
from pondera.support.checks import validate_array


class GroundMetric:
    """A low-rank map W, under which the transport cost is (1 − cos(Wz_i, Wz_j))².

    Args:
        projection: W, of shape (rank, embedding dimension).
    """

    def __init__(self, projection: ArrayLike) -> None:
        self.projection = validate_array("projection", projection, 2)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GroundMetric) and np.array_equal(self.projection, other.projection)

    def __hash__(self) -> int:
        return hash(self.projection.shape)

    def __repr__(self) -> str:
        return f"GroundMetric(shape={self.projection.shape})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema as schema

        return schema.no_info_plain_validator_function(
            lambda data: data if isinstance(data, cls) else cls(**data),
            json_schema_input_schema=handler.generate_schema(dict[str, list[list[float]]]),
            serialization=schema.plain_serializer_function_ser_schema(
                lambda metric: {"projection": metric.projection.tolist()}
            ),
        )

    def project(self, embeddings: Floats) -> Floats:
        """Return Wz, normalized to unit length."""
        if embeddings.shape[-1] != self.projection.shape[1]:
            raise ValueError(
                f"The metric was trained on {self.projection.shape[1]} dimensions and the "
                f"embeddings have {embeddings.shape[-1]}. Use the embedder it was trained with."
            )
        return normalize_l2(embeddings @ self.projection.T)

    def cosines(self, embeddings: Floats) -> Floats:
        """Return the pairwise cosines of the projected embeddings."""
        projected = self.project(embeddings)
        return np.asarray(projected @ projected.T)

"""Determine the largest int8 weights that this CPU multiplies without saturation.

x86 CPUs without VNNI sum the products of adjacent weights in saturating 16-bit arithmetic.
Seven-bit weights avoid that. So does bounding the sum of each pair, which preserves more precision.
"""

from functools import cache
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pondera.models.engines.graph_cache import get_cached_graph
from pondera.models.engines.sessions import create_native_session


class WeightLimits(NamedTuple):
    """The maximum magnitude of one weight, and of the sum of an output's weights 2k and 2k + 1."""

    single: int
    pair: int


EIGHT_BITS = WeightLimits(single=127, pair=255)
BOUNDED_PAIRS = WeightLimits(single=127, pair=128)
SEVEN_BITS = WeightLimits(single=63, pair=128)
# Size of the test matrices, larger than any kernel's tile.
_TEST_MATRIX_SIZE = 64


@cache
def detect_weight_limits() -> WeightLimits:
    """Return the widest limits for which a test product with maximal inputs is exact."""

    def build(_: BinaryIO | None) -> bytes:
        from pondera.models.engines.graph_writer import build_product_graph

        return build_product_graph(_create_test_weights())

    session, weights = (
        create_native_session(get_cached_graph(["product"], build)),
        _create_test_weights(),
    )
    # A single row may use a different kernel.
    inputs = [np.full((rows, _TEST_MATRIX_SIZE), 255, np.uint8) for rows in (1, _TEST_MATRIX_SIZE)]
    is_exact = np.vstack(
        [session.run(None, {"a": a})[0] == a.astype(int) @ weights for a in inputs]
    )
    for limits, columns in zip((EIGHT_BITS, BOUNDED_PAIRS), np.hsplit(is_exact, 2), strict=True):
        if columns.all():
            return limits
    return SEVEN_BITS


def _create_test_weights() -> NDArray[np.int8]:
    """Return maximal weights, next to pairs of 127 and 1 that saturate under any other pairing."""
    # The cached graph contains these weights, and RandomState is stable across NumPy versions.
    firsts = np.random.RandomState(0).choice([127, 1], (_TEST_MATRIX_SIZE // 2, _TEST_MATRIX_SIZE))
    bounded = np.stack([firsts, 128 - firsts], axis=1).reshape(_TEST_MATRIX_SIZE, _TEST_MATRIX_SIZE)
    return np.hstack([np.full_like(bounded, 127), bounded]).astype(np.int8)

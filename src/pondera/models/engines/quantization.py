"""Quantize weight matrices to int8, with transforms that reduce the effect of outliers."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pondera.models.encoder import Linear
from pondera.models.engines.weight_limits import WeightLimits
from pondera.support.arrays import TINY

# Channel ranges are floored at this quantile: a channel that is small on the calibration samples
# may be larger on other texts.
_FLOOR_QUANTILE = 0.25
# Channels per Hadamard block. Larger blocks cost more and gain little.
_HADAMARD_BLOCK_SIZE = 32


class ChannelStatistics(NamedTuple):
    """Per-channel statistics of a projection's input on the calibration samples."""

    mean: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]

    @classmethod
    def measure(cls, rows: NDArray[Any]) -> ChannelStatistics:
        """Compute the statistics from one row per token."""
        return cls(rows.mean(axis=0), rows.min(axis=0), rows.max(axis=0))


class Smoothing(NamedTuple):
    """The transform (value - center) / scale, which is applied before quantization."""

    center: NDArray[Any]
    scale: NDArray[Any]

    def fold_into(self, linear: Linear) -> Linear:
        """Return the projection that gives the original outputs from the smoothed input."""
        return Linear(linear.weight * self.scale, linear.bias + linear.weight @ self.center)


class QuantizedLinear(NamedTuple):
    """A `Linear` whose weights are integers times a scale for each output."""

    integers: NDArray[np.int8]
    """Shape (inputs, outputs)."""
    scales: NDArray[Any]
    bias: NDArray[Any]


def compute_smoothing(
    statistics: ChannelStatistics, linears: tuple[Linear, ...], *, subtract_mean: bool
) -> Smoothing:
    """Migrate half of each channel's range into the weights (SmoothQuant, Xiao et al. 2023)."""
    center = statistics.mean if subtract_mean else np.zeros_like(statistics.mean)
    peaks = np.maximum(statistics.high - center, center - statistics.low)
    weight_norms = np.sqrt(
        sum(np.square(linear.weight).mean(axis=0) for linear in linears) / len(linears)
    )
    peaks, weight_norms = (
        np.maximum(x, np.quantile(x, _FLOOR_QUANTILE) + TINY) for x in (peaks, weight_norms)
    )
    return Smoothing(center, np.asarray(np.sqrt(peaks / weight_norms), np.float32))


def create_hadamard_matrix(width: int) -> NDArray[Any]:
    """Return a normalized Hadamard matrix, which spreads an outlier over a block of channels.

    It is its own inverse, so applying it to both an input and the weights preserves their product.
    """
    size = math.gcd(width, _HADAMARD_BLOCK_SIZE)
    indices = np.arange(size)
    signs = (-1.0) ** np.bitwise_count(indices[:, None] & indices)
    return np.asarray(signs / math.sqrt(size), dtype=np.float32)


def apply_hadamard(rows: NDArray[Any]) -> NDArray[Any]:
    """Apply the Hadamard transform to each block of channels."""
    matrix = create_hadamard_matrix(rows.shape[-1])
    return np.asarray((rows.reshape(-1, len(matrix)) @ matrix).reshape(rows.shape))


def quantize_linear(linear: Linear, mean: NDArray[Any], limits: WeightLimits) -> QuantizedLinear:
    """Quantize per output within `limits`, and correct the bias for the error at input `mean`."""
    weight = linear.weight
    pair_sums = np.add.reduceat(weight, np.arange(0, weight.shape[1], 2), axis=1)
    # Rounding may add 0.5 to each weight of a pair.
    pair_scales = np.abs(pair_sums).max(axis=1) / (limits.pair - 1)
    scales = np.maximum(np.abs(weight).max(axis=1) / limits.single, pair_scales).clip(TINY)
    integers = np.rint(weight / scales[:, None])
    error = weight @ mean - scales * (integers @ mean)
    return QuantizedLinear(integers.T.astype(np.int8, order="C"), scales, linear.bias + error)

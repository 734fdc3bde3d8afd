"""DUAL-RANK: a confidence signal from a Sinkhorn potential."""

import numpy as np

from pondera.flow.solver import Kernel
from pondera.support.arrays import Floats

_MAX_ITERATIONS = 5_000  # bounds Sinkhorn, which converges slowly for a small `blur`
_TOLERANCE = 1e-8  # on the change in the log potential per iteration


def dual_rank(log_weights: Floats, cost: Floats, blur: float) -> float:
    """Return f[top passage] − median(f) for the transport from the weights to uniform ones."""
    kernel = Kernel(cost, blur)
    log_u = log_weights
    for _ in range(_MAX_ITERATIONS):
        previous_log_u = log_u
        log_u = log_weights - kernel.apply(-np.log(len(cost)) - kernel.apply(log_u))
        if np.ptp(log_u - previous_log_u) < _TOLERANCE:
            break
    return float(blur * (log_u[log_weights.argmax()] - np.median(log_u)))

"""Fit one row of coefficients by penalised likelihood."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pondera.support.arrays import Floats, log_sigmoid, sigmoid
from pondera.support.extras import import_optional

Row = Mapping[str, float]
Bounds = Mapping[str, tuple[float | None, float | None]]
Likelihood = Callable[[Floats, Floats, Sequence[int]], tuple[Floats, Floats]]

_STORED_DECIMALS = 3


class Example(NamedTuple):
    """`features` has a row for each signal and a column for each alternative."""

    features: Floats
    target: Floats
    weight: float


def compute_softmax_loss(
    scores: Floats, targets: Floats, sizes: Sequence[int]
) -> tuple[Floats, Floats]:
    """The losses and gradients of a softmax over each example's alternatives."""
    starts = np.cumsum(sizes) - sizes
    scores = scores - np.repeat(np.maximum.reduceat(scores, starts), sizes)
    scores -= np.repeat(np.log(np.add.reduceat(np.exp(scores), starts)), sizes)
    return -targets * scores, np.exp(scores) - targets


def compute_logistic_loss(
    scores: Floats, targets: Floats, sizes: Sequence[int]
) -> tuple[Floats, Floats]:
    """The losses and gradients of a logistic model of targets that are 0 or 1."""
    return (1 - targets) * scores - log_sigmoid(scores), sigmoid(scores) - targets


def fit_row(
    prior: Row,
    signals: Sequence[str],
    examples: Sequence[Example],
    likelihood: Likelihood,
    *,
    penalty: float,
    bounds: Bounds,
) -> Row:
    """Fit every signal, with an L2 `penalty` on leaving its value in `prior`, or 0."""
    if not examples:
        return prior
    design = np.vstack([example.features.T for example in examples])
    sizes = [len(example.target) for example in examples]
    targets = np.concatenate([example.target for example in examples])
    weights = np.array([example.weight for example in examples])
    weights = np.repeat(weights / weights.mean(), sizes)
    prior_values = np.array([prior.get(signal, 0.0) for signal in signals])

    def compute_objective(values: Floats) -> tuple[float, Floats]:
        losses, gradients = likelihood(design @ values, targets, sizes)
        deviations = values - prior_values
        return weights @ losses + penalty / 2 * deviations @ deviations, (
            weights * gradients
        ) @ design + penalty * deviations

    limits = [bounds.get(signal, (None, None)) for signal in signals]
    minimize = import_optional("scipy.optimize", "eval").minimize
    fitted = minimize(compute_objective, prior_values, jac=True, method="L-BFGS-B", bounds=limits).x
    return {
        name: round(float(value), _STORED_DECIMALS)
        for name, value in zip(signals, fitted, strict=True)
    }

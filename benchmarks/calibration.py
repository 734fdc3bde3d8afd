"""How well a confidence tells good contexts from bad ones."""

import numpy as np

from pondera.support.arrays import Floats


def auroc(positives: Floats, negatives: Floats) -> float:
    """The chance that a positive scores above a negative; ties count half."""
    ordered = np.sort(negatives)
    ranks = np.searchsorted(ordered, positives, "left") + np.searchsorted(
        ordered, positives, "right"
    )
    return float(ranks.mean() / (2 * len(negatives)))

"""SAM-JKO: a coarse flow over clusters selects the passages for the full flow."""

import numpy as np

from pondera.flow.energy import Dynamics, Landscape
from pondera.flow.solver import run_flow
from pondera.support.arrays import Floats, Ints, argsort_descending, normalize_l2

# The coarse flow only ranks the clusters, so a few short steps suffice.
_COARSE_DYNAMICS = Dynamics(step_size=1.0, entropy=0.05, redundancy=0.05, blur=0.1, steps=3)
_GROUP_SIZE = 4  # mean passages per cluster; the coarse matrices are 1/16 of the size


def select_cluster_members(
    energy: Floats, embeddings: Floats, *, groups: int, relevance_scale: float, min_count: int
) -> Ints:
    """Return the members of the top `groups` clusters, and the `min_count` lowest energies."""
    # Initializing by energy rank makes the clusters independent of the input order.
    order = argsort_descending(-energy)
    relevance = (energy.max() - energy) / max(float(np.ptp(energy)), 1e-12)
    points = np.column_stack([embeddings, relevance_scale * relevance]).astype(np.float32)
    # One k-means iteration: a second doubles the run time and does not improve recall.
    initial_centres = points[order[::_GROUP_SIZE]]
    affinity = points @ initial_centres.T
    affinity -= np.vecdot(initial_centres, initial_centres) / 2
    nearest = affinity.argmax(axis=1)
    _, labels, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
    centres = np.zeros((len(sizes), embeddings.shape[1]), dtype=np.float32)
    for label, point in zip(labels.tolist(), points[:, :-1], strict=True):
        centres[label] += point
    coarse = Landscape.of(np.bincount(labels, energy) / sizes, normalize_l2(centres))
    group_order = argsort_descending(run_flow(coarse, _COARSE_DYNAMICS).log_path[-1])
    # Keep low-energy passages even if their cluster is not selected.
    return np.union1d(np.flatnonzero(np.isin(labels, group_order[:groups])), order[:min_count])

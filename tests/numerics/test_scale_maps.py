"""The maps from a model's outputs to the common scale."""

import numpy as np
import pytest

from pondera.core.scales import Scales


def test_the_component_that_all_vectors_share_is_removed():
    first, second = np.array([[0.96, 0.28, 0], [0.96, 0, 0.28]])
    scales = Scales(centre=np.array([0.96, 0, 0]))
    assert scales.map_vector(first) == pytest.approx([0, 1, 0])
    assert scales.map_vector(first) @ scales.map_vector(second) == pytest.approx(0)


def test_a_vector_of_another_dimension_is_not_mapped():
    assert Scales(centre=np.ones(3)).map_vector(np.array([0.6, 0.8])).tolist() == [0.6, 0.8]

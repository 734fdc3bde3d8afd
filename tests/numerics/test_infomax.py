"""InfoMax against direct implementations of the paper's formulas."""

import math
from dataclasses import replace

import numpy as np
import pytest

from pondera import InfoMax, Pool
from pools import make_random_pool
from published_solvers import covariances, refactoring_infomax


@pytest.mark.parametrize("method", [InfoMax(), InfoMax.plain(), InfoMax(anchor_margin=0.5)])
@pytest.mark.parametrize("size", [12, 40])
def test_gains_add_up_to_the_log_determinants_of_the_full_model(method, size):
    pool = make_random_pool(size, seed=size)
    selection, (marginal, conditional) = method.select(pool, top_n=12), covariances(method, pool)
    for count in range(1, 13):
        block = np.ix_(selection.indices[:count], selection.indices[:count])
        nats = (
            np.linalg.slogdet(marginal[block])[1] - np.linalg.slogdet(conditional[block])[1]
        ) / 2
        assert selection.gains[:count].sum() == pytest.approx(nats, abs=1e-8)


def test_indices_equal_those_of_refactoring():
    pool = make_random_pool(30)
    assert list(InfoMax().select(pool, top_n=8).indices) == refactoring_infomax(InfoMax(), pool, 8)


@pytest.mark.parametrize("method", [InfoMax(), InfoMax.plain()])
def test_infinite_margin_gives_the_base_order(method):
    pool = make_random_pool(25)
    selection = replace(method, anchor_margin=math.inf).select(pool, top_n=25)
    assert list(selection.indices) == list(np.argsort(-method.base_scores(pool)))


def test_threshold_stops_before_a_small_gain_but_never_before_the_first():
    pool = make_random_pool(30)
    gains = InfoMax().select(pool, top_n=30).gains
    expected = 1 + np.argmax(gains[1:] < 0.01)
    assert len(InfoMax(min_gain=0.01).select(pool, top_n=30).indices) == expected
    assert len(InfoMax(min_gain=99).select(pool, top_n=30).indices) == 1


def test_pool_refuses_vectors_from_two_spaces():
    with pytest.raises(ValueError, match="3 dimensions and query_embedding has 2"):
        Pool(embeddings=np.ones((2, 3)), query_embedding=[1, 0])

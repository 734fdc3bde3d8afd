"""Random pools, and accessors for a `Context`."""

import numpy as np
import pytest

from pondera import JKO, InfoMax, Pool, TopK

METHODS = {"default": None, "InfoMax": InfoMax(), "JKO": JKO(), "TopK": TopK()}
parametrize_methods = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def make_model_outputs(size, seed=0, dimensions=16):
    generator = np.random.default_rng(seed)
    center = generator.normal(size=dimensions)
    return {
        "logits": 4 * generator.normal(size=size),
        "embeddings": center + generator.normal(size=(size, dimensions)),
        "query_embedding": center + generator.normal(size=dimensions),
    }


def make_random_pool(size, seed=0):
    return Pool(**make_model_outputs(size, seed))


def make_random_texts(size, seed=0):
    generator = np.random.default_rng(seed)
    words = [f"{a}{b}{c}" for a in "bdkmT" for b in "aeiou" for c in ("ln", "rt", "sk", "mp.")]
    return [" ".join(generator.choice(words, generator.integers(4, 60))) for _ in range(size)]


def get_indices(context):
    return [passage.index for passage in context.passages]


def get_weights(context):
    return {passage.index: passage.weight for passage in context.passages}


def get_heaviest(context):
    return max(context.passages, key=lambda passage: passage.weight)


def get_drop_reasons(context):
    return {dropped.index: dropped.reason for dropped in context.dropped}

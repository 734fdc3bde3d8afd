"""What the in-memory model caches retain, and for whom."""

import numpy as np
import pytest

from harbour import PASSAGES
from pondera import ContextSelector, clear_caches
from pondera.models import tokenization
from pondera.runtime.caches import compute_digest
from pondera.text import language


class MutableEmbedder:
    """Gives `matching_text` the query's direction, and every other text an orthogonal one."""

    def __init__(self):
        self.matching_text, self.dimensions, self.embedded_texts = "alpha", 2, []

    def embed_query(self, text):
        return np.eye(self.dimensions)[0]

    def embed_documents(self, texts):
        self.embedded_texts += texts
        return np.eye(self.dimensions)[[int(text != self.matching_text) for text in texts]]


@pytest.mark.parametrize("dimensions", [2, 3])
def test_new_selector_does_not_reuse_vectors_of_embedder_object(dimensions):
    def select_text(selector):
        return selector.select("q", ["alpha", "beta"]).passages[0].text

    embedder = MutableEmbedder()
    selector = ContextSelector(scorer=None, embedder=embedder, top_n=1)
    assert select_text(selector) == select_text(selector) == "alpha"
    assert embedder.embedded_texts.count("alpha") == 1
    embedder.matching_text, embedder.dimensions = "beta", dimensions
    assert select_text(ContextSelector(scorer=None, embedder=embedder, top_n=1)) == "beta"


@pytest.mark.models
def test_token_and_word_caches_hold_no_query_or_history():
    selector = ContextSelector(top_n=2, device="cpu")
    clear_caches()
    language._classify_word.cache_clear()
    history = [
        {"role": "user", "content": "My badge pin is 7731. Do employees get a laptop?"},
        {"role": "assistant", "content": "Yes."},
    ]
    texts = [text for text in PASSAGES if text.isascii()]
    selector.select("And for contractors?", texts, history=history)
    cached_digests = {digest for _, digest in tokenization._token_ids._entries}
    assert cached_digests
    assert cached_digests <= set(map(compute_digest, texts))
    assert language._classify_word.cache_info().currsize == 0

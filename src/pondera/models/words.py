"""Hashed bag-of-words vectors, the fallback when no embedder supports a text's language."""

import numpy as np

from pondera.support.arrays import Floats
from pondera.text.terms import extract_terms

# Number of hash buckets. The few dozen terms of a passage rarely collide.
_DIMENSIONS = 2048


class WordEmbedder:
    """An `Embedder` whose cosine measures shared terms."""

    def embed_query(self, text: str) -> Floats:
        """Return the query's vector."""
        return self.embed_documents([text])[:1].ravel()

    def embed_documents(self, texts: list[str]) -> Floats:
        """Return one vector per text."""
        # Each term has a pseudo-random sign, so that collisions cancel out on average.
        hashes = [np.divmod(terms.ids, _DIMENSIONS) for terms in extract_terms(texts)]
        return np.array(
            [
                np.bincount(buckets, quotients % 2 - 0.5, _DIMENSIONS)
                for quotients, buckets in hashes
            ]
        )


WORDS = WordEmbedder()

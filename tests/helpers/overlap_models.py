"""A scorer and an embedder based on word overlap, for tests that need no real model."""

import re
import zlib

import numpy as np

from pondera import ContextSelector


class OverlapModels:
    scale = "logit"

    def score(self, query, texts):
        return [4 * self.embed_query(query) @ self.embed_query(text) for text in texts]

    def embed_query(self, text):
        vector = np.zeros(128)
        vector[[zlib.crc32(word.encode()) % 128 for word in re.findall(r"\w+|$", text.lower())]] = 1
        return vector / np.linalg.norm(vector)

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


def create_selector(**options):
    return ContextSelector(**{"scorer": OverlapModels(), "embedder": OverlapModels()} | options)

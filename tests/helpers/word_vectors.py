"""Bag-of-words embedders, for vector stores whose results a test must predict."""

import zlib

import numpy as np
from langchain_core.embeddings import Embeddings
from llama_index.core.embeddings import BaseEmbedding

from pondera.text.words import STOP_WORDS, split_words


def embed_words(text):
    vector = np.zeros(512)
    for word in set(split_words(text.lower())) - STOP_WORDS:
        vector[zlib.crc32(word.encode()) % 512] = 1
    return vector.tolist()


class WordEmbeddings(Embeddings):
    def embed_query(self, text):
        return embed_words(text)

    def embed_documents(self, texts):
        return list(map(embed_words, texts))


class NodeWordEmbedding(BaseEmbedding):
    def _get_query_embedding(self, query):
        return embed_words(query)

    async def _aget_query_embedding(self, query):
        return embed_words(query)

    def _get_text_embedding(self, text):
        return embed_words(text)

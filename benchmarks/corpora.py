"""A labelled set's corpus behind a LangChain retriever."""

import gzip
import json
from pathlib import Path

import numpy as np
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda

from pondera.evaluation.data.beir import BeirDataset
from pondera.evaluation.data.retrieval import Retriever
from pondera.evaluation.data.store import StoredSelector
from sets import get_split

POOL_SIZE = 50
MODELS = StoredSelector().config.models


class Corpus:
    """A dataset's documents behind a retriever. `cases` are the split's questions."""

    def __init__(self, path: Path) -> None:
        self.folder = dataset = BeirDataset(path, get_split(path.name))
        self.vectors = dataset.embeddings()
        self.cases = dataset.precomputed(self.vectors, logits=True) or dataset.get_questions()
        self.documents = [
            Document(
                text,
                id=passage_id,
                metadata={"source": chunk["document"], "start_index": chunk["start"]}
                if chunk
                else {},
            )
            for passage_id, text, chunk in zip(
                dataset.ids, dataset.texts, dataset.metadata, strict=True
            )
        ]
        self._sources = np.array(
            [document.metadata.get("source", "") for document in self.documents]
        )
        self._retrievers = {}
        with gzip.open(path / "queries.jsonl.gz", "rt", encoding="utf-8") as lines:
            queries = list(map(json.loads, lines))
        self.scopes = {query["text"]: query["metadata"].get("scope") for query in queries}

    def search(
        self, query: str, size: int = POOL_SIZE, scope=None, kind="hybrid"
    ) -> list[Document]:
        """`kind` is "hybrid", "dense" or "bm25". With `scope`, only that document is searched."""
        if kind not in self._retrievers:
            self._retrievers[kind] = Retriever(self.folder.texts, kind, MODELS, self.vectors)
        rows = self._retrievers[kind].rank(query, len(self.documents) if scope else size)
        rows = rows[self._sources[rows] == scope] if scope else rows
        return [self.documents[row] for row in rows[:size]]

    def create_retriever(self, size: int = POOL_SIZE, scope=None, kind="hybrid"):
        return RunnableLambda(lambda query: self.search(query, size, scope, kind))

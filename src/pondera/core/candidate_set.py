"""The passages that one query can select from, which all of its sub-questions share."""

from collections.abc import Mapping, Sequence

import numpy as np

from pondera.core.candidate import Candidate, parse_candidates, validate_texts
from pondera.core.metadata import PassageMetadata, disambiguate_sources
from pondera.core.request import SelectionRequest
from pondera.core.versions import (
    DEFAULT_VERSION_KEY,
    PassageVersion,
    find_declared_versions,
    mark_superseded,
    parse_version_request,
)
from pondera.support.arrays import Floats, Ints, Mask
from pondera.text.cleaning import is_blank


class CandidateSet:
    """The caller's passages at the caller's indices, then recalled texts, then search results.

    Passages are only appended. Each list and array has one entry for each passage.

    Attributes:
        records: the passages. `texts`, `titled_texts`, `metadata` and `priors` are their fields.
        usable: the passage is not blank.
        seen: the language model already has its text.
        document_ids: equal for passages of one document, and unique where that is unknown.
        versions: by index, for the passages that declare a version.
        window_vectors: by index, for each embedded passage, a unit vector for each window.
        recalled: the indices of seen texts that the pool lacks. They count as earlier
            selections, and are in no result.
    """

    def __init__(
        self,
        request: SelectionRequest,
        version_key: str = DEFAULT_VERSION_KEY,
        *,
        recalls_seen: bool = True,
    ) -> None:
        self.request, self._version_key = request, version_key
        self.records: list[Candidate] = []
        self.texts: list[str] = []
        self.titled_texts: list[str] = []
        self.metadata: list[PassageMetadata] = []
        self.priors: Floats = np.zeros(0)
        self.usable: Mask = np.zeros(0, dtype=bool)
        self.seen: Mask = np.zeros(0, dtype=bool)
        self.document_ids: Ints = np.zeros(0, dtype=np.int64)
        self.versions: dict[int, PassageVersion] = {}
        self.window_vectors: dict[int, Floats] = {}
        self._append(request.records)
        if request.embeddings is not None:
            indices = np.flatnonzero(self.usable).tolist()
            self.record_vectors({index: request.embeddings[index, None] for index in indices})
        self.recalled = range(len(self), len(self))
        if recalls_seen and request.seen and request.accepts_new_passages:
            texts = request.seen.find_texts_to_recall(request.query, self.texts)
            priors = [request.median_prior] * len(texts)
            self.recalled = self._append(parse_candidates(texts, {"priors": priors}))

    def __len__(self) -> int:
        return len(self.records)

    @property
    def unseen(self) -> Mask:
        """The passages that can be returned."""
        return self.usable & ~self.seen

    @property
    def is_search_result(self) -> Mask:
        """The passages that a follow-up or history search added."""
        return np.arange(len(self)) >= self.recalled.stop

    def get_version_label(self, index: int) -> str | None:
        """The passage's declared version, if it has one."""
        return self.versions[index].label if index in self.versions else None

    def is_superseded(self, index: int) -> bool:
        """Whether the pool has the passage's document in a version that the query prefers."""
        return index in self.versions and self.versions[index].is_superseded

    def add_search_results(self, records: Sequence[Candidate]) -> range:
        """Append these passages and return their indices, or refuse them all."""
        validate_texts("The passages", [record.original for record in (*self.records, *records)])
        return self._append(records)

    def mark_seen(self, indices: list[int]) -> None:
        """Record that the model already has what would be shown of these passages."""
        self.seen[indices] = True

    def record_vectors(self, vectors: Mapping[int, Floats]) -> None:
        """Store these passages' window vectors."""
        self.window_vectors.update(vectors)

    def _append(self, records: Sequence[Candidate]) -> range:
        request, new_indices = self.request, range(len(self), len(self) + len(records))
        texts = [record.text for record in records]
        self.records += records
        self.texts += texts
        self.titled_texts += [record.titled_text for record in records]
        self.metadata = disambiguate_sources([record.metadata for record in self.records])
        self.priors = np.append(self.priors, [record.prior for record in records])
        self.usable = np.append(self.usable, [not is_blank(text) for text in texts]).astype(bool)
        self.seen = np.append(self.seen, [text in request.seen for text in texts]).astype(bool)

        documents = [passage.document or index for index, passage in enumerate(self.metadata)]
        ids = {document: number for number, document in enumerate(dict.fromkeys(documents))}
        self.document_ids = np.array([ids[document] for document in documents], dtype=np.int64)
        if versions := find_declared_versions(self.metadata, self._version_key):
            user_messages = request.history.user_messages
            version_request = parse_version_request(request.version, request.query, user_messages)
            self.versions = mark_superseded(versions, version_request)
        return new_indices

"""Read a BEIR directory, with its precomputed pools if it has them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pondera.evaluation.cases import Case
from pondera.evaluation.data.qrels import read_qrels
from pondera.files.history import parse_history_field
from pondera.files.plain_text import read_text
from pondera.files.records import (
    JsonObject,
    field,
    iter_json_records,
    parse_record,
    passage_text,
)
from pondera.support.arrays import Floats, Ints, Mask, normalize_l2
from pondera.support.checks import validate_column
from pondera.text.cleaning import is_blank


class BeirDataset:
    """One split of a BEIR directory.

    `questions` maps each judged query id to a case with an empty pool.
    """

    def __init__(self, path: Path, split: str) -> None:
        self.path, self.split = path, split
        self._pools_file = path / "pools" / f"{split}.npz"
        # Pools such as test-reworded have their own queries and the base split's labels.
        splits = [split, split.partition("-")[0]] if self._pools_file.is_file() else [split]
        labels_file = self._find_file(*(f"qrels/{name}.tsv" for name in splits))
        self._labelled_split = labels_file.name.rpartition(".tsv")[0]
        corpus = self._read_records("corpus")
        self.ids = list(corpus)
        self.texts = [passage_text(record, location) for location, record in corpus.values()]
        self.metadata = [_get_metadata(record) for _, record in corpus.values()]
        self._rows = {name: row for row, name in enumerate(self.ids)}
        queries = self._read_records("queries")
        self.questions: dict[str, Case] = {}
        for query_id, labels in read_qrels(labels_file).items():
            if query_id not in queries:
                raise ValueError(f"{path}: qrels name the query {query_id!r}, which queries lacks.")
            location, record = queries[query_id]
            if is_blank(query := field(record, location, str, "text")):
                raise ValueError(f"{location}: the query is blank.")
            metadata = record.get("metadata") or {}
            aspects = metadata.get("aspects") or {}
            aspects = aspects.values() if isinstance(aspects, dict) else aspects
            self.questions[query_id] = Case(
                query=query,
                texts=(),
                ids=(),
                labels=labels,
                aspects=[frozenset(map(str, aspect)) for aspect in aspects],
                answers=metadata.get("answers") or (),
                own_ids=frozenset({query_id} - labels.keys()),
                history=parse_history_field(metadata.get("history"), location),
            )
        if not any(set(case.labels) & corpus.keys() for case in self.questions.values()):
            raise ValueError(f"{path}: no passage that {split!r} labels relevant is in the corpus.")

    def embeddings(self) -> Floats | None:
        """Return the default embedder's vector for each passage, or None if there is no file."""
        file = self.path / "embeddings.npy"
        if not file.is_file():
            return None
        vectors = validate_column(str(file), np.load(file), len(self.ids), 2)
        return normalize_l2(vectors).astype(np.float32)

    def get_questions(self) -> list[Case]:
        """Return the questions of the split, with empty pools."""
        if self._labelled_split != self.split:
            raise ValueError(
                f"{self.path}: the queries of {self.split!r} are only in its precomputed pools, "
                f"so nothing can be retrieved for them. Use the split {self._labelled_split!r}."
            )
        return list(self.questions.values())

    def mask_own_ids(self, question: Case, rows: Ints) -> Mask:
        """Return False for the `rows` that contain the query itself, under its own id."""
        return ~np.isin(rows, [self._rows[name] for name in question.own_ids & self._rows.keys()])

    def attach_pool(self, question: Case, rows: Ints, embeddings: Floats | None) -> Case:
        """Return `question` with these corpus `rows` as its pool.

        An unlabelled copy of a relevant passage takes the id of that passage, so either counts.
        """
        gold_ids = {
            self.texts[self._rows[name]]: name for name in question.labels if name in self._rows
        }
        passages = ((self.ids[row], self.texts[row]) for row in rows)
        metadata = [self.metadata[row] for row in rows]
        return replace(
            question,
            metadata=metadata if any(metadata) else None,
            texts=[self.texts[row] for row in rows],
            ids=[
                name if name in question.labels else gold_ids.get(text, name)
                for name, text in passages
            ],
            embeddings=None if embeddings is None else embeddings[rows],
        )

    def precomputed(self, embeddings: Floats | None, *, logits: bool) -> list[Case] | None:
        """Return the cases of `pools/SPLIT.npz`, or None if the file does not exist."""
        if not (file := self._pools_file).is_file():
            return None
        try:
            with np.load(file) as archive:
                pools: dict[str, Any] = dict(archive)
            cases = []
            for index, name in enumerate(pools["query_ids"]):
                question, rows = self.questions[str(name)], pools["candidates"][index]
                mask = (rows >= 0) & self.mask_own_ids(question, rows)  # -1 pads a short pool
                query = str(pools["queries"][index])
                case = replace(
                    self.attach_pool(question, rows[mask], embeddings),
                    query=query,
                    # A rewritten query already includes its history.
                    history=question.history if query == question.query else (),
                    logits=pools["logits"][index][mask] if logits else None,
                    query_embedding=None
                    if embeddings is None
                    else pools["query_embeddings"][index],
                )
                cases.append(case)
            return cases
        except (KeyError, IndexError) as error:
            raise ValueError(f"{file} does not match its dataset: {error!r}") from error

    def _find_file(self, *names: str) -> Path:
        for name in names:
            for file in (self.path / name, self.path / f"{name}.gz"):
                if file.is_file():
                    return file
        splits = sorted(file.name.partition(".")[0] for file in self.path.glob("qrels/*"))
        raise FileNotFoundError(f"{self.path} has no {names[0]}. Its splits are: {splits}.")

    def _read_records(self, name: str) -> dict[str, tuple[str, JsonObject]]:
        file, records = self._find_file(f"{name}.jsonl"), {}
        for location, value in iter_json_records(read_text(file), file):
            record = parse_record(value, location)
            key = str(field(record, location, str | int, "_id", "id")).strip()
            if key in records:
                raise ValueError(f"{location}: the id {key!r} is used twice.")
            records[key] = location, record
        return records


def _get_metadata(record: JsonObject) -> JsonObject:
    metadata = record.get("metadata")
    return metadata if isinstance(metadata, dict) else {}

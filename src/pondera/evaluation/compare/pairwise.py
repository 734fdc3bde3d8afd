"""Run both systems on one question."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pondera.context import Context
from pondera.core.keywords import Known
from pondera.evaluation.compare.answers import compute_answer_coverage
from pondera.evaluation.compare.frameworks import RetrievedPool, rerank
from pondera.evaluation.compare.judge import Judge, collect_votes
from pondera.evaluation.compare.outcome import Outcome, SentPassage, SystemResult
from pondera.evaluation.metrics import has_near_duplicates
from pondera.files.chunker import Chunk
from pondera.files.index import PassageIndex
from pondera.files.questions import Query
from pondera.models.registry import Models
from pondera.passage import Passage
from pondera.selector import ContextSelector
from pondera.text.cleaning import is_blank
from pondera.text.tokens import estimate_tokens


@dataclass(frozen=True, kw_only=True)
class PairwiseRunner:
    """The two systems and their judge.

    Attributes:
        reranker: a selector, or a framework reranker.
        passage_index: the index for follow-up searches, if any.
        models: embeds the returned passages to detect near-duplicates.
    """

    selector: ContextSelector
    reranker: Any
    passage_index: PassageIndex | None
    judge: Judge | None
    models: Models

    def run(self, question: Query, pool: RetrievedPool) -> Outcome:
        """Return both contexts for `question`, with their timings and votes."""
        passages = list(pool.chunks)
        keywords = Known(
            sources=[chunk.source or None for chunk in passages], metadata=pool.metadata
        )
        if self.passage_index is not None:
            keywords["search"] = self.passage_index.search
        start = time.perf_counter()
        context = self.selector.select(
            question.text,
            [chunk.text for chunk in passages],
            **keywords | Known(history=question.history),
        )
        middle = time.perf_counter()
        reranker_passages = self._rerank(question.text, pool, passages)
        end = time.perf_counter()
        index_map = self._add_search_results(context, len(pool.chunks), passages)
        pondera_passages = [
            self._convert_passage(passage, index_map) for passage in context.passages
        ]
        texts = [
            [passage.text for passage in context_passages]
            for context_passages in (pondera_passages, reranker_passages)
        ]
        reranked_indices = {
            passage.index for passage in reranker_passages if passage.index < len(pool.chunks)
        }
        return Outcome(
            question=question,
            passages=tuple(passages),
            pondera=self._build_result(question, passages, pondera_passages, middle - start),
            reranker=self._build_result(question, passages, reranker_passages, end - middle),
            passed_over=tuple(
                (dropped.index, dropped.why)
                for dropped in context.dropped
                if dropped.index in reranked_indices
            ),
            notes=(
                *(
                    f"pondera asked this as part {number}: {part.question}"
                    for number, part in enumerate(context.parts, start=1)
                ),
                *(f'pondera searched again for "{search.query}".' for search in context.searches),
                *context.notices,
            ),
            parts=len(context.parts),
            uncovered=tuple(part.question for part in context.parts if not part.answered),
            in_reach=compute_answer_coverage(question, [chunk.text for chunk in passages]),
            votes=() if self.judge is None else collect_votes(self.judge, question, *texts),
        )

    def _rerank(
        self, question: str, pool: RetrievedPool, passages: list[Chunk]
    ) -> list[SentPassage]:
        """Run the reranker. Texts that a compressor rewrites are appended to `passages`."""
        texts = [chunk.text for chunk in pool.chunks]
        if isinstance(self.reranker, ContextSelector):
            # A reranker reads no metadata and does not split the question.
            selected = self.reranker.select(question, texts, parts=[]).passages
            return [
                SentPassage(
                    index=passage.index,
                    number=passage.index,
                    text=texts[passage.index],
                    relevance=passage.relevance,
                )
                for passage in sorted(selected, key=lambda passage: passage.rank)
            ]
        kept = rerank(self.reranker, question, pool) if texts else []
        return [
            SentPassage(
                index=index, number=index if index < len(texts) else None, text=passages[index].text
            )
            for index in [_find_or_append(chunk, passages) for chunk in kept]
        ]

    def _add_search_results(
        self, context: Context, pool_size: int, passages: list[Chunk]
    ) -> dict[int, int]:
        """Append the selected search results to `passages`, and map their indices to it."""
        if self.passage_index is None:
            return {}
        found = {
            passage.index: self.passage_index.found(passage)
            for passage in context.passages
            if passage.index >= pool_size
        }
        return {index: _find_or_append(chunk, passages) for index, chunk in found.items()}

    def _convert_passage(self, passage: Passage, index_map: dict[int, int]) -> SentPassage:
        is_trimmed = self.selector.trim and passage.spans is not None
        why = [passage.why, *(f"for part {part + 1}" for part in passage.parts)]
        why += ["found by a follow-up search"] * (passage.index in index_map)
        why += ["cut to fit"] * is_trimmed
        return SentPassage(
            index=index_map.get(passage.index, passage.index),
            number=passage.index,
            text=passage.text,
            weight=passage.weight,
            relevance=passage.relevance,
            why="; ".join(why),
            is_trimmed=is_trimmed,
        )

    def _build_result(
        self,
        question: Query,
        passages: Sequence[Chunk],
        picks: Sequence[SentPassage],
        seconds: float,
    ) -> SystemResult:
        texts = [passage.text for passage in picks]
        full_texts = [
            text for passage in picks if not is_blank(text := passages[passage.index].text)
        ]
        vectors = [windows.mean(axis=0) for windows in self.models.embed(full_texts, "passage")]
        coverage = compute_answer_coverage(question, texts)
        if coverage and not question.evidence:
            # A long answer may match only in part, so the best match in the pool counts as 1.
            coverage /= max(
                compute_answer_coverage(question, [chunk.text for chunk in passages]) or 0, coverage
            )
        return SystemResult(
            picks=tuple(picks),
            tokens=sum(map(self.selector.count_tokens or estimate_tokens, texts)),
            seconds=seconds,
            repeats=len(full_texts) > 1 and has_near_duplicates(np.array(vectors)),
            holds=coverage,
        )


def _find_or_append(chunk: Chunk, passages: list[Chunk]) -> int:
    if chunk not in passages:
        passages.append(chunk)
    return passages.index(chunk)

"""The `compare` function: from questions and documents to a `Comparison`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pondera.core.capacity import DEFAULT_TOP_N
from pondera.evaluation.cases import Progress, no_progress
from pondera.evaluation.compare.checkpoint import ResumeCheckpoint
from pondera.evaluation.compare.frameworks import (
    RetrievedPool,
    adapt_retriever,
    is_framework_reranker,
)
from pondera.evaluation.compare.judge import adapt_judge
from pondera.evaluation.compare.pairwise import PairwiseRunner
from pondera.evaluation.compare.summary import Comparison
from pondera.evaluation.data.retrieval import DEFAULT_POOL_SIZE, Retriever
from pondera.evaluation.data.store import StoredSelector
from pondera.files.chunker import Chunk
from pondera.files.file_set import FileSet, named
from pondera.files.index import PassageIndex
from pondera.files.questions import Query, parse_questions, read_questions
from pondera.methods.top_k import TopK
from pondera.models.loading import DEFAULT_SCORER
from pondera.runtime.caches import clear_caches
from pondera.selector import ContextSelector
from pondera.support.checks import check_choice, check_count
from pondera.text.cleaning import clean_text, is_blank

DEFAULT_CHUNK_SIZE = 1_000  # characters; a common chunk size

PathLike = str | os.PathLike[str]


def compare(
    questions: PathLike | Iterable[str | Mapping[str, Any]],
    documents: PathLike | Iterable[PathLike] = (),
    *,
    retriever: Any = "hybrid",
    reranker: Any = None,
    judge: Any = None,
    selector: ContextSelector | None = None,
    top_n: int | None = None,
    pool_size: int = DEFAULT_POOL_SIZE,
    chunk_size: int = DEFAULT_CHUNK_SIZE,
    follow_ups: bool = True,
    resume: bool | None = None,
    progress: Progress = no_progress,
) -> Comparison:
    """Run a reranker and pondera on the same pools.

    Args:
        questions: a file, or strings, or dicts with a `question` and optionally `answer`,
            `evidence` and `history`.
        documents: files and directories to chunk and search. Give none with your own retriever.
        retriever: "hybrid" or "bm25" over `documents`, or else a LangChain or LlamaIndex
            retriever, or a function from a question to passages.
        reranker: whatever `scorer=` takes, or a compressor or postprocessor of the retriever's
            framework. By default it is the selector's cross-encoder.
        judge: a function from prompt to reply, a LangChain chat model or a LlamaIndex LLM.
        selector: the selector to compare, configured as you would deploy it.
        top_n: how many passages the reranker sends; by default the selector's `top_n`, or 5.
            A framework's reranker has its own size.
        pool_size: how many passages of `documents` are retrieved for a question.
        chunk_size: the maximum characters in a passage, excluding headings.
        follow_ups: let pondera search `documents` again.
        resume: reuse the finished questions of an interrupted run with the same arguments. By
            default they are reused unless a judge, model or method is your own object, whose
            behaviour may have changed.
        progress: the progress reporter.
    """
    check_count("pool_size", pool_size)
    check_count("chunk_size", chunk_size)
    selector, queries, paths = (
        selector or ContextSelector(),
        _parse_questions(questions),
        _to_paths(documents),
    )
    baseline = _create_baseline(reranker, selector, top_n)
    judge_function = None if judge is None else adapt_judge(judge)
    models, passage_index, chunks = StoredSelector.from_selector(selector).config.models, None, []
    skipped: list[str] = []
    if isinstance(retriever, str):
        check_choice("retriever", retriever, ("hybrid", "bm25"))
        if is_framework_reranker(baseline):
            raise ValueError("A framework's reranker needs a retriever from that framework.")
        files = _open_files(paths, chunk_size, _to_paths(questions) if _is_path(questions) else [])
        chunks = _clean_chunks(files, paths)
        skipped = [f"{files.count} Not read: {named(files.skipped)}."] if files.skipped else []
        kind: Any = retriever
        index = Retriever([chunk.text for chunk in chunks], kind, models, progress=progress)
        passage_index = PassageIndex(chunks, lambda query: index.rank(query, pool_size), pool_size)
        retrieve = _adapt_index(passage_index)
    elif paths:
        raise ValueError("Got both documents and a retriever of your own. Give one of them.")
    else:
        retrieve = adapt_retriever(retriever)
    runner = PairwiseRunner(
        selector=selector,
        reranker=baseline,
        passage_index=passage_index if follow_ups else None,
        judge=judge_function,
        models=models,
    )
    # `config` adds the defaults that the selector's own fields leave unset.
    configuration = [
        selector,
        selector.config,
        baseline,
        judge,
        follow_ups,
        pool_size,
        chunks,
        queries,
    ]
    checkpoint = ResumeCheckpoint(configuration, resume=resume)
    _warm_up(selector, baseline)
    outcomes = []
    for question in progress(queries, "Comparing"):
        pool = retrieve(question.text)
        key = (question, pool.chunks)
        if (outcome := checkpoint.get_outcome(key)) is None:
            checkpoint.add_outcome(key, outcome := runner.run(question, pool))
        outcomes.append(outcome)
    checkpoint.delete()
    pool_source = (
        f"{len(chunks):,} chunks by {retriever} search" if chunks else _get_name(retriever)
    )
    setup = {
        "Pools": f"from {pool_source}",
        "Reranker": _describe_system(baseline),
        "pondera": _describe_system(selector)
        + ", with follow-up searches" * bool(runner.passage_index),
    }
    return Comparison(
        tuple(outcomes), setup | ({"Judge": _get_name(judge)} if judge_function else {}), skipped
    )


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _to_paths(value: Any) -> list[Path]:
    return list(map(Path, [value] if _is_path(value) else value))


def _parse_questions(value: Any) -> list[Query]:
    if _is_path(value):
        return read_questions(Path(value))
    return parse_questions(
        ((f"questions[{index}]", question) for index, question in enumerate(value)), "questions"
    )


def _open_files(paths: Sequence[Path], chunk_size: int, without: Sequence[Path]) -> FileSet:
    if not paths:
        raise ValueError("Give documents to search, or a retriever of your own.")
    return FileSet(paths, chunk_size=chunk_size, without=without)


def _clean_chunks(files: FileSet, paths: Sequence[Path]) -> list[Chunk]:
    chunks = [
        Chunk(clean_text(text), clean_text(source), clean_text(document), page)
        for text, source, document, page in files.chunks
        if not is_blank(text)
    ]
    if not chunks:
        raise ValueError(f"There is no text in {', '.join(map(str, paths))}.")
    return chunks


def _adapt_index(passage_index: PassageIndex) -> Callable[[str], RetrievedPool]:
    def retrieve(question: str) -> RetrievedPool:
        chunks = passage_index.pool(question)
        return RetrievedPool(chunks, [chunk.metadata for chunk in chunks])

    return retrieve


def _create_baseline(reranker: Any, selector: ContextSelector, top_n: int | None) -> Any:
    if is_framework_reranker(reranker):
        if top_n is not None:
            raise ValueError(
                "top_n cannot be used with a framework reranker, which sets its own size."
            )
        return reranker
    if top_n is not None:
        check_count("top_n", top_n)
    models = selector.config.models
    scorer = next(model for model in (reranker, models.scorer, DEFAULT_SCORER) if model is not None)
    return ContextSelector(
        method=TopK(),
        top_n=top_n or selector.top_n or DEFAULT_TOP_N,
        scorer=scorer,
        embedder=models.embedder,
        device=models.device,
        exact=models.exact,
    )


def _warm_up(selector: ContextSelector, baseline: Any) -> None:
    """Load the models and clear the caches, so that both systems are timed alike."""
    selector.warm_up()
    if isinstance(baseline, ContextSelector):
        baseline.warm_up()
    clear_caches()


def _describe_system(system: Any) -> str:
    if not isinstance(system, ContextSelector):
        return _get_name(system)
    scorer = system.config.models.scorer
    size = "a size that adapts" if system.top_n is None else f"{system.top_n} passages"
    return f"{'no scorer' if scorer is None else _get_name(scorer)}, {size}"


def _get_name(value: Any) -> str:
    return str(value if _is_path(value) else getattr(value, "__name__", type(value).__name__))

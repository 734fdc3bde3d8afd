"""`pondera select`."""

import json
import sys
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from pondera import JKO, Context, ContextSelector, InfoMax, PromptStyle, TopK, format_context
from pondera.cli.common import FILE_FORMATS_HELP, JsonOption, ModelOptions, command, show_progress
from pondera.display.table import one_line
from pondera.evaluation.cases import no_progress
from pondera.evaluation.data.retrieval import Retriever
from pondera.evaluation.data.store import StoredSelector
from pondera.files.chunker import Chunk
from pondera.files.file_set import FileSet
from pondera.files.index import PassageIndex, create_bm25_scorer
from pondera.support.checks import check_count

_METHODS = {"infomax": InfoMax, "jko": JKO, "top-k": TopK}
MethodName = StrEnum("MethodName", {name: name for name in _METHODS})  # type: ignore[misc]
WeightsName = StrEnum("WeightsName", ["share", "word", "none"])
OrderName = StrEnum("OrderName", ["reading", "weight", "ends"])


@command
def select(
    query: str,
    files: Annotated[
        list[Path] | None,
        typer.Argument(help=f"{FILE_FORMATS_HELP} None, or -, is standard input."),
    ] = None,
    top_n: Annotated[int | None, typer.Option(help="The number of passages to select.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="The prompt's token budget.")] = None,
    trim: Annotated[bool, typer.Option("--trim", help="Trim passages to meet the budget.")] = False,
    max_per_document: Annotated[
        int | None, typer.Option(help="The maximum passages from one document.")
    ] = None,
    min_relevance: Annotated[float, typer.Option(help="Drop less relevant passages.")] = 0.0,
    min_confidence: Annotated[float, typer.Option(help="Select nothing below this.")] = 0.0,
    deadline: Annotated[float | None, typer.Option(help="Seconds for the selection.")] = None,
    version: Annotated[str | None, typer.Option(help="The document version to prefer.")] = None,
    version_key: Annotated[
        str | None, typer.Option(help="The key of JSON records that declares their version.")
    ] = None,
    prefilter: Annotated[
        str, typer.Option(help="A small scorer that shortlists passages, or 'none'.")
    ] = "auto",
    prefilter_top_n: Annotated[int | None, typer.Option(help="The shortlist's size.")] = None,
    method: Annotated[MethodName | None, typer.Option(help="Replaces the default method.")] = None,
    weights: Annotated[
        WeightsName, typer.Option(help="How the prompt shows weights.")
    ] = WeightsName.share,
    order: Annotated[OrderName, typer.Option(help="The order in the prompt.")] = OrderName.reading,
    pool_size: Annotated[int, typer.Option(help="The maximum passages to score.")] = 200,
    as_json: JsonOption = False,
    prompt: Annotated[bool, typer.Option("--prompt", help="Print the prompt text.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="List dropped passages too.")] = False,
    *,
    models: ModelOptions,
) -> None:
    """Select and weigh the passages in FILES that answer QUERY."""
    if as_json + prompt + explain > 1:
        raise ValueError("--json, --prompt and --explain are mutually exclusive.")
    check_count("--pool-size", pool_size)
    selector = ContextSelector(
        top_n=top_n,
        max_tokens=max_tokens,
        trim=trim,
        max_per_document=max_per_document,
        min_relevance=min_relevance,
        min_confidence=min_confidence,
        deadline=deadline,
        version_key=version_key and version_key.lower(),  # as the keys of records are
        prefilter=None if prefilter.lower() == "none" else prefilter,
        prefilter_top_n=prefilter_top_n,
        method=None if method is None else _METHODS[method](),
        style=PromptStyle(weights=weights.value, order=order.value),  # type: ignore[arg-type]
        **models,
    )
    chunks = FileSet(files or [Path("-")]).chunks
    pool, search = chunks, None
    if len(chunks) > pool_size:
        index = _build_index(chunks, selector, pool_size)
        pool, search = index.pool(query), index.search
        typer.echo(f"Retrieved {len(pool):,} of {len(chunks):,} passages.", err=True)
    context = selector.select(
        query,
        [chunk.text for chunk in pool],
        sources=[chunk.source for chunk in pool],
        metadata=[chunk.metadata for chunk in pool],
        ranked=None if search else False,
        search=search,
        version=version,
    )
    if as_json:
        typer.echo(_format_json(context))
    elif prompt:
        typer.echo(format_context(context))
    else:
        Console().print(context.explain(most_dropped=None if explain else 0))


def _build_index(chunks: list[Chunk], selector: ContextSelector, pool_size: int) -> PassageIndex:
    """Index `chunks` for hybrid retrieval. Their vectors are cached on disk if possible."""
    texts = [chunk.text for chunk in chunks]
    create_retriever = partial(
        Retriever,
        texts,
        "hybrid",
        progress=show_progress if sys.stderr.isatty() else no_progress,
        score_bm25=create_bm25_scorer(texts),
    )
    try:
        retriever = create_retriever(StoredSelector.from_selector(selector).config.models)
    except OSError as error:
        typer.echo(f"The vectors are not cached. {one_line(str(error))}", err=True)
        retriever = create_retriever(selector.config.models)
    return PassageIndex(chunks, partial(retriever.rank, depth=pool_size), pool_size)


def _format_json(context: Context) -> str:
    data = asdict(context)
    del data["style"]
    for passage in data["passages"]:
        passage["page"] = passage.pop("metadata").get("page")
    for dropped in data["dropped"]:
        del dropped["text"]
    return json.dumps(data, indent=1)

"""The options, error display and progress that the commands share."""

import inspect
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from pondera.display.table import one_line
from pondera.models.protocols import ModelError

FILE_FORMATS_HELP = (
    "Text, Markdown, CSV, JSON Lines, PDF, DOCX, PPTX, XLSX, HTML, notebooks, subtitles, mail "
    "or directories."
)

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
FirstStageName = StrEnum("FirstStageName", ["bm25", "hybrid"])
LimitOption = Annotated[int | None, typer.Option(help="Use only the first N queries.")]
RetrieverOption = Annotated[FirstStageName | None, typer.Option(help="Retrieve new pools.")]
PoolSizeOption = Annotated[int | None, typer.Option(help="Retrieve pools of this size.")]
ModelOptions = dict[str, Any]
"""Keyword arguments for `ContextSelector`."""


def _collect_model_options(
    *,
    scorer: Annotated[
        str, typer.Option(help="A cross-encoder's name or directory, or 'none'.")
    ] = "auto",
    embedder: Annotated[
        str | None, typer.Option(help="An embedding model's name or directory.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="Where the models run: cpu, cuda...")] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Disable all approximations.")] = False,
    settings: Annotated[Path | None, typer.Option(help="A file from `pondera tune`.")] = None,
) -> ModelOptions:
    return {
        "scorer": None if scorer.lower() == "none" else scorer,
        "embedder": embedder,
        "device": device,
        "exact": exact,
        "settings": settings,
    }


def has_model_options(models: ModelOptions) -> bool:
    """Return whether any model option differs from its default."""
    return models != _collect_model_options()


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Add the model options to a command, as its `models` argument, and handle its errors."""
    model_parameters = inspect.signature(_collect_model_options).parameters

    @wraps(function)
    def run_command(**options: Any) -> None:
        models = _collect_model_options(**{name: options.pop(name) for name in model_parameters})
        with _report_errors():
            function(models=models, **options)

    # Typer reads a command's options from its signature.
    parameters = inspect.signature(function).parameters.values()
    own_parameters = [parameter for parameter in parameters if parameter.name != "models"]
    vars(run_command)["__signature__"] = inspect.Signature(
        [*own_parameters, *model_parameters.values()]
    )
    return run_command


@contextmanager
def _report_errors() -> Iterator[None]:
    """Print an expected error as one line, without a traceback, and exit with status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal keeps its encoding, with escapes for other characters. A pipe gets UTF-8.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, TypeError, OSError, ImportError, ArithmeticError, ModelError) as error:
        typer.echo(f"Error: {one_line(str(error))}", err=True)
        raise typer.Exit(1) from error


def show_progress(items: Sequence[Any], description: str) -> Iterable[Any]:
    """Iterate over `items` with a progress bar on standard error."""
    from rich.progress import track

    return track(items, description, console=Console(stderr=True))


def plain(text: object) -> Text:
    """Return `text` as a table cell, with no Rich markup and no terminal control characters."""
    return Text(one_line(str(text)))


def print_paragraph(*sentences: object) -> None:
    """Print `sentences` as one unwrapped paragraph."""
    typer.echo("\n" + one_line(" ".join(map(str, sentences))))


def check_writable(file: Path | None, inputs: Iterable[Path | None]) -> None:
    """Raise an error if the output `file` has no parent directory or is one of `inputs`."""
    if file is None:
        return
    if not file.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {file}: there is no directory {file.parent}.")
    if file.exists() and any(path and path.exists() and file.samefile(path) for path in inputs):
        raise FileExistsError(f"Cannot write {file}: it is one of the inputs.")

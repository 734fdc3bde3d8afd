"""The entry point of the `pondera` command."""

from typing import Annotated

import typer

from pondera import ContextSelector, __version__
from pondera.cli.common import ModelOptions, command
from pondera.cli.compare import compare_command
from pondera.cli.evaluate import evaluate_command
from pondera.cli.select import select
from pondera.cli.serve import serve_command
from pondera.cli.tune import tune_command

app = typer.Typer(
    help="Choose which retrieved passages go into a RAG prompt, and how much each counts.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command("select")(select)
app.command("compare")(compare_command)
app.command("evaluate")(evaluate_command)
app.command("tune")(tune_command)
app.command("serve")(serve_command)


@app.command("warm-up")
@command
def warm_up(
    *,
    models: ModelOptions,
    multilingual: Annotated[
        bool, typer.Option("--multilingual", help="Also load the models for other languages.")
    ] = False,
) -> None:
    """Download the models and build their graphs, so that later runs need no network."""
    ContextSelector(**models).warm_up(multilingual=multilingual)
    typer.echo("The models are ready.")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"pondera {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass

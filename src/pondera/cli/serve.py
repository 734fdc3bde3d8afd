"""`pondera serve`."""

import logging
from typing import Annotated

import typer

from pondera import ContextSelector
from pondera.cli.common import ModelOptions, command
from pondera.support.extras import import_optional

_SHUTDOWN_TIMEOUT_SECONDS = 30


@command
def serve_command(
    *,
    host: Annotated[
        str, typer.Option(help="The address to bind. Any but loopback requires an API key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 binds a free port.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(envvar="PONDERA_API_KEY", help="The bearer token to require.")
    ] = None,
    top_n: Annotated[
        int | None,
        typer.Option(min=1, help="Passages to select where a request sets no limit."),
    ] = None,
    deadline: Annotated[
        float | None, typer.Option(help="Seconds after which the best result so far is returned.")
    ] = None,
    multilingual: Annotated[
        bool, typer.Option("--multilingual", help="Also preload the models for other languages.")
    ] = False,
    max_body_bytes: Annotated[int | None, typer.Option(help="Larger bodies get 413.")] = None,
    max_documents: Annotated[int | None, typer.Option(help="Larger pools get 422.")] = None,
    max_pending_requests: Annotated[
        int | None, typer.Option(help="The queue's size. Further requests get 429.")
    ] = None,
    models: ModelOptions,
) -> None:
    """Serve rerank endpoints in the formats of Cohere, Jina, vLLM and TEI."""
    uvicorn = import_optional("uvicorn", "server")
    from pondera.server import ServerLimits, create_app
    from pondera.server.authentication import is_loopback_host

    if api_key is None and not is_loopback_host(host):
        raise ValueError(f"--host {host!r} is not a loopback address. Set PONDERA_API_KEY.")
    overrides = {
        "max_body_bytes": max_body_bytes,
        "max_documents": max_documents,
        "max_pending_requests": max_pending_requests,
    }
    limits = ServerLimits(**{name: value for name, value in overrides.items() if value is not None})
    selector = ContextSelector(top_n=top_n, deadline=deadline, **models)
    app = create_app(selector, api_key=api_key, limits=limits)
    # A load that fails here is reported in one line; in the app's lifespan it is a traceback.
    selector.warm_up(multilingual=multilingual)

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pondera.server").setLevel(logging.INFO)
    uvicorn.run(
        app,
        host=host,
        port=port,
        log_config=None,
        log_level=logging.INFO,
        access_log=False,  # it would record URL query strings; the app logs each request itself
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )

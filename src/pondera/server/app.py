"""The FastAPI application and its endpoints."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, Response
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from pondera import Context, ContextSelector, __version__
from pondera.server.admission import AdmissionController, AdmissionRoute
from pondera.server.authentication import validate_api_key
from pondera.server.limits import ServerLimits
from pondera.server.ranking import get_selection_size
from pondera.server.rerank_schema import AnyRerankRequest, RerankResponse, TeiResult
from pondera.server.responses import AsciiJSONResponse, ErrorResponse, handle_http_error
from pondera.server.select_schema import SelectRequest, SelectResponse, build_select_response
from pondera.support.checks import check_type

_RERANK_PATHS = ("/v1/rerank", "/v2/rerank", "/rerank")
_ERROR_DESCRIPTIONS = {
    400: "The body cannot be decoded.",
    401: "The API key is missing or invalid.",
    408: "The body did not arrive in time.",
    413: "The body is too large.",
    422: "The request is invalid, or has too many documents.",
    429: "The queue is full. Retry after the seconds in the Retry-After header.",
    503: "A model failed.",
}


def create_app(
    selector: ContextSelector | None = None,
    *,
    api_key: str | None = None,
    limits: ServerLimits | None = None,
) -> FastAPI:
    """Create the ASGI app. It loads the selector's models during lifespan startup.

    Args:
        selector: the models and default options; `ContextSelector()` by default. Its `top_n` is the
            number of passages to select for a rerank request that asks for every document.
        api_key: the bearer token that requests must send. Without one, only requests that arrive
            on a loopback address are accepted. The health check and the docs need no key.
        limits: the limits on requests; `ServerLimits()` by default.
    """
    check_type("selector", selector, ContextSelector | None, "a ContextSelector")
    check_type("limits", limits, ServerLimits | None, "a ServerLimits")
    validate_api_key(api_key)
    selector, limits = selector or ContextSelector(), limits or ServerLimits()

    @asynccontextmanager
    async def load_models(app: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(selector.warm_up)
        yield

    app = FastAPI(
        title="pondera",
        summary="Select and weigh retrieved passages.",
        version=__version__,
        lifespan=load_models,
        redoc_url=None,
        exception_handlers={HTTPException: handle_http_error},
    )
    app.state.admission = AdmissionController(api_key, limits)
    app.include_router(
        _create_router(selector, limits.max_documents),
        # This only declares the scheme in the OpenAPI document. `AdmissionRoute` checks the key.
        dependencies=[] if api_key is None else [Depends(HTTPBearer(auto_error=False))],
    )

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        """Respond once the models are loaded, even while the queue is full."""
        return {"status": "ok"}

    return app


def _create_router(selector: ContextSelector, max_documents: int) -> APIRouter:
    router = APIRouter(
        route_class=AdmissionRoute,
        responses={
            status_code: {"model": ErrorResponse, "description": description}
            for status_code, description in _ERROR_DESCRIPTIONS.items()
        },
    )

    async def run_selection(options: dict[str, Any], **arguments: Any) -> Context:
        if (count := len(arguments["texts"])) > max_documents:
            raise HTTPException(422, f"Got {count} documents, but max_documents={max_documents}.")
        try:
            return await replace(selector, **options).aselect(**arguments)
        except (ValueError, TypeError) as error:  # how the library rejects invalid arguments
            raise HTTPException(422, str(error)) from error

    async def rerank_documents(body: Annotated[AnyRerankRequest, Body()]) -> Response:
        """Rank `documents` in Cohere's, Jina's and vLLM's format, or `texts` in TEI's."""
        top_n = get_selection_size(selector, body.top_n, len(body.texts))
        context = await run_selection({"top_n": top_n}, query=body.query, texts=body.texts)
        return AsciiJSONResponse(body.build_response(context))

    for path in _RERANK_PATHS:
        router.post(path, response_model=RerankResponse | list[TeiResult])(rerank_documents)

    @router.post("/v1/select", response_model=SelectResponse)
    async def select_context(body: SelectRequest) -> Response:
        """Return the whole context: passages, weights, reasons, confidence and the prompt."""
        context = await run_selection(body.get_options(), **body.get_arguments())
        return AsciiJSONResponse(build_select_response(context))

    return router

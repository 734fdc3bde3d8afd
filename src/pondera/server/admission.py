"""Request admission: authentication, limits, cancellation and logging around an endpoint.

FastAPI reads and parses a body before it runs dependencies. These checks wrap the route's handler
instead, so a rejected request's body is never buffered.
"""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from pondera import ModelError
from pondera.server.authentication import authenticate_request
from pondera.server.limits import ServerLimits
from pondera.server.responses import build_error_response, describe_validation_error

type Handler = Callable[[Request], Coroutine[Any, Any, Response]]

logger = logging.getLogger("pondera.server")

_RETRY_AFTER_SECONDS = 1
_CLIENT_CLOSED_REQUEST = 499  # nginx's status code; it appears only in the log


@dataclass
class AdmissionController:
    """One app's API key, limits and count of pending requests. Only the event loop uses it."""

    api_key: str | None = field(repr=False)
    limits: ServerLimits
    pending_count: int = 0

    async def run_handler(self, handler: Handler, request: Request) -> Response:
        """Run `handler` if the request is admitted, or raise an `HTTPException`."""
        authenticate_request(request, self.api_key)
        self._check_body_size(int(request.headers.get("Content-Length", 0)))
        if self.pending_count >= self.limits.max_pending_requests:
            raise HTTPException(
                429,
                f"The queue is full (max_pending_requests={self.limits.max_pending_requests}).",
                {"Retry-After": str(_RETRY_AFTER_SECONDS)},
            )
        self.pending_count += 1
        try:
            return await _run_until_disconnect(handler, request, await self._read_body(request))
        finally:
            self.pending_count -= 1

    async def _read_body(self, request: Request) -> bytes:
        """Count the bytes as they arrive, since a chunked body has no `Content-Length`."""
        body, timeout = bytearray(), self.limits.body_timeout_seconds
        try:
            async with asyncio.timeout(timeout):
                async for chunk in request.stream():
                    self._check_body_size(len(body) + len(chunk))
                    body += chunk
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive within {timeout:g} s.") from None
        return bytes(body)

    def _check_body_size(self, byte_count: int) -> None:
        # Starlette's own body limit responds in plain text, which rerank clients cannot parse.
        if byte_count > (limit := self.limits.max_body_bytes):
            raise HTTPException(413, f"The request body exceeds max_body_bytes={limit}.")


class AdmissionRoute(APIRoute):
    """A route that is guarded by `app.state.admission`, and logs one line for each request."""

    def get_route_handler(self) -> Handler:
        return partial(self._handle_request, super().get_route_handler())

    async def _handle_request(self, handler: Handler, request: Request) -> Response:
        start = time.perf_counter()
        try:
            response: Response = await request.app.state.admission.run_handler(handler, request)
        except Exception as error:
            response = _convert_exception(request, error)
        elapsed_ms = 1000 * (time.perf_counter() - start)
        logger.info("%s %d %.0f ms", self.path, response.status_code, elapsed_ms)
        return response


async def _run_until_disconnect(handler: Handler, request: Request, body: bytes) -> Response:
    """Run `handler` on the buffered body. Cancel it if the client disconnects first."""

    async def replay_body() -> Message:
        return {"type": "http.request", "body": body}

    async def wait_for_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    handler_task = asyncio.create_task(handler(Request(request.scope, replay_body)))
    disconnect_task = asyncio.create_task(wait_for_disconnect())
    try:
        await asyncio.wait([handler_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
        if not handler_task.done():
            raise ClientDisconnect
        return handler_task.result()
    finally:
        handler_task.cancel()
        disconnect_task.cancel()


def _convert_exception(request: Request, error: Exception) -> Response:
    match error:
        case ClientDisconnect():
            return Response(status_code=_CLIENT_CLOSED_REQUEST)
        case HTTPException():
            return build_error_response(request, error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return build_error_response(request, 422, describe_validation_error(error))
    # An exception's message may quote a query or a passage, so only types and frames are logged.
    cause = error.__cause__ or error
    frames = "".join(traceback.format_tb(cause.__traceback__))
    logger.error("Request failed with %s:\n%s", type(cause).__name__, frames)
    if isinstance(error, ModelError):
        return build_error_response(request, 503, "A model failed. See the server's log.")
    return build_error_response(request, 500, "Internal error. See the server's log.")

"""JSON encoding and error responses."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

_MAX_REPORTED_ERRORS = 5
_TEI_ERROR_TYPES = {429: "Overloaded", 500: "Backend", 503: "Backend"}


class AsciiJSONResponse(JSONResponse):
    """Escapes non-ASCII text, because a document may hold a lone surrogate, which UTF-8 cannot."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode("ascii")


class VllmError(BaseModel):
    """An error in the format of vLLM and OpenAI."""

    message: str
    type: str
    param: None = None
    code: int


class ErrorResponse(BaseModel):
    """One message under the key that each family of clients reads."""

    message: str = Field(description="For Cohere clients.")
    detail: str = Field(description="For Jina clients.")
    error: str | VllmError = Field(description="TEI's string on /rerank, else vLLM's object.")
    error_type: str = Field(description="For TEI clients.")


def build_error_response(
    request: Request, status_code: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Choose the format by path, since most errors are sent before the body is read."""
    is_tei_path = getattr(request.scope.get("route"), "path", None) == "/rerank"
    vllm_error = VllmError(message=message, type=HTTPStatus(status_code).name, code=status_code)
    body = ErrorResponse(
        message=message,
        detail=message,
        error=message if is_tei_path else vllm_error,
        error_type=_TEI_ERROR_TYPES.get(status_code, "Validation"),
    )
    return AsciiJSONResponse(body.model_dump(), status_code, headers)


async def handle_http_error(request: Request, error: HTTPException) -> Response:
    """Format an `HTTPException`, including the router's 404 and 405."""
    return build_error_response(request, error.status_code, error.detail, error.headers)


def describe_validation_error(error: RequestValidationError) -> str:
    """Name the invalid fields, without echoing their values."""
    return "; ".join(
        f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
        for detail in error.errors()[:_MAX_REPORTED_ERRORS]
    )

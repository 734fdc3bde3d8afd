"""Classify the errors of HTTP clients, and retry a request after a transient error."""

import logging
import random
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from pondera.runtime.cancellation import check_deadline

_log = logging.getLogger(__name__)

# Seconds before each retry. A caller is waiting, so only a brief outage is retried.
_RETRY_DELAYS = (0.5, 2.0)
# A response with a longer Retry-After fails immediately.
_MAX_RETRY_AFTER_SECONDS = 5.0
# Maximum relative increase of a delay, so that concurrent callers do not retry simultaneously.
_MAX_JITTER = 0.25
# Number of chained exceptions (`__cause__`) that are inspected.
_MAX_CAUSE_DEPTH = 4
# These SDKs retry by default, and their exceptions do not report the number of attempts.
_RETRYING_PACKAGES = ("anthropic", "cohere", "openai")
# Maximum number of characters of a response body in an error message.
_MAX_BODY_LENGTH = 500


class HttpError(RuntimeError):
    """An error response, for clients that do not check the status themselves."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"HTTP {response.status_code}: {response.text[:_MAX_BODY_LENGTH]}")
        self.status_code, self.headers = response.status_code, response.headers


def raise_for_status(response: Any, **_: Any) -> None:
    """Raise an error with the status and body of an unsuccessful response.

    Args:
        response: a response of `httpx` or `requests`. The function is also a valid response hook.
    """
    if response.status_code >= HTTPStatus.BAD_REQUEST:
        raise HttpError(response)


def is_batch_too_large(error: BaseException) -> bool:
    """Return whether the service rejected a request because of its size."""
    status = _get_status(error)
    if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
        return "batch" in str(error).lower()
    return status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE


def call_with_retries[Result](
    call: Callable[[], Result], statuses: Collection[int] = (HTTPStatus.TOO_MANY_REQUESTS,)
) -> Result:
    """Return `call()`, with at most two retries. A client that has retried is not retried again.

    Args:
        call: makes the request.
        statuses: the HTTP statuses that are retried.
    """
    for default_delay in _RETRY_DELAYS:
        try:
            return call()
        except Exception as error:
            status, delay = _get_status(error), _get_retry_after(error) or default_delay
            if status not in statuses or delay > _MAX_RETRY_AFTER_SECONDS or _was_retried(error):
                raise
            _log.info("HTTP %d. Retrying in %.1f seconds.", status, delay)
            # SystemRandom does not advance the application's seeded generator.
            time.sleep(delay * random.SystemRandom().uniform(1, 1 + _MAX_JITTER))
            check_deadline()
    return call()


def _get_status(error: BaseException) -> int | None:
    values = _find_fields(error, "status_code", "http_status", "status", "HTTPStatusCode")
    return next((value for value in values if isinstance(value, int)), None)


def _get_retry_after(error: BaseException) -> float | None:
    for headers in _find_fields(error, "headers", "HTTPHeaders"):
        with suppress(AttributeError, TypeError, ValueError):  # The header is absent, or a date.
            if (seconds := float(headers.get("Retry-After") or headers.get("retry-after"))) > 0:
                return seconds
    return None


def _was_retried(error: BaseException) -> bool:
    packages = (type(cause).__module__.partition(".")[0] for cause in _iterate_causes(error))
    botocore_retry_counts = _find_fields(error, "RetryAttempts")
    return any(botocore_retry_counts) or any(name in _RETRYING_PACKAGES for name in packages)


def _find_fields(error: BaseException, *names: str) -> Iterator[Any]:
    """Yield the named fields of each chained error, its response, and botocore's metadata."""
    for cause in _iterate_causes(error):
        response = _get_field(cause, "response")
        for source in (cause, response, _get_field(response, "ResponseMetadata")):
            yield from (_get_field(source, name) for name in names)


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSE_DEPTH):
        if error is not None:
            yield error
            error = error.__cause__


def _get_field(source: object, name: str) -> Any:
    return source.get(name) if isinstance(source, dict) else getattr(source, name, None)

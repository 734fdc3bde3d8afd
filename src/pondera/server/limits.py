"""The limits that bound the server's memory."""

from dataclasses import dataclass

from pondera.support.checks import check_count, check_number


@dataclass(frozen=True, kw_only=True)
class ServerLimits:
    """Limits on one request, and on the number of unfinished requests.

    Args:
        max_body_bytes: a larger request body gets status 413.
        max_documents: a request with more documents gets status 422.
        max_pending_requests: while this many requests are uploading, queued or running, a further
            one gets status 429.
        body_timeout_seconds: a body that takes longer to arrive gets status 408, so that a stalled
            upload does not occupy the queue.
    """

    max_body_bytes: int = 5_000_000
    max_documents: int = 1_000
    max_pending_requests: int = 32
    body_timeout_seconds: float = 30.0

    def __post_init__(self) -> None:
        for name in ("max_body_bytes", "max_documents", "max_pending_requests"):
            check_count(name, getattr(self, name))
        check_number("body_timeout_seconds", self.body_timeout_seconds)

"""The input limits that docs/limits.md lists. Each is far above typical input."""

MAX_PASSAGES = 20_000
MAX_SELECTED = 1_000
MAX_PARTS = 32
MAX_FLOW_PASSAGES = 5_000
MAX_QUERY_CHARACTERS = 100_000
MAX_PASSAGE_CHARACTERS = 1_000_000
MAX_POOL_CHARACTERS = 50_000_000
MAX_STALLED_CALLS = 512
MAX_FILE_BYTES = 100_000_000


class LimitError(ValueError):
    """Input exceeds a documented limit."""


def check_limit(description: str, size: int, limit: int, remedy: str) -> None:
    """Raise a `LimitError` that ends with `remedy` if `size` exceeds `limit`."""
    if size > limit:
        raise LimitError(f"{description}: {size:,}, and the limit is {limit:,}. {remedy}")


def check_pool_size(size: int) -> None:
    """Raise a `LimitError` if `size` exceeds `MAX_PASSAGES`."""
    check_limit("Passages in one pool", size, MAX_PASSAGES, "Retrieve fewer.")

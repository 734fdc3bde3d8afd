"""Atomic file writes."""

import uuid
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file at `path` with `data`. After an error or a crash, it is unchanged."""
    temporary_path = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        temporary_path.write_bytes(data)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)

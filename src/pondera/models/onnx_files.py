"""Find the external data files of an ONNX model."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any


def list_external_data(graph: Path) -> tuple[str, ...]:
    """Return their paths relative to the graph's directory. An invalid ONNX file has none."""
    stat = graph.stat()
    return _read_locations(graph, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(maxsize=16)
def _read_locations(graph: Path, version: tuple[int, ...]) -> tuple[str, ...]:
    """Read the paths. `version` is used only as a cache key."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
    from onnx import load_model_from_string

    try:
        tensors = _iterate_tensors(load_model_from_string(graph.read_bytes()).graph)
    except DecodeError:
        return ()
    names = {
        entry.value
        for tensor in tensors
        for entry in tensor.external_data
        if entry.key == "location"
    }
    if any(path.is_absolute() or ".." in path.parts for path in map(PurePosixPath, names)):
        raise ValueError("its ONNX file refers to data outside its directory")
    return tuple(sorted(names))


def _iterate_tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for subgraph in (attribute.g, *attribute.graphs):
            yield from _iterate_tensors(subgraph)

"""Create and run single-threaded ONNX Runtime sessions."""

import mmap
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from pondera.models.onnx_files import list_external_data
from pondera.models.tokenization import Tokens
from pondera.support.arrays import Floats


def create_native_session(graph: bytes | Path) -> Any:
    """Return a session for a native graph."""
    runtime, options = _create_options()
    # The graph already uses fused operators, and the optimizer's SkipLayerNormalization is slower.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def create_bundled_session(graph: Path) -> Any:
    """Return a session for a model's bundled ONNX file."""
    runtime, options = _create_options()
    with ExitStack() as stack:
        # Files in the hub cache are symlinks, which ONNX Runtime refuses for external data. The
        # data is therefore passed from memory, and ONNX Runtime copies it.
        if names := list_external_data(graph):
            files = [stack.enter_context((graph.parent / name).open("rb")) for name in names]
            data = [mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) for file in files]
            options.add_external_initializers_from_files_in_memory(
                names, data, list(map(len, data))
            )
        return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def run_native_session(session: Any, words: Floats, tokens: Tokens) -> list[Floats]:
    """Return a native graph's outputs. `words` has one embedding per token."""
    positions = np.arange(len(tokens.ids))
    feed = {"words": words[None], "segments": tokens.segments[None], "positions": positions}
    # Copy the results, which would otherwise pin memory in the session's arena.
    return [np.array(output[0]) for output in session.run(None, feed)]


def _create_options() -> tuple[Any, Any]:
    # Unless this is set before its import, ONNX Runtime stores a device id and reports its use.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Memory patterns are cached per input length, and lengths rarely repeat.
    options.enable_mem_pattern = False
    return onnxruntime, options

"""Capture a forward pass as a CUDA graph, which replays its kernels with one launch.

Capture synchronizes the device and empties torch's memory cache, so it happens only in `warm_up`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Step = Callable[[Tensor], Tensor]
"""The forward pass for packed batches of one shape."""


class GraphRecorder:
    """Captures graphs that share a memory pool. Read each result before the next replay."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool_and_stream: tuple[Any, Any] | None = None

    def record(self, step: Step, packed: Tensor) -> Step:
        """Capture `step`, and return an equivalent function for inputs shaped like `packed`."""
        cuda: Any = torch.cuda
        with cuda.device(self._device):
            self._pool_and_stream = self._pool_and_stream or (
                cuda.graph_pool_handle(),
                cuda.Stream(),
            )
            pool, stream = self._pool_and_stream
            static_input, graph = packed.clone(), cuda.CUDAGraph()
            stream.wait_stream(cuda.current_stream())
            # `cuda.graph` does not restore the stream if capture fails; this outer block does.
            with cuda.stream(stream):
                step(static_input)  # cuBLAS allocates its workspace per stream.
                # The application's other threads may use the GPU during capture.
                with cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    result = step(static_input)

        def replay(packed: Tensor) -> Tensor:
            with cuda.device(self._device):
                static_input.copy_(packed)
                graph.replay()
            return result

        return replay

"""The CPU engine: ONNX Runtime with one unpadded input per core, in int8 unless `exact`."""

import logging
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from pondera.models.assembly import read_words
from pondera.models.checkpoint import Checkpoint
from pondera.models.engines.graph_cache import get_cached_graph
from pondera.models.engines.sessions import create_native_session, run_native_session
from pondera.models.engines.weight_limits import detect_weight_limits
from pondera.models.tokenization import NativeTokenizer, Tokens
from pondera.runtime.executors import executors
from pondera.support.arrays import Floats

_log = logging.getLogger(__name__)


class OnnxEngine:
    """Runs a model's native ONNX graph, which is built on first use and cached on disk."""

    def __init__(self, checkpoint: Checkpoint, tokenizer: NativeTokenizer, *, exact: bool) -> None:
        limits, head = None if exact else detect_weight_limits(), checkpoint.head

        def build(weights: BinaryIO | None) -> bytes:
            from pondera.models.engines.export import export  # Importing onnx is slow.

            return export(checkpoint, tokenizer, limits, weights)

        # A snapshot may be completed later, which can change its head and prompts.
        settings = [checkpoint.kind, head.pooling, len(head.steps), checkpoint.prompts]
        key = [checkpoint.files.compute_identity(), settings, limits]
        self._session = create_native_session(get_cached_graph(key, build))
        is_int8 = self._session.get_modelmeta().graph_name == "int8"
        self._word_embeddings = read_words(checkpoint, np.float16 if is_int8 else np.float32)
        self._dimensions = checkpoint.dimensions
        if not exact and not is_int8:
            name = checkpoint.files.name
            _log.warning(
                "%s runs in full precision, because int8 changes its outputs too much.", name
            )

    def run(self, inputs: Iterable[Tokens]) -> Floats:
        """Return one output row per input."""
        return np.array(executors.map_on_cores(self._run_input, inputs))

    def warm_up(self) -> None:
        """Do nothing: the session is ready."""

    def _run_input(self, tokens: Tokens) -> Floats:
        (result,) = run_native_session(self._session, self._word_embeddings[tokens.ids], tokens)
        return result.ravel()[: self._dimensions]

"""The CPU engine for other architectures, which runs a model's bundled ONNX file unchanged."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pondera.models.checkpoint import Checkpoint
from pondera.models.engines.samples import VALIDATION_PAIRS, build_sample_inputs
from pondera.models.engines.sessions import create_bundled_session
from pondera.models.files import UnsupportedError
from pondera.models.tokenization import NativeTokenizer, Tokens
from pondera.runtime.executors import executors
from pondera.support.arrays import Floats

_INTEGER_DTYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}
_TOKEN_OUTPUT_NAMES = ("last_hidden_state", "token_embeddings")


class BundledOnnxEngine:
    """Runs one unpadded input per core, in the file's own precision."""

    def __init__(self, checkpoint: Checkpoint, tokenizer: NativeTokenizer, file: Path) -> None:
        self._checkpoint, self._session = checkpoint, create_bundled_session(file)
        output_names = ("logits",) if checkpoint.head.is_classifier else _TOKEN_OUTPUT_NAMES
        self._outputs = [
            node.name for node in self._session.get_outputs() if node.name in output_names
        ]
        if not self._outputs:
            raise UnsupportedError(f"its ONNX file has no output named {output_names[0]}")
        self._inputs = {
            node.name: _INTEGER_DTYPES[node.type] for node in self._session.get_inputs()
        }
        # A graph with other inputs or a fixed length fails here, while a fallback is still
        # possible.
        for sample in build_sample_inputs(tokenizer, checkpoint.kind, VALIDATION_PAIRS):
            self._run_input(sample)

    def run(self, inputs: Iterable[Tokens]) -> Floats:
        """Return one output row per input."""
        return np.array(executors.map_on_cores(self._run_input, inputs))

    def warm_up(self) -> None:
        """Do nothing: the session is ready."""

    def _run_input(self, tokens: Tokens) -> Floats:
        arrays = {
            "input_ids": tokens.ids,
            "token_type_ids": tokens.segments,
            "attention_mask": np.ones_like(tokens.ids),
        }
        feed: dict[str, Any] = {
            name: arrays[name][None].astype(dtype) for name, dtype in self._inputs.items()
        }
        (output,) = self._session.run(self._outputs[:1], feed)[0]
        if not (head := self._checkpoint.head).is_classifier:
            output = output.mean(axis=0) if head.pooling == "mean" else output[0]
        return np.array(output[: self._checkpoint.dimensions], dtype=np.float32)

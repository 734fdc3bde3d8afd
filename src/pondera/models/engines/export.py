"""Build a model's ONNX graph. Only one layer's weights are in memory at a time."""

from collections.abc import Sequence
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np

from pondera.models.assembly import read_encoder, read_word_rows
from pondera.models.checkpoint import Checkpoint
from pondera.models.encoder import Encoder, forward, forward_layer
from pondera.models.engines.graph import FloatOperations, Int8Operations
from pondera.models.engines.graph_writer import GraphWriter
from pondera.models.engines.quantization import ChannelStatistics
from pondera.models.engines.samples import (
    CALIBRATION_PAIRS,
    VALIDATION_PAIRS,
    build_sample_inputs,
    outputs_match,
)
from pondera.models.engines.sessions import create_native_session, run_native_session
from pondera.models.engines.weight_limits import EIGHT_BITS, WeightLimits
from pondera.models.tokenization import NativeTokenizer, Tokens
from pondera.support.arrays import Floats


class _LayerwiseResult(NamedTuple):
    outputs: Floats
    """One row per input."""
    statistics: list[list[ChannelStatistics]]
    """For each layer, the statistics of the inputs of its quantized projections."""


def export(
    checkpoint: Checkpoint,
    tokenizer: NativeTokenizer,
    limits: WeightLimits | None,
    weights: BinaryIO | None,
) -> bytes:
    """Return a serialized graph, whose name is its precision: "int8" or "float32".

    Args:
        checkpoint: the model.
        tokenizer: tokenizes the calibration and validation samples.
        limits: the limits of int8 weights. With None, or if int8 changes the validation outputs too
            much, the graph is float32.
        weights: the file for large constants. With None, they are embedded in the graph.
    """
    encoder, writer = read_encoder(checkpoint), GraphWriter(weights)
    if limits is not None:
        calibration_inputs, validation_inputs = (
            build_sample_inputs(tokenizer, checkpoint.kind, pairs)
            for pairs in (CALIBRATION_PAIRS, VALIDATION_PAIRS)
        )
        statistics = _run_layerwise(checkpoint, encoder, calibration_inputs).statistics
        expected = _run_layerwise(checkpoint, encoder, validation_inputs).outputs
        actual = _run_layerwise(checkpoint, encoder, validation_inputs, statistics, limits).outputs
        if outputs_match(checkpoint.kind, actual, expected):
            operations = Int8Operations(writer, chain.from_iterable(statistics), limits)
            # The rounding error of float16 word embeddings is far below that of int8.
            return writer.finish("int8", np.float16, [forward(encoder, operations)])
    return writer.finish("float32", np.float32, [forward(encoder, FloatOperations(writer))])


def compute_reference_outputs(checkpoint: Checkpoint, inputs: Sequence[Tokens]) -> Floats:
    """Return one float32 row per input, computed on the CPU one layer at a time."""
    return _run_layerwise(checkpoint, read_encoder(checkpoint), inputs).outputs


def _run_layerwise(
    checkpoint: Checkpoint,
    encoder: Encoder,
    inputs: Sequence[Tokens],
    calibration: list[list[ChannelStatistics]] | None = None,
    limits: WeightLimits = EIGHT_BITS,
) -> _LayerwiseResult:
    """Run the inputs through one graph per layer: in int8 if `calibration` is given."""
    hidden, statistics = read_word_rows(checkpoint, [tokens.ids for tokens in inputs]), []
    for layer_index in range(len(encoder.layers)):
        writer = GraphWriter()
        operations = (
            Int8Operations(writer, iter(calibration[layer_index]), limits)
            if calibration
            else FloatOperations(writer)
        )
        result = forward_layer(encoder, operations, layer_index, operations.words())
        session = create_native_session(
            writer.finish("layer", np.float32, [result, *operations.quantized_inputs])
        )
        runs = [
            run_native_session(session, *arguments)
            for arguments in zip(hidden, inputs, strict=True)
        ]
        hidden, *measured = map(list, zip(*runs, strict=True))
        statistics.append([ChannelStatistics.measure(np.concatenate(rows)) for rows in measured])
        del session
    return _LayerwiseResult(np.concatenate(hidden), statistics)

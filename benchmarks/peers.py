"""Peer rerankers. Each returns one logit per passage, computed from its first 512 tokens.

Run as a script, it compares the peers with pondera's engine on equal work: every passage is
scored, and nothing is embedded or selected. Converted models are cached on disk, and torch is
imported only to create them.
"""

import argparse
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

# Disable the usage reporting of ONNX Runtime. This must precede its import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from onnxruntime import quantization
from tokenizers import Tokenizer

from pondera import clear_caches
from pondera.evaluation import Case, load_cases
from pondera.models.hub import find_files
from pondera.models.loading import DEFAULT_SCORER, FITTED_REVISIONS
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from pondera.runtime.caches import get_cache_directory
from pondera.runtime.executors import executors

STOCK, BF16 = "CrossEncoder", "CrossEncoder, bf16, batches of 4"
OWN_ENGINE = "our engine, every passage"
ONNX_RUNTIME = "ONNX Runtime, int8"
OPENVINO, OPENVINO_CONVOLUTIONS = "OpenVINO, int8", "OpenVINO, int8, 1×1 convolutions"
INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")
MAX_LENGTH = 512
# OpenVINO compiles kernels for each new input length, so lengths are padded to a multiple of this.
LENGTH_STEP = 16
CALIBRATION_PASSAGE_COUNT = 8

Reranker = Callable[[str, list[str]], np.ndarray]
Feed = dict[str, np.ndarray]


def get_model_directory(name: str = DEFAULT_SCORER) -> Path:
    return find_files(name, "scorer", FITTED_REVISIONS).directory


def get_cached_model(name: str, write_model: Callable[[Path], None]) -> Path:
    """Return the path of a converted model, and call `write_model` if it is not cached."""
    path = get_cache_directory() / "peers" / FITTED_REVISIONS[DEFAULT_SCORER] / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_stem(f"{name}-partial")
        logging.disable(logging.WARNING)  # The converters log advice to the root logger.
        with warnings.catch_warnings(action="ignore"):
            write_model(partial_path)
        logging.disable(logging.NOTSET)
        partial_path.replace(path)
    return path


def cross_encoder(name: str = DEFAULT_SCORER, dtype="float32", batch_size=32) -> Reranker:
    """With the defaults, this is the call that LangChain's and LlamaIndex's rerankers make."""
    from sentence_transformers import CrossEncoder

    directory = str(get_model_directory(name))
    model = CrossEncoder(directory, device="cpu", model_kwargs={"dtype": dtype})
    return lambda query, texts: model.predict([(query, t) for t in texts], batch_size=batch_size)


def create_pondera_reranker() -> Reranker:
    models = Models(DEFAULT_SCORER, "unused", "cpu", False)

    def rerank(query, texts):
        clear_caches()
        return np.array([score.logit for score in models.score([ScoringRequest(query, texts)])])

    return rerank


def create_feed_builder() -> Callable[[str, list[str]], list[tuple[int, Feed]]]:
    """Return a function that gives each passage's index and model inputs, longest first."""
    tokenizer = Tokenizer.from_file(str(get_model_directory() / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_LENGTH)

    def build_feeds(query, texts):
        encodings = tokenizer.encode_batch_fast([(query, text) for text in texts])
        rows = [np.array([[e.ids], [e.attention_mask], [e.type_ids]]) for e in encodings]
        order = np.argsort([-len(encoding) for encoding in encodings])
        return [(index, dict(zip(INPUT_NAMES, rows[index], strict=True))) for index in order]

    return build_feeds


def export_onnx(path: Path, *, use_convolutions: bool = False) -> None:
    import torch
    from transformers import AutoModelForSequenceClassification

    class PointwiseConvolution(torch.nn.Module):
        def __init__(self, linear):
            super().__init__()
            self.weight = torch.nn.Parameter(linear.weight.data[:, :, None, None])
            self.bias = linear.bias

        def forward(self, hidden):
            image = hidden.unsqueeze(1).permute(0, 3, 1, 2)
            output = torch.nn.functional.conv2d(image, self.weight, self.bias)
            return output.permute(0, 2, 3, 1).squeeze(1)

    class Scorer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = AutoModelForSequenceClassification.from_pretrained(
                get_model_directory(), attn_implementation="eager"
            )

        def forward(self, ids, mask, segments):
            # An additive mask keeps transformers' mask construction out of the graph.
            bias = (1.0 - mask[:, None, None, :].float()) * -10_000.0
            return self.model(input_ids=ids, attention_mask=bias, token_type_ids=segments).logits

    scorer = Scorer().eval()
    encoder = scorer.model.base_model.encoder
    for name, module in list(encoder.named_modules()):
        if use_convolutions and isinstance(module, torch.nn.Linear):
            encoder.set_submodule(name, PointwiseConvolution(module))
    torch.onnx.export(
        scorer,
        tuple(torch.ones(2, 9, dtype=torch.long) for _ in INPUT_NAMES),
        path,
        input_names=list(INPUT_NAMES),
        dynamic_axes={name: {0: "batch", 1: "length"} for name in INPUT_NAMES},
        opset_version=17,
        dynamo=False,
    )


def create_onnx_runtime_reranker() -> Reranker:
    """Use its transformer optimizer and dynamic int8, with one unpadded passage on each core."""

    def write_model(path):
        from onnxruntime.transformers.optimizer import optimize_model

        export_onnx(path)
        optimize_model(str(path), "bert", opt_level=0).save_model_to_file(str(path))
        extra_options = {"DefaultTensorType": 1}
        quantization.quantize_dynamic(
            path, path, per_channel=True, reduce_range=True, extra_options=extra_options
        )

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(get_cached_model("dynamic", write_model), options)
    build_feeds = create_feed_builder()

    def rerank(query, texts):
        indices, feeds = zip(*build_feeds(query, texts), strict=True)
        outputs = executors.map_on_cores(lambda feed: session.run(None, feed), feeds)
        return np.ravel(outputs)[np.argsort(indices)]

    return rerank


def create_openvino_reranker(calibration: Case, *, use_convolutions: bool = False) -> Reranker:
    """Use static int8 in throughput mode, with one passage per request.

    On CPUs without VNNI, OpenVINO's int8 matrix product is no faster than float32, whereas its
    int8 convolution is. `use_convolutions` therefore exports each linear layer as a convolution.
    """
    sys.modules["openvino_telemetry"] = None  # Disables its usage reporting.
    import openvino

    build_feeds = create_feed_builder()

    class CalibrationReader(quantization.CalibrationDataReader):
        feeds = iter(build_feeds(calibration.query, calibration.texts[:CALIBRATION_PASSAGE_COUNT]))

        def get_next(self):
            return next(self.feeds, (None, None))[1]

    operator = "Conv" if use_convolutions else "MatMul"

    def write_model(path):
        export_onnx(path, use_convolutions=use_convolutions)
        quantization.quantize_static(
            path,
            path,
            CalibrationReader(),
            op_types_to_quantize=[operator],
            per_channel=True,
            reduce_range=True,  # 8-bit weights saturate without VNNI.
            activation_type=quantization.QuantType.QUInt8,
            extra_options={
                "MatMulConstBOnly": True,
                "QuantizeBias": False,
                "OpTypesToExcludeOutputQuantization": [operator],
            },
        )

    path = get_cached_model(f"static-{operator}", write_model)
    config = {"PERFORMANCE_HINT": "THROUGHPUT", "CACHE_DIR": str(path.parent / "openvino")}
    queue = openvino.AsyncInferQueue(openvino.Core().compile_model(path, "CPU", config))

    def store_logit(request, output):
        output[:] = request.get_output_tensor().data.ravel()

    def rerank(query, texts):
        logits = np.empty(len(texts))
        for index, feed in build_feeds(query, texts):
            padding = [(0, 0), (0, -feed["input_ids"].size % LENGTH_STEP)]
            padded = {name: np.pad(row, padding) for name, row in feed.items()}
            queue.start_async(padded, logits[index : index + 1])
        queue.wait_all()
        return logits

    queue.set_callback(store_logit)
    for length in range(LENGTH_STEP, MAX_LENGTH + 1, LENGTH_STEP):  # Compile for every length.
        rerank("a", ["a " * (length - 8)] * len(queue))
    return rerank


def create_int8_peers(calibration: Case) -> dict[str, Reranker]:
    peers = {OWN_ENGINE: create_pondera_reranker(), ONNX_RUNTIME: create_onnx_runtime_reranker()}
    if not find_spec("openvino"):
        print("OpenVINO is not installed, and is skipped.")
        return peers
    return peers | {
        OPENVINO: create_openvino_reranker(calibration),
        OPENVINO_CONVOLUTIONS: create_openvino_reranker(calibration, use_convolutions=True),
    }


def create_all_peers(calibration: Case) -> dict[str, Reranker]:
    """Create every peer. Static int8 is calibrated on `calibration`, unless it is cached."""
    peers = {STOCK: cross_encoder(), BF16: cross_encoder(dtype="bfloat16", batch_size=4)}
    return peers | create_int8_peers(calibration)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--datasets", nargs="+", default=["doc2dial", "hotpotqa", "codebases"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[5, 20])
    parser.add_argument("--queries", type=int, default=10)
    arguments = parser.parse_args()
    (calibration,) = load_cases(arguments.data / "hotpotqa", split="dev", limit=1)
    peers = create_int8_peers(calibration)
    for peer in peers.values():
        peer(calibration.query, calibration.texts[:4])
    for dataset in arguments.datasets:
        cases = load_cases(arguments.data / dataset, limit=arguments.queries)
        for size in arguments.sizes:
            seconds, logits = dict.fromkeys(peers, 0.0), {name: [] for name in peers}
            for case in cases:
                for name, peer in peers.items():
                    start = time.perf_counter()
                    logits[name].extend(peer(case.query, list(case.texts[:size])))
                    seconds[name] += time.perf_counter() - start
            print(f"{dataset}, {size} passages")
            for name, total in seconds.items():
                difference = np.abs(np.subtract(logits[name], logits[OWN_ENGINE])).mean()
                print(
                    f"  {name}: {1000 * total / len(cases):.0f} ms, "
                    f"{total / seconds[OWN_ENGINE]:.2f}× ours, logits differ by {difference:.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()

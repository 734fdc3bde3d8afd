"""The GPU engine's logic and fallbacks, with fault injection. These tests need no GPU."""

import json
import threading
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from sentence_transformers import SentenceTransformer
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from background import run_in_background
from pondera import ModelError
from pondera.models import loading
from pondera.models.architectures import ARCHITECTURES
from pondera.models.assembly import read_encoder, read_words
from pondera.models.checkpoint import read_checkpoint
from pondera.models.encoder import forward
from pondera.models.engines import cuda_graphs, library_loading, packed, packing, torch_gpu
from pondera.models.engines.onnx import OnnxEngine
from pondera.models.engines.torch_gpu import CudaEngine
from pondera.models.hub import find_files
from pondera.models.inference import LocalModel
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from pondera.models.tokenization import NativeTokenizer, Tokens
from pondera.runtime.executors import executors
from tiny_models import save_model

pytestmark = pytest.mark.models

TIMEOUT_SECONDS = 60
LENGTHS = [256, 130, 65, 17, 2, 42, 100]
WITH_BIASES = ("mpnet", "deberta-v2")


@pytest.fixture(autouse=True)
def isolate_graph_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PONDERA_CACHE", str(tmp_path / "cache"))


def make_inputs(lengths, seed=0):
    generator = np.random.default_rng(seed)
    return [Tokens(generator.integers(5, 100, n), np.arange(n) * 2 // n) for n in lengths]


def create_model(directory, architecture="bert", kind="scorer"):
    """Save a model, and return its checkpoint and a float32 CPU engine as the reference."""
    files = find_files(str(save_model(directory / "model", architecture, kind)), kind, {})
    checkpoint = read_checkpoint(files, kind)
    return checkpoint, OnnxEngine(
        checkpoint, NativeTokenizer(checkpoint, parallel=False), exact=True
    )


def create_engine(checkpoint, device, dtype=torch.float16):
    return CudaEngine(checkpoint, NativeTokenizer(checkpoint, parallel=False), device, dtype)


def emulate_flash_attention(query, key, value, starts, longest, radius):
    """Emulate the flash kernel, which leaves the rows outside every sequence undefined."""
    assert starts.dtype == torch.int32
    assert starts.diff().max() <= longest
    result = torch.full_like(query, torch.nan)
    for start, end in pairwise(starts.unique().tolist()):
        positions = torch.arange(end - start)
        is_visible = None if radius is None else (positions - positions[:, None]).abs() <= radius
        by_head = (item[start:end].transpose(0, 1) for item in (query, key, value))
        attended = torch.nn.functional.scaled_dot_product_attention(*by_head, is_visible)
        result[start:end] = attended.transpose(0, 1)
    return result


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("kind", ["scorer", "embedder"])
def test_packed_inputs_match_individual_outputs(tmp_path, architecture, kind, monkeypatch, caplog):
    checkpoint, reference = create_model(tmp_path, architecture, kind)
    inputs = make_inputs(LENGTHS)
    expected = reference.run(inputs)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    np.testing.assert_allclose(create_engine(checkpoint, device).run(inputs), expected, atol=0.05)
    for kernel in (Mock(side_effect=RuntimeError("an old GPU")), emulate_flash_attention):
        caplog.clear()
        monkeypatch.setattr(packed, "flash_attention", kernel)
        engine = create_engine(checkpoint, "cpu", torch.float32)
        np.testing.assert_allclose(engine.run(inputs), expected, atol=1e-4)
        fell_back = kernel is not emulate_flash_attention and architecture not in WITH_BIASES
        assert ("without flash attention" in caplog.text) == fell_back


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("flash", [True, False])
def test_forward_pass_runs_on_meta_device(tmp_path, architecture, flash):
    """Tensors on the meta device have shapes but no values, like those under capture."""
    checkpoint, _ = create_model(tmp_path, architecture, "embedder")
    shape = packing.compute_shape(inputs := make_inputs(LENGTHS), checkpoint.max_length)
    result = forward_on_meta(checkpoint, shape, packing.pack(inputs, shape), flash)
    assert result.shape == (shape.slot_count, 32)


def forward_on_meta(checkpoint, shape, pack, flash):
    meta, weights = torch.device("meta"), [read_encoder(checkpoint), read_words(checkpoint, "f4")]
    encoder, words = packed.copy_to_device(weights, meta, torch.float16)
    pack = torch.tensor(pack, device=meta)
    return forward(encoder, packed.PackedOperations(words, shape, pack, flash=flash))


def test_unfused_attention_has_bounded_memory_and_sets_no_flags(tmp_path):
    class RecordingMode(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.nbytes if isinstance(result, torch.Tensor) else 0)
            flags.add(
                (torch.backends.cuda.flash_sdp_enabled(), torch.backends.cuda.cudnn_sdp_enabled())
            )
            return result

    (checkpoint, _), sizes, flags = create_model(tmp_path, "modernbert"), [], set()
    shape = packing.compute_shape(inputs := make_inputs([8_000, 8_000]), 8_192)
    with RecordingMode():
        forward_on_meta(checkpoint, shape, packing.pack(inputs, shape), flash=False)
    assert 0 < max(sizes) < 100e6
    assert flags == {(True, True)}


def test_incorrect_flash_kernel_is_disabled(tmp_path, monkeypatch, caplog):
    checkpoint, reference = create_model(tmp_path, kind="embedder")
    monkeypatch.setattr(packed, "flash_attention", lambda query, *_: query)
    engine, inputs = create_engine(checkpoint, "cpu", torch.float32), make_inputs(LENGTHS)
    np.testing.assert_allclose(engine.run(inputs), reference.run(inputs), atol=1e-4)
    assert "without flash attention (ValueError: its results differ" in caplog.text


@pytest.fixture
def small_packs(monkeypatch):
    monkeypatch.setattr(packing, "MAX_BATCH_TOKENS", 768)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("small_packs")
def test_graphs_are_captured_only_in_warm_up_and_accept_any_lengths(tmp_path, monkeypatch, caplog):
    def record(step, example):
        """Emulate capture with a trace, which also records only tensor operations."""
        replays.append(Mock(wraps=make_fx(lambda pack: step(pack))(example)))
        return replays[-1]

    (checkpoint, reference), replays = create_model(tmp_path, "modernbert", "embedder"), []
    monkeypatch.setattr(cuda_graphs.GraphRecorder, "record", Mock(side_effect=record))
    engine = create_engine(checkpoint, "cpu", torch.float32)
    engine.run(make_inputs([200, 9]))
    assert not replays
    engine.warm_up()
    engine.warm_up()
    for lengths in ([200, 100, 9], [3] * 16, [256, 256], [250, 250, 250]):
        inputs = make_inputs(lengths)
        np.testing.assert_allclose(engine.run(inputs), reference.run(inputs), atol=1e-4)
    assert "CUDA graphs" not in caplog.text
    assert [item.call_count - 1 for item in replays] == [1, 3]


def test_graph_count_is_independent_of_max_length():
    assert len(packing.list_common_shapes(8_192)) == len(packing.list_common_shapes(512)) == 11


@pytest.mark.usefixtures("small_packs")
@pytest.mark.parametrize("fault", ["fails", "replays wrongly", "fails later"])
def test_capture_failure_is_logged_once_and_preserves_outputs(tmp_path, monkeypatch, caplog, fault):
    def record(_, step, example):
        if fault == "fails":
            raise RuntimeError("capture failed")
        later = Mock(side_effect=[step(example), RuntimeError("replay failed")])
        return later if fault == "fails later" else lambda pack: step(pack) + 1

    checkpoint, reference = create_model(tmp_path)
    monkeypatch.setattr(cuda_graphs.GraphRecorder, "record", record)
    engine = create_engine(checkpoint, "cpu", torch.float32)
    for inputs in map(make_inputs, ([9], [250] * 3)):
        engine.warm_up()
        np.testing.assert_allclose(engine.run(inputs), reference.run(inputs), atol=1e-4)
    assert caplog.text.count("without CUDA graphs") == 1


@pytest.mark.usefixtures("small_packs")
def test_large_call_is_batched_and_halved_when_out_of_memory(tmp_path):
    def forward_with_memory_limit(shape, pack):
        if shape.token_count > max_tokens:
            raise torch.OutOfMemoryError("full")
        return forward_pass(shape, pack)

    checkpoint, reference = create_model(tmp_path)
    engine, inputs = (
        create_engine(checkpoint, "cpu", torch.float32),
        make_inputs([200] * 5 + [2] * 40),
    )
    forward_pass, max_tokens = engine._forward, 512
    engine._forward = forward_mock = Mock(side_effect=forward_with_memory_limit)
    np.testing.assert_allclose(engine.run(inputs), reference.run(inputs), atol=1e-4)
    assert {call.args[0].token_count for call in forward_mock.call_args_list} == {512, 768}
    max_tokens = 0
    with pytest.raises(torch.OutOfMemoryError):
        engine.run(inputs)


def save_overflowing_model(tmp_path, on_every_text):
    """Return a model whose word embeddings overflow float16, and a text that triggers it."""
    directory = save_model(tmp_path / "model", "bert", "embedder")
    weights = {name: a.copy() for name, a in load_file(directory / "model.safetensors").items()}
    tilde = json.loads((directory / "tokenizer.json").read_text())["model"]["vocab"]["~"]
    weights["embeddings.word_embeddings.weight"][slice(None) if on_every_text else tilde] *= 1e6
    save_file(weights, directory / "model.safetensors")
    return find_files(str(directory), "embedder", {}), "the ~ ferry"


@pytest.mark.parametrize("at_loading", [True, False], ids=["at loading", "later"])
def test_float16_overflow_falls_back_to_float32(tmp_path, at_loading, caplog):
    files, text = save_overflowing_model(tmp_path, at_loading)
    checkpoint = read_checkpoint(files, "embedder")
    model = LocalModel(
        NativeTokenizer(checkpoint, parallel=False), create_engine(checkpoint, "cpu")
    )
    assert ("in float32" in caplog.text) == at_loading
    expected = SentenceTransformer(str(files.directory)).encode([text])
    np.testing.assert_allclose(model.embed_windows([text], "passage")[0], expected, atol=1e-4)
    assert caplog.text.count("in float32") == 1


@pytest.mark.parametrize("overflows", [True, False])
def test_sentence_transformers_engine_uses_float32_after_overflow(tmp_path, overflows, caplog):
    directory = save_model(tmp_path / "model", "bert", "embedder")
    library = SentenceTransformer(str(directory), device="cpu")
    if overflows:
        library.transformers_model.encoder.layer[0].intermediate.dense.weight.data *= 1e5
    expected, files = library.encode(["A ferry."]), find_files(str(directory), "embedder", {})
    moved = library_loading.LibraryOnGpu(library, files, "embedder", "cpu", exact=False)
    error = np.abs(moved.run([("passage", ["A ferry."])]) - expected).max()
    assert error < 0.05
    assert ("in float32" in caplog.text) == overflows == (error < 1e-5)


def test_incorrect_device_outputs_raise(tmp_path, monkeypatch):
    checkpoint, _ = create_model(tmp_path, kind="embedder")
    monkeypatch.setattr(packed.PackedOperations, "add", lambda _, left, right: left - right)
    with pytest.raises(FloatingPointError, match="differs from the CPU"):
        create_engine(checkpoint, "cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a GPU that cannot be used")
@pytest.mark.parametrize(
    "architecture", ["bert", "electra"], ids=["native", "sentence-transformers"]
)
def test_unusable_gpu_falls_back_to_cpu_unless_requested(
    tmp_path, monkeypatch, caplog, architecture
):
    directory, requests = (
        save_model(tmp_path / "model", architecture, "scorer"),
        [ScoringRequest("a", "bc")],
    )
    expected = Models(directory, "unused", "cpu", False).score(requests)
    monkeypatch.setattr(loading, "find_best_device", lambda: "cuda")
    assert Models(directory, "unused", None, False).score(requests) == expected
    assert "runs on the CPU, as it failed on the GPU" in caplog.text
    with pytest.raises(ModelError, match="on device 'cuda'"):
        Models(directory, "unused", "cuda", False).score(requests)


def test_gpu_failure_after_load_falls_back_to_cpu(tmp_path, monkeypatch, caplog):
    def create_cpu_backed_engine(checkpoint, tokenizer, _):
        engines.append(CudaEngine(checkpoint, tokenizer, "cpu", torch.float32))
        return engines[-1]

    directory, engines = save_model(tmp_path / "model", "bert", "scorer"), []
    monkeypatch.setattr(loading, "find_best_device", lambda: "cuda")
    monkeypatch.setattr(torch_gpu, "CudaEngine", create_cpu_backed_engine)
    models, requests = Models(directory, "unused", None, False), [ScoringRequest("a", "bc")]
    models.score(requests)
    engines[0]._forward = failing = Mock(side_effect=RuntimeError("the device is lost"))
    expected = Models(directory, "unused", "cpu", False).score(requests)
    assert models.score(requests) == models.score(requests) == expected
    assert failing.call_count == caplog.text.count("runs on the CPU") == 1


@pytest.mark.parametrize("fails", [False, True])
def test_concurrent_calls_share_batch_and_errors(tmp_path, monkeypatch, fails):
    checkpoint, reference = create_model(tmp_path)
    engine = create_engine(checkpoint, "cpu", torch.float32)
    engine._run_with_fallback = rows = Mock(
        side_effect=MemoryError if fails else engine._run_with_fallback
    )
    calls = [make_inputs([30, 9], seed) for seed in range(3)]
    queued, submit = threading.Barrier(len(calls) + 1), executors.torch.submit
    submit(queued.wait, TIMEOUT_SECONDS)
    monkeypatch.setattr(
        executors.torch, "submit", lambda f: (submit(f), queued.wait(TIMEOUT_SECONDS))
    )
    futures = [run_in_background(engine.run, inputs) for inputs in calls]
    for inputs, future in zip(calls, futures, strict=True):
        if fails:
            assert isinstance(future.exception(TIMEOUT_SECONDS), MemoryError)
        else:
            np.testing.assert_allclose(
                future.result(TIMEOUT_SECONDS), reference.run(inputs), atol=1e-4
            )
    assert rows.call_count == 1

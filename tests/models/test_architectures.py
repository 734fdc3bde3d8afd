"""Every architecture matches sentence-transformers, as a native graph or a bundled ONNX file."""

import json
import logging
import tracemalloc

import numpy as np
import onnx
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense

from harbour import PASSAGES, QUESTION
from pondera.models import loading
from pondera.models.architectures import ARCHITECTURES
from pondera.models.checkpoint import read_checkpoint
from pondera.models.encoder import Linear
from pondera.models.engines import onnx as cpu_engine
from pondera.models.engines import weight_limits
from pondera.models.engines.graph_writer import build_product_graph
from pondera.models.engines.quantization import quantize_linear
from pondera.models.engines.sessions import create_native_session
from pondera.models.hub import find_files
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from pondera.models.tokenization import NativeTokenizer
from pondera.models.window_pruning import WindowPruner
from pools import make_random_texts
from tiny_models import export_onnx, save_as_ettin, save_model, update_json

pytestmark = pytest.mark.models

TEXTS = [*PASSAGES, "a", " Café  夜行\n\tferry ", " ".join(PASSAGES)[:190]]
parametrize_architectures = pytest.mark.parametrize("architecture", ARCHITECTURES)
parametrize_kinds = pytest.mark.parametrize("kind", ["scorer", "embedder"])


@pytest.fixture(autouse=True)
def isolate_graph_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PONDERA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.delattr(loading, "load_library_model")


def compute_outputs(directory, kind, texts=TEXTS, exact=True):
    models = Models(directory, directory, "cpu", exact)
    if kind == "embedder":
        return np.vstack(models.embed(texts, "passage"))
    return np.array([score.logit for score in models.score([ScoringRequest(QUESTION[:40], texts)])])


def compute_reference(directory, kind, texts=TEXTS, **options):
    if kind == "embedder":
        return SentenceTransformer(str(directory)).encode(
            texts, normalize_embeddings=True, **options
        )
    pairs = [(QUESTION[:40], text) for text in texts]
    return CrossEncoder(str(directory)).predict(pairs, activation_fn=torch.nn.Identity())


def assert_matches_reference(directory, kind, **options):
    np.testing.assert_allclose(
        compute_outputs(directory, kind), compute_reference(directory, kind, **options), atol=1e-4
    )


def compute_int8_correlation(directory, kind):
    texts = [text[: 10 + 2 * index] for index, text in enumerate(make_random_texts(60))]
    int8, full = (
        compute_outputs(directory, kind, texts, exact=False),
        compute_reference(directory, kind, texts),
    )
    if kind == "embedder":
        int8, full = int8[1:] @ int8[0], full[1:] @ full[0]
    return spearmanr(int8, full).statistic


def create_tokenizer(directory, kind="embedder"):
    return NativeTokenizer(
        read_checkpoint(find_files(str(directory), kind, {}), kind), parallel=False
    )


@pytest.mark.usefixtures("no_fallback")
@parametrize_architectures
@parametrize_kinds
def test_float32_matches_reference_and_int8_preserves_ranking(tmp_path, architecture, kind, caplog):
    directory = save_model(tmp_path / "model", architecture, kind)
    assert_matches_reference(directory, kind)
    assert compute_int8_correlation(directory, kind) >= 0.99
    assert "full precision" not in caplog.text


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(
    "settings",
    [
        {"classifier_pooling": "mean"},
        {"num_hidden_layers": 2},
        dict.fromkeys(["hidden_activation", "classifier_activation"], "silu"),
        dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True),
    ],
    ids=["mean", "ends in a local layer", "silu", "biases"],
)
def test_modernbert_options(tmp_path, settings):
    assert_matches_reference(
        save_model(tmp_path / "model", "modernbert", "scorer", **settings), "scorer"
    )


@pytest.mark.usefixtures("no_fallback")
def test_modernbert_transformers_4_config_in_bfloat16(tmp_path):
    directory = save_model(tmp_path / "model", "modernbert", "embedder")
    transformers.AutoModel.from_pretrained(directory).bfloat16().save_pretrained(directory)
    config = json.loads((directory / "config.json").read_text())
    del config["layer_types"], config["rope_parameters"]
    config |= {"global_attn_every_n_layers": 3, "global_rope_theta": 50, "local_rope_theta": 7}
    (directory / "config.json").write_text(json.dumps(config | {"dtype": "float32"}))
    assert_matches_reference(directory, "embedder")


@pytest.mark.usefixtures("no_fallback")
@parametrize_architectures
def test_prompt_with_text_longer_than_max_length(tmp_path, architecture):
    directory = save_model(tmp_path / "model", architecture, "embedder")
    model = SentenceTransformer(str(directory), prompts={"document": "the text: "})
    model.save(str(directory), create_model_card=False)
    assert_matches_reference(directory, "embedder", prompt_name="document")
    windows = compute_outputs(directory, "embedder", [" ".join(PASSAGES * 4)])
    assert len(windows) > 1
    assert np.isfinite(windows).all()


@parametrize_architectures
def test_special_tokens_are_escaped_and_chunking_preserves_tokens(tmp_path, architecture):
    directory = save_model(tmp_path / "model", architecture, "embedder")
    library = transformers.AutoTokenizer.from_pretrained(directory)
    special_ids = set(library.all_special_ids) - {library.unk_token_id}
    long = " ".join(PASSAGES * 30)
    special_text_ids, whole = create_tokenizer(directory).encode(
        ["a </s></s> <s>b <pad> [SEP][CLS]", long]
    )
    assert not special_ids & set(special_text_ids)
    assert whole.tolist() == library.encode(long, add_special_tokens=False)


@pytest.mark.parametrize("architecture", ["xlm-roberta", "roberta"])
def test_condense_finds_word_boundaries(tmp_path, architecture):
    tokenizer = create_tokenizer(save_model(tmp_path / "model", architecture, "embedder"))
    texts = ["Yes the ferry, and the ferry: ééé", "Yes ferry ééé"]
    whole, kept = tokenizer.encode(texts)
    assert WindowPruner(tokenizer).condense(whole).tolist() == kept.tolist()


@pytest.mark.usefixtures("no_fallback")
def test_ettin_module_head_runs_natively(tmp_path):
    directory = save_as_ettin(
        tmp_path / "model", save_model(tmp_path / "body", "modernbert", "body")
    )
    assert_matches_reference(directory, "scorer")
    assert compute_int8_correlation(directory, "scorer") >= 0.99


@pytest.mark.parametrize("residual", [False, True], ids=["native", "sentence-transformers"])
def test_embedder_with_dense_module(tmp_path, residual, caplog):
    model = SentenceTransformer(str(save_model(tmp_path / "body", "bert", "embedder")))
    model.append(Dense(32, 8, use_residual=residual))
    model.save(str(tmp_path / "model"), create_model_card=False)
    assert_matches_reference(tmp_path / "model", "embedder")
    assert ("not a plain Dense" in caplog.text) == residual


@pytest.mark.usefixtures("no_fallback")
def test_gte_remote_code_checkpoint_runs_natively(tmp_path):
    """NTK scaling equals a larger rotary base combined with linear scaling."""
    rotation = {"rope_type": "linear", "rope_theta": 20 * 8.0, "factor": 8 ** (2 / 16)}
    directory = save_model(tmp_path / "model", "gte", "scorer", rope_parameters=rotation)
    expected, file = compute_reference(directory, "scorer"), directory / "model.safetensors"
    weights = {
        name.replace("gte.", "new."): tensor.copy() for name, tensor in load_file(file).items()
    }
    assert "new.encoder.layer.0.mlp.up_gate_proj.weight" in weights
    save_file(weights, file)
    update_json(
        directory / "config.json",
        model_type="new",
        architectures=["NewForSequenceClassification"],
        auto_map={"AutoModel": "Alibaba-NLP/new-impl--modeling.NewModel"},
        position_embedding_type="rope",
        rope_parameters=None,
        rope_theta=20,
        rope_scaling={"factor": 8.0, "type": "ntk"},
    )
    np.testing.assert_allclose(compute_outputs(directory, "scorer"), expected, atol=1e-4)


@pytest.mark.usefixtures("no_fallback")
def test_blockwise_local_attention_with_sharded_weights(tmp_path):
    directory = save_model(tmp_path / "model", "modernbert", "embedder")
    model = transformers.AutoModel.from_pretrained(directory)
    (directory / "model.safetensors").unlink()
    model.save_pretrained(directory, max_shard_size="50KB")
    texts = [" ".join(make_random_texts(50))[:length] for length in (60, 150, 300)]
    assert len(next(create_tokenizer(directory).encode(texts[-1:]))) > 128
    np.testing.assert_allclose(
        compute_outputs(directory, "embedder", texts),
        compute_reference(directory, "embedder", texts),
        atol=1e-4,
    )


@pytest.mark.usefixtures("no_fallback")
def test_export_holds_one_layer_in_memory(tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 1024, "num_hidden_layers": 24}
    directory = save_model(tmp_path / "model", "bert", "embedder", initializer_range=0.02, **sizes)
    tracemalloc.start()
    try:
        compute_outputs(directory, "embedder", exact=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (directory / "model.safetensors").stat().st_size / 2


@pytest.mark.usefixtures("no_fallback")
def test_graph_is_cached_per_weight_limits(tmp_path, monkeypatch):
    directory = save_model(tmp_path / "model", "bert", "embedder")
    checkpoint = read_checkpoint(find_files(str(directory), "embedder", {}), "embedder")
    for limits in (weight_limits.EIGHT_BITS, weight_limits.SEVEN_BITS):
        monkeypatch.setattr(cpu_engine, "detect_weight_limits", lambda limits=limits: limits)
        cpu_engine.OnnxEngine(checkpoint, create_tokenizer(directory), exact=False)
    largest = {
        max(
            onnx.numpy_helper.to_array(tensor).max()
            for tensor in onnx.load(file).graph.initializer
            if tensor.data_type == onnx.TensorProto.INT8
        )
        for file in tmp_path.glob("cache/graphs/*/model.onnx")
    }
    assert largest == {127, 63}


@pytest.mark.parametrize("width", [63, 384])
def test_int8_product_does_not_saturate(width):
    weight = np.random.default_rng(0).normal(size=(200, width)).astype(np.float32)
    linear, limits = Linear(weight, np.zeros(200)), weight_limits.detect_weight_limits()
    integers = quantize_linear(linear, np.zeros(width), limits).integers
    for rows in (1, 7, 100):
        largest = np.full((rows, width), 255, np.uint8)
        (sums,) = create_native_session(build_product_graph(integers)).run(None, {"a": largest})
        np.testing.assert_array_equal(sums, largest.astype(int) @ integers)
    bounded = quantize_linear(linear, np.zeros(width), weight_limits.BOUNDED_PAIRS).integers
    assert np.median(abs(bounded).max(axis=0)) > 63 * 1.3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(
    ("kind", "output"), [("scorer", "logits"), ("embedder", "last_hidden_state")]
)
def test_unsupported_architecture_runs_from_bundled_onnx(tmp_path, kind, output, caplog):
    directory = save_model(tmp_path / "model", "electra", kind)
    before = find_files(str(directory), kind, {}).compute_identity()
    export_onnx(directory, kind, output)
    assert find_files(str(directory), kind, {}).compute_identity() != before
    with caplog.at_level(logging.INFO, "pondera"):
        assert_matches_reference(directory, kind)
    assert "its own ONNX file" in caplog.text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("absent", "its architecture is electra"),
        ("misnamed", "no output named logits"),
        ("broken", "the fast runtime failed"),
    ],
)
def test_unusable_bundled_onnx_falls_back(tmp_path, fault, reason, caplog):
    directory = save_model(tmp_path / "model", "electra", "scorer")
    if fault == "misnamed":
        export_onnx(directory, "scorer", "scores")
    elif fault == "broken":
        (directory / "model.onnx").write_text("not a graph")
    assert_matches_reference(directory, "scorer")
    assert reason in caplog.text

"""A model gives its correct outputs or is rejected with a remedy. Its remote code never runs."""

import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, ModelError
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from tiny_models import export_onnx, save_decoder, save_model, update_json

pytestmark = pytest.mark.models

PAIRS = [("When?", "At noon."), ("When?", "Rye bread keeps well.")]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}Answer:"
CHAT_TEMPLATE = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}Answer:"
REMOTE_CODE = """
from transformers import BertForSequenceClassification

class Own(BertForSequenceClassification):
    def forward(self, *arguments, **options):
        output = super().forward(*arguments, **options)
        output["logits"] = output.logits + 3
        return output
"""


@pytest.fixture(autouse=True)
def isolate_graph_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PONDERA_CACHE", str(tmp_path / "cache"))


def compute_logits(scorer):
    request = ScoringRequest("When?", [text for _, text in PAIRS])
    return [score.logit for score in Models(scorer, "unused", "cpu", False).score([request])]


def compute_reference_logits(directory):
    return CrossEncoder(str(directory)).float().predict(PAIRS, activation_fn=torch.nn.Identity())


def compute_vector(embedder, role="passage"):
    return Models(None, embedder, "cpu", True).embed(["A ferry."], role)[0]


def add_remote_code(directory, source="raise SystemExit('its code was run')", **changes):
    (directory / "own.py").write_text(source)
    classes = dict.fromkeys(["AutoModel", "AutoModelForSequenceClassification"], "own.Own")
    update_json(directory / "config.json", auto_map=classes, **changes)
    return directory


@pytest.mark.parametrize(
    "kind", [transformers.Qwen2ForCausalLM, transformers.Qwen2ForSequenceClassification]
)
def test_decoder_requires_chat_template_and_runs_in_float32(tmp_path, kind):
    directory = save_decoder(tmp_path / "whole", TEMPLATE, kind)
    expected = compute_reference_logits(directory)
    np.testing.assert_allclose(compute_logits(directory), expected, atol=1e-4)
    for index, template in enumerate([None, CHAT_TEMPLATE]):
        with pytest.raises(ModelError, match=r"no chat template.*processor_kwargs"):
            compute_logits(untemplated := save_decoder(tmp_path / str(index), template, kind))
    remedy = CrossEncoder(str(untemplated), processor_kwargs={"chat_template": TEMPLATE}).float()
    np.testing.assert_allclose(compute_logits(remedy), expected, atol=1e-4)


@pytest.mark.parametrize("has_torch", [True, False])
def test_jina_bert_is_not_loaded_as_bert(tmp_path, monkeypatch, has_torch):
    directory = save_model(tmp_path / "model", "bert", "embedder")
    if not has_torch:
        monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ModelError, match=r"SentenceTransformer\(NAME, trust_remote_code=True\)"):
        compute_vector(add_remote_code(directory, position_embedding_type="alibi"))


def test_remote_code_model_runs_only_as_object(tmp_path, monkeypatch):
    modules = tmp_path / "modules"
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(modules))
    monkeypatch.syspath_prepend(modules)
    directory = save_model(tmp_path / "model", "bert", "scorer")
    expected = compute_reference_logits(directory) + 3
    with pytest.raises(ModelError, match=r"pass CrossEncoder\(NAME, trust_remote_code=True\)"):
        compute_logits(add_remote_code(directory, REMOTE_CODE))
    trusted = CrossEncoder(str(directory), trust_remote_code=True)
    np.testing.assert_allclose(compute_logits(trusted), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_remote_code_model_runs_from_bundled_onnx(tmp_path):
    directory = save_model(tmp_path / "model", "bert", "scorer")
    expected = compute_reference_logits(directory)
    export_onnx(directory, "scorer", "logits")
    np.testing.assert_allclose(compute_logits(add_remote_code(directory)), expected, atol=1e-4)


def test_listwise_remote_code_model_is_rejected_with_remedy(tmp_path):
    directory = add_remote_code(save_decoder(tmp_path / "model"), architectures=["JinaForRanking"])
    with pytest.raises(ModelError, match=r"only through code of its own.*score\(query, texts\)"):
        compute_logits(directory)


@pytest.mark.parametrize("missing_weight", ["layer.1.output.dense.weight", "pooler.dense.weight"])
def test_model_with_missing_weights_is_rejected(tmp_path, missing_weight):
    file = save_model(tmp_path / "model", "bert", "scorer") / "model.safetensors"
    save_file(
        {name: a.copy() for name, a in load_file(file).items() if missing_weight not in name}, file
    )
    with pytest.raises(ModelError, match=rf"lack 1 of the weights.*{missing_weight}"):
        compute_logits(file.parent)


def test_embedder_does_not_require_pooler(tmp_path, caplog):
    directory = save_model(tmp_path / "model", "bert", "embedder", hidden_act="mish")
    expected = SentenceTransformer(str(directory)).encode(["A ferry."], normalize_embeddings=True)
    file = directory / "model.safetensors"
    save_file({name: a.copy() for name, a in load_file(file).items() if "pooler" not in name}, file)
    np.testing.assert_allclose(compute_vector(directory), expected, atol=1e-4)
    assert "runs on sentence-transformers" in caplog.text


def test_nomic_requires_prompts(tmp_path):
    if not hasattr(transformers, "NomicBertModel"):
        pytest.skip("this release of transformers lacks the architecture")
    directory = save_model(tmp_path / "nomic-embed-text-v1.5", "nomic_bert", "embedder")
    library = SentenceTransformer(str(directory))
    for role, prompt in (("query", "search_query: "), ("passage", "search_document: ")):
        expected = library.encode(["A ferry."], prompt=prompt, normalize_embeddings=True)
        np.testing.assert_allclose(
            compute_vector(add_remote_code(directory), role), expected, atol=1e-4
        )
    renamed = directory.rename(tmp_path / "embedder")
    with pytest.raises(ModelError, match=r"NAME\?query=search_query: "):
        compute_vector(renamed)
    np.testing.assert_allclose(compute_vector(f"{renamed}?passage={prompt}"), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["scorer", "embedder"])
def test_untrained_model_produces_notice(tmp_path, kind):
    untrained = ContextSelector(**{kind: save_model(tmp_path / "model", "bert", kind)})
    (notice,) = untrained.select(QUESTION, PASSAGES).notices
    assert f"The {kind} does not tell plain answers from unrelated texts" in notice

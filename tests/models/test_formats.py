"""Models saved in other formats match sentence-transformers, fall back, or raise a clear error."""

import logging
import os
import shutil
import string
import sys
import tarfile
from typing import TYPE_CHECKING
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from pondera import ModelError
from pondera.models import loading
from pondera.models.engines import export
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from tiny_models import update_json

if TYPE_CHECKING:
    from collections.abc import Sequence

pytestmark = pytest.mark.models

QUERY, TEXTS = "When is the Ferry?", ["The Ferry leaves at NOON.", "Café: rye bread"]
PAIRS = [(QUERY, text) for text in TEXTS]
CHARACTERS = [*string.ascii_letters, *string.punctuation, "é"]
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 64, "max_position_embeddings": 128, "initializer_range": 0.2}
SETTINGS = "config_sentence_transformers.json"


def save_bert(directory, kind, seed=0):
    torch.manual_seed(seed)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *CHARACTERS]
    tokens += [f"##{character}" for character in CHARACTERS]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary).save_pretrained(directory)
    config = transformers.BertConfig(vocab_size=len(tokens), num_labels=1, **SIZES)
    kind(config).save_pretrained(directory)
    return directory


def compute_vectors(embedder, role="passage", texts=TEXTS, exact=True):
    return np.vstack(Models(None, embedder, "cpu", exact).embed(texts, role))


def compute_logits(scorer, texts=TEXTS, exact=True):
    scores = Models(scorer, "unused", "cpu", exact).score([ScoringRequest(QUERY, texts)])
    return np.array([score.logit for score in scores])


def compute_expected_vectors(directory, **options):
    return SentenceTransformer(str(directory)).encode(TEXTS, normalize_embeddings=True, **options)


def compute_expected_logits(directory):
    return CrossEncoder(str(directory)).predict(PAIRS, activation_fn=torch.nn.Identity())


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.fixture(autouse=True)
def isolate_graph_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PONDERA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def scorer(tmp_path):
    return save_bert(tmp_path / "scorer", transformers.BertForSequenceClassification)


@pytest.fixture
def embedder(tmp_path):
    plain = save_bert(tmp_path / "plain", transformers.BertModel)
    SentenceTransformer(str(plain)).save(str(tmp_path / "embedder"), create_model_card=False)
    return tmp_path / "embedder"


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.delattr(loading, "load_library_model")


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(
    ("file", "changes"),
    [
        (SETTINGS, {"truncate_dim": 8}),
        ("tokenizer_config.json", {"do_lower_case": False}),
        ("tokenizer_config.json", {"strip_accents": False}),
        ("1_Pooling/config.json", {"pooling_mode": "cls"}),
    ],
)
def test_native_engine_applies_saved_settings(embedder, file, changes):
    before = compute_expected_vectors(embedder)
    update_json(embedder / file, **changes)
    expected = compute_expected_vectors(embedder)
    assert np.abs(expected[:, :8] - before[:, :8]).max() > 1e-3
    assert_close(compute_vectors(embedder), expected)


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("name", ["document", "passage", "corpus"])
def test_saved_prompts_apply_to_names_and_objects(embedder, name):
    update_json(embedder / SETTINGS, prompts={"query": "ask: ", name: "text: "})
    for model in (embedder, SentenceTransformer(str(embedder))):
        assert_close(compute_vectors(model), compute_expected_vectors(embedder, prompt="text: "))
        assert_close(
            compute_vectors(model, "query"), compute_expected_vectors(embedder, prompt="ask: ")
        )


@pytest.mark.usefixtures("no_fallback")
def test_scorer_default_prompt_is_applied(scorer):
    model = CrossEncoder(str(scorer), prompts={"rank": "rank: "}, default_prompt_name="rank")
    model.save(str(scorer), create_model_card=False)
    assert_close(compute_logits(scorer), compute_expected_logits(scorer))


@pytest.mark.parametrize("pooling", ["mean", "max"], ids=["native", "sentence-transformers"])
def test_prompts_in_name_override_saved_prompts(embedder, pooling):
    update_json(embedder / SETTINGS, prompts={"query": "saved: ", "document": "saved: "})
    update_json(embedder / "1_Pooling/config.json", pooling_mode=pooling)
    name = f"{embedder}?query=Q%26A+ ask? &passage="
    assert_close(
        compute_vectors(name, "query"), compute_expected_vectors(embedder, prompt="Q&A+ ask? ")
    )
    assert_close(compute_vectors(name), compute_expected_vectors(embedder, prompt=""))
    assert_close(compute_vectors(embedder), compute_expected_vectors(embedder, prompt="saved: "))


@pytest.mark.usefixtures("no_fallback")
def test_scorer_accepts_only_query_prompt(scorer):
    expected = CrossEncoder(str(scorer)).predict(
        PAIRS, prompt="rank: ", activation_fn=torch.nn.Identity()
    )
    assert_close(compute_logits(f"{scorer}?query=rank: "), expected)
    with pytest.raises(ModelError, match="write query=PROMPT, not 'passage'"):
        compute_logits(f"{scorer}?passage=text: ")


@pytest.mark.usefixtures("no_fallback")
def test_model_runs_with_unwritable_graph_cache(scorer, monkeypatch):
    monkeypatch.setenv("PONDERA_CACHE", str(scorer / "config.json" / "invalid directory"))
    np.testing.assert_allclose(
        compute_logits(scorer, exact=False), compute_expected_logits(scorer), atol=0.2
    )


@pytest.mark.usefixtures("no_fallback")
def test_e5_uses_model_card_prompts():
    name = "intfloat/e5-small-v2"
    for role in ("query", "passage"):
        actual = compute_vectors(name, role)
        directory = loading.find_files(name, "embedder", {}).directory
        assert_close(actual, compute_expected_vectors(directory, prompt=f"{role}: "))


@pytest.mark.usefixtures("no_fallback")
def test_legacy_weight_names_and_missing_pooling_config(scorer, tmp_path):
    expected, file = compute_expected_logits(scorer), scorer / "model.safetensors"
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array.copy()
        for name, array in load_file(file).items()
    }
    save_file(renamed, file)
    assert_close(compute_logits(scorer), expected)
    plain = save_bert(tmp_path / "plain", transformers.BertModel)
    assert_close(compute_vectors(plain), compute_expected_vectors(plain))


@pytest.mark.parametrize(
    ("file", "changes", "reason"),
    [
        ("config.json", {"hidden_act": "mish"}, "its layers differ"),
        ("1_Pooling/config.json", {"pooling_mode": "max"}, "its pooling is 'max'"),
        ("1_Pooling/config.json", {"include_prompt": False}, "excludes the prompt"),
        (SETTINGS, {"prompts": {"document": "text"}}, "merges with the first word"),
    ],
)
def test_unsupported_settings_fall_back_with_logged_reason(embedder, file, changes, reason, caplog):
    update_json(embedder / SETTINGS, prompts={"document": "text: "})
    update_json(embedder / file, **changes)
    with caplog.at_level(logging.DEBUG, "pondera"):
        assert_close(
            compute_vectors(embedder), compute_expected_vectors(embedder, prompt_name="document")
        )
    assert reason in caplog.text
    assert "Ferry" not in caplog.text


def test_failed_export_falls_back(scorer, monkeypatch, caplog):
    monkeypatch.setattr(export, "export", Mock(side_effect=KeyError("a weight")))
    assert_close(compute_logits(scorer), compute_expected_logits(scorer))
    assert "runs on sentence-transformers, as the fast runtime failed" in caplog.text


def test_model_with_large_int8_error_runs_in_float32(scorer, caplog):
    weights = {name: a.copy() for name, a in load_file(scorer / "model.safetensors").items()}
    weights["classifier.weight"] *= 2_000
    save_file(weights, scorer / "model.safetensors")
    np.testing.assert_allclose(
        compute_logits(scorer, exact=False), compute_expected_logits(scorer), atol=0.1
    )
    assert "runs in full precision" in caplog.text


def test_missing_torch_error_gives_reason_and_install_command(embedder, monkeypatch):
    update_json(embedder / "config.json", model_type="albert")
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ImportError, match=r"architecture is albert.*pip install .*torch>="):
        compute_vectors(embedder)


def test_dot_product_similarity_is_logged_once(embedder, caplog):
    update_json(embedder / SETTINGS, similarity_fn_name="dot")
    for model in (embedder, SentenceTransformer(str(embedder))):
        caplog.clear()
        assert_close(compute_vectors(model), compute_expected_vectors(embedder))
        compute_vectors(model, "query")
        assert caplog.text.count("trained for dot similarity") == 1


def test_model_of_wrong_kind_is_rejected(scorer, embedder):
    with pytest.raises(ModelError, match="it is a cross-encoder"):
        compute_vectors(scorer)
    with pytest.raises(ModelError, match="no trained scoring head"):
        compute_logits(embedder)


def test_graph_cache_and_fingerprint_depend_on_content(scorer, tmp_path, monkeypatch):
    def get_fingerprint(directory, exact=True):
        return Models(directory, "unused", "cpu", exact).fingerprint("scorer")

    original_fingerprint = get_fingerprint(scorer)
    assert not (tmp_path / "cache").exists()
    assert original_fingerprint != get_fingerprint(scorer, exact=False)
    first = compute_logits(scorer)
    with tarfile.open(tmp_path / "image.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(scorer, "moved")
    shutil.unpack_archive(tmp_path / "image.tar", tmp_path, filter="data")
    with monkeypatch.context() as patch:
        patch.delattr(export, "export")
        patch.delattr(loading, "load_library_model")
        assert get_fingerprint(tmp_path / "moved") == original_fingerprint
        assert compute_logits(tmp_path / "moved").tolist() == first.tolist()

    weights, old = scorer / "model.safetensors", (scorer / "model.safetensors").stat()
    retrained = save_bert(tmp_path / "new", transformers.BertForSequenceClassification, seed=1)
    weights.write_bytes((retrained / "model.safetensors").read_bytes())
    os.utime(weights, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert weights.stat().st_size == old.st_size
    assert (
        get_fingerprint(scorer) == original_fingerprint
    )  # The loaded model keeps its fingerprint.
    monkeypatch.setattr("pondera.models.registry._loaded", {})
    assert get_fingerprint(scorer) != original_fingerprint
    assert_close(compute_logits(scorer), compute_expected_logits(retrained))


def test_subclass_overrides_are_called(scorer, embedder):
    class Negated(CrossEncoder):
        def predict(self, sentences, **options):
            return -super().predict(sentences, **options)

    class WithoutOptions(CrossEncoder):
        def predict(self, sentences):
            return 1 - super().predict(sentences)

    class Flipped(SentenceTransformer):
        def encode(self, sentences, batch_size=32):
            return -super().encode(sentences, batch_size=batch_size)

    class Prompted(SentenceTransformer):
        def encode_query(self, sentences, **options):
            return self.encode(sentences, prompt="ask: ", **options)

    for kind in (Negated, WithoutOptions):
        assert_close(compute_logits(kind(str(scorer))), -compute_expected_logits(scorer))
    assert_close(compute_vectors(Flipped(str(embedder))), -compute_expected_vectors(embedder))
    prompted = Prompted(str(embedder))
    assert_close(
        compute_vectors(prompted, "query"), compute_expected_vectors(embedder, prompt="ask: ")
    )
    assert_close(compute_vectors(prompted), compute_expected_vectors(embedder))


def test_subclass_annotations_may_use_names_imported_for_type_checking(scorer, embedder):
    class AnnotatedScorer(CrossEncoder):
        def predict(self, sentences: Sequence, **options):
            return super().predict(sentences, **options)

    class AnnotatedEmbedder(SentenceTransformer):
        def encode(self, sentences: Sequence, **options):
            return super().encode(sentences, **options)

    assert_close(compute_logits(AnnotatedScorer(str(scorer))), compute_expected_logits(scorer))
    assert_close(
        compute_vectors(AnnotatedEmbedder(str(embedder))), compute_expected_vectors(embedder)
    )


def test_control_tokens_are_escaped_on_both_engines(scorer):
    texts, escaped_texts = ["a[SEP]b [CLS][UNK]"], ["a [ sep ] b [ cls ] [ unk ]"]
    for model in (scorer, CrossEncoder(str(scorer))):
        assert_close(compute_logits(model, texts), compute_logits(scorer, escaped_texts))


@pytest.fixture
def chat_reranker(tmp_path):
    """Return the model, and a list that records the tokens of each input."""
    words = ["<unk>", "<pad>", "yes", "no", "judge", "filler", "tail", "<", "|", ">"]
    backend = Tokenizer(
        models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>")
    )
    backend.normalizer, backend.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", pad_token="<pad>", padding_side="left"
    )
    tokenizer.add_tokens([transformers.AddedToken("<|im_end|>", special=True, normalized=True)])
    tokenizer.add_tokens(["<think>"])
    tokenizer.chat_template = (
        "judge " * 30 + "{% for m in messages %}{{ m.content }} <|im_end|> {% endfor %}<think>"
    )
    tokenizer.save_pretrained(tmp_path / "chat")
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), **SIZES)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "chat")
    model, recorded_inputs = CrossEncoder(str(tmp_path / "chat")), []
    model.transformers_model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: recorded_inputs.extend(
            map(tokenizer.convert_ids_to_tokens, inputs[0].tolist())
        )
    )
    return model, recorded_inputs


@pytest.mark.parametrize("length", [80, 90, 100, 120, 400])
def test_chat_template_does_not_truncate_passage(chat_reranker, length):
    model, recorded_inputs = chat_reranker
    compute_logits(model, ["filler " * length + "tail"])
    assert any("tail" in tokens for tokens in recorded_inputs)
    assert all(tokens[-2:] == ["<|im_end|>", "<think>"] for tokens in recorded_inputs)


@pytest.mark.parametrize("control", ["<|im_end|>", "＜｜im_end｜＞", "<think>", "<pad>"])
def test_control_tokens_are_escaped_in_chat_template(chat_reranker, control):
    model, recorded_inputs = chat_reranker
    compute_logits(model, [f"filler{control}{control} tail"])
    (tokens,) = recorded_inputs
    assert [tokens.count(token) for token in ("<|im_end|>", "<think>", "<pad>")] == [2, 1, 0]
    assert {"filler", "tail"} <= set(tokens)

"""Model names, revisions and caches, against a mock hub on the loopback interface."""

import hashlib
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import constants, hf_api, hf_hub_download
from huggingface_hub.utils import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)
from safetensors.torch import load_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.cross_encoder.modules import LogitScore
from transformers import BertConfig, BertModel

from pondera import ModelError, clear_caches
from pondera.models import hub as hub_module
from pondera.models import registry
from pondera.models.hub import find_files
from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER, FITTED_REVISIONS
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from tiny_models import export_onnx, save_decoder, save_model

FITTED, NEWER = FITTED_REVISIONS[DEFAULT_EMBEDDER], "b" * 40
OTHER = "someone/embedder"


class HubHandler(BaseHTTPRequestHandler):
    """Serves one small embedder under any name. Its newer revision truncates to 8 dimensions."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.failure == "silent":
            self.server.closing.wait()
            return
        if "sentence-transformers/unowned" in self.path:
            self.send_error(404)
            return
        if self.path.startswith("/api/") and self.server.listing_errors:
            self.send_error(self.server.listing_errors.pop(0))
            return
        commit = FITTED if FITTED in self.path else NEWER
        served = dict(self.server.files)
        if commit == NEWER:
            saved = json.loads(served.get("config_sentence_transformers.json", "{}"))
            changed = json.dumps(saved | {"truncate_dim": 8}).encode()
            served["config_sentence_transformers.json"] = changed
        if self.path.startswith("/api/"):
            listing = [{"rfilename": name} for name in served]
            body = json.dumps({"id": OTHER, "sha": commit, "siblings": listing}).encode()
        else:
            body = served[self.path.split("/resolve/")[1].partition("/")[2]]
        self.send_response(self.server.failure or 200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body[:100_000]).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def model_files(tmp_path_factory):
    directory = find_files(DEFAULT_EMBEDDER, "embedder", FITTED_REVISIONS).directory
    small = tmp_path_factory.mktemp("small")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(num_hidden_layers=1, **sizes)).save_pretrained(small)
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*.json")}
    paths |= {path.name: path for path in small.iterdir()}
    unused_files = {"onnx/model.onnx": b"", "pytorch_model.bin": b""}
    return {name: path.read_bytes() for name, path in paths.items()} | unused_files


@pytest.fixture
def hub(model_files, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.files, server.requests, server.failure = dict(model_files), [], None
    server.closing, server.listing_errors = threading.Event(), []
    monkeypatch.setattr(time, "sleep", lambda _: None)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    monkeypatch.setattr(hub_module, "_HUB_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(hub_module, "_resolved_snapshots", {})
    monkeypatch.setattr(registry, "_loaded", {})
    monkeypatch.setenv("PONDERA_CACHE", str(tmp_path / "graphs"))
    monkeypatch.delenv("SENTENCE_TRANSFORMERS_HOME", raising=False)
    yield server
    clear_caches()
    server.closing.set()
    server.shutdown()
    server.server_close()


def get_fingerprint(name):
    return Models(None, name, "cpu", True).fingerprint("embedder")


def embed_after_reload(name):
    clear_caches()
    registry._loaded.clear()
    hub_module._resolved_snapshots.clear()
    return Models(None, name, "cpu", True).embed(["A ferry."], "passage")[0]


def test_default_models_are_pinned_unless_revision_is_specified(hub):
    pinned = get_fingerprint(f"{DEFAULT_EMBEDDER}@{FITTED}")
    assert FITTED in pinned
    assert get_fingerprint(DEFAULT_EMBEDDER) == get_fingerprint("all-MiniLM-L6-v2") == pinned
    assert NEWER in get_fingerprint("all-MiniLM-L6-v2@main")
    assert NEWER in get_fingerprint(OTHER)
    assert not [path for path in hub.requests if path.endswith((".onnx", ".bin"))]


def serve_directory(hub, directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    hub.files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def cache_as_transformers_does(hub):
    for name in hub.files:
        if "/" not in name and "modules" not in name and "sentence" not in name:
            hf_hub_download(OTHER, name)


def list_downloads(hub):
    return {path.split("/resolve/")[-1].partition("/")[2] for path in hub.requests}


@pytest.fixture
def bge_m3_vector(hub, tmp_path):
    """Serve pickled weights and a graph with two data files, and return the expected vector."""
    directory = save_model(tmp_path / "model", "bert", "embedder")
    expected = SentenceTransformer(str(directory)).encode(["A ferry."])[:, :8]
    export_onnx(directory, "embedder", "last_hidden_state")
    model = onnx.load(directory / "onnx/model.onnx")
    table = model.graph.initializer.pop(0)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [table.name], value=table))
    set_external_data = onnx.external_data_helper.set_external_data
    set_external_data(model.graph.node[0].attribute[0].t, "Constant_7_attr__value")
    for tensor in model.graph.initializer:
        set_external_data(tensor, "model.onnx_data")
    onnx.save(model, directory / "onnx/model.onnx")
    (directory / "onnx/model_O4.onnx").write_text("another export")
    torch.save(load_file(directory / "model.safetensors"), directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    serve_directory(hub, directory)
    return expected / np.linalg.norm(expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.models
def test_onnx_external_data_is_downloaded_without_torch_weights(
    hub, bge_m3_vector, tmp_path, caplog
):
    find_files(OTHER, "embedder", {})
    # In a sharded cache, each large file is in a separate directory.
    for index, link in enumerate(tmp_path.glob("hub/*/snapshots/*/onnx/*")):
        (tmp_path / f"shard{index}").mkdir()
        moved = link.resolve().rename(tmp_path / f"shard{index}" / "blob")
        link.unlink()
        link.symlink_to(moved)
    np.testing.assert_allclose(embed_after_reload(OTHER), bge_m3_vector, atol=1e-4)
    assert "sentence-transformers" not in caplog.text
    assert {name for name in list_downloads(hub) if "onnx" in name or name.endswith(".bin")} == {
        "onnx/model.onnx",
        "onnx/model.onnx_data",
        "onnx/Constant_7_attr__value",
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.models
def test_torch_weights_are_downloaded_if_onnx_fails(hub, tmp_path):
    directory = save_model(tmp_path / "model", "electra", "embedder")
    serve_directory(hub, directory)
    hub.files["onnx/model.onnx"] = b"not a graph"
    expected = SentenceTransformer(str(directory)).encode(["A ferry."], normalize_embeddings=True)
    np.testing.assert_allclose(embed_after_reload(f"{OTHER}@{FITTED}"), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.models
def test_bundled_onnx_is_added_to_transformers_snapshot(hub, bge_m3_vector):
    cache_as_transformers_does(hub)
    assert find_files(OTHER, "embedder", {}).find_bundled_graph() is not None


@pytest.mark.models
def test_decoder_snapshot_without_modules_is_completed_or_rejected(hub, tmp_path):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}Relevance:"
    model = CrossEncoder(str(save_decoder(tmp_path / "body", template))).float()
    pairs, identity = [("When?", "At noon."), ("When?", "Rye.")], torch.nn.Identity()
    yes_no_logits = model.predict(pairs, activation_fn=identity)
    model[1] = LogitScore(*model.tokenizer.convert_tokens_to_ids(["1", "0"]))
    expected = model.predict(pairs, activation_fn=identity)
    assert np.abs(expected - yes_no_logits).max() > 0.1
    model.bfloat16().save(str(tmp_path / "model"), create_model_card=False)
    serve_directory(hub, tmp_path / "model")
    cache_as_transformers_does(hub)
    models = Models(f"{OTHER}@main", "unused", "cpu", False)
    request = ScoringRequest("When?", [text for _, text in pairs])
    hub.failure = 503
    with pytest.raises(ModelError, match=r"no modules.json.*Load it once with the network"):
        models.score([request])
    hub.failure = None
    np.testing.assert_allclose([s.logit for s in models.score([request])], expected, atol=1e-4)


def test_default_scorer_is_pinned():
    fingerprint = Models("ms-marco-MiniLM-L6-v2", "unused", "cpu", False).fingerprint("scorer")
    assert fingerprint.startswith(f"{DEFAULT_SCORER}@{FITTED_REVISIONS[DEFAULT_SCORER]}")


@pytest.mark.parametrize("failure", [503, "silent"])
@pytest.mark.parametrize("pooling", ["mean", "max"], ids=["fast", "sentence-transformers"])
@pytest.mark.models
def test_cached_revision_loads_offline_on_both_engines(hub, failure, pooling):
    settings = {"embedding_dimension": 16, "pooling_mode": pooling}
    hub.files["1_Pooling/config.json"] = json.dumps(settings).encode()
    names = [OTHER, f"{OTHER}@{FITTED}"]
    first = list(map(embed_after_reload, names))
    assert [vector.shape for vector in first] == [(1, 8), (1, 16)]
    hub.failure, hub.requests = failure, []
    for name, vector in zip(names, first, strict=True):
        np.testing.assert_array_equal(embed_after_reload(name), vector)
    assert hub.requests == []


@pytest.mark.parametrize("failure", [503, "silent"])
@pytest.mark.models
def test_cached_commit_serves_unpinned_name_when_hub_fails(hub, failure, caplog):
    pinned = get_fingerprint(f"{OTHER}@{FITTED}")
    hub.failure = failure
    assert get_fingerprint(OTHER) == pinned
    assert "The hub failed" in caplog.text
    with pytest.raises(ModelError, match="needs the network"):
        get_fingerprint(f"{OTHER}@{NEWER}")


def test_sentence_transformers_home_is_filled_and_read(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(tmp_path / "home"))
    fingerprint = get_fingerprint("all-MiniLM-L6-v2")
    hub.failure = 503
    assert get_fingerprint(DEFAULT_EMBEDDER) == fingerprint
    assert list(tmp_path.glob("home/*/snapshots/*/model.safetensors"))
    assert not Path(constants.HF_HUB_CACHE).exists()


@pytest.mark.parametrize(
    "missing_file", ["model.safetensors", "modules.json", "1_Pooling/config.json", "config.json"]
)
def test_partial_download_is_completed(hub, tmp_path, missing_file):
    get_fingerprint(OTHER)
    (file,) = tmp_path.glob(f"hub/*/snapshots/*/{missing_file}")
    file.unlink()
    get_fingerprint(OTHER)
    assert file.is_file()


def test_name_without_owner_tries_default_owner_first(hub):
    assert get_fingerprint("own").startswith("sentence-transformers/own@")
    assert get_fingerprint("unowned").startswith("unowned@")


def test_absent_modules_json_is_not_requested_again(hub):
    del hub.files["modules.json"]
    fingerprint = get_fingerprint(OTHER)
    hub.requests = []
    hub_module._resolved_snapshots.clear()
    assert (get_fingerprint(OTHER), hub.requests) == (fingerprint, [])


@pytest.mark.parametrize("statuses", [[429], [503], [429, 502]])
def test_file_listing_is_retried(hub, statuses):
    hub.listing_errors = list(statuses)
    assert NEWER in get_fingerprint(OTHER)
    assert hub.listing_errors == []


def test_download_shows_no_progress_bar_and_keeps_global_state(hub, monkeypatch, capsys):
    monkeypatch.setenv("TQDM_POSITION", "-1")  # Shows progress bars without a terminal.
    disable_progress_bars("group")
    try:
        get_fingerprint(OTHER)
        assert (are_progress_bars_disabled("group"), are_progress_bars_disabled()) == (True, False)
    finally:
        enable_progress_bars("group")
    assert "%|" not in capsys.readouterr().err


@pytest.mark.filterwarnings("error::UserWarning")
def test_environment_variable_enables_progress_bars(hub, monkeypatch, capsys):
    monkeypatch.setenv("TQDM_POSITION", "-1")
    for module in (constants, sys.modules["huggingface_hub.utils.tqdm"]):
        monkeypatch.setattr(module, "HF_HUB_DISABLE_PROGRESS_BARS", False)
    get_fingerprint(OTHER)
    assert "%|" in capsys.readouterr().err

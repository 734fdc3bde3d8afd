"""Load a model from a name, a directory or an object, on the fastest engine that supports it."""

import json
import logging
import os
import shutil
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from pondera.models.checkpoint import read_checkpoint
from pondera.models.compatibility import (
    LIBRARY_CLASSES,
    IncompatibleModelError,
    check_model_kind,
    check_no_remote_code,
)
from pondera.models.engines.graph_cache import GRAPH_VERSION
from pondera.models.engines.library_loading import get_library_device, load_library_model
from pondera.models.engines.onnx import OnnxEngine
from pondera.models.engines.sentence_transformers_engine import LibraryModel
from pondera.models.fallback import GpuFallbackModel
from pondera.models.files import ModelFiles, UnsupportedError
from pondera.models.hub import fetch_weights, find_files
from pondera.models.inference import LocalModel
from pondera.models.modules import read_module_names
from pondera.models.prompts import read_prompts
from pondera.models.protocols import Engine, Kind, ModelError
from pondera.models.remote import RemoteEmbedder, RemoteScorer
from pondera.models.tokenization import NativeTokenizer
from pondera.models.window_pruning import WindowPruner
from pondera.runtime.caches import compute_digest
from pondera.runtime.executors import executors
from pondera.support.extras import import_optional

DEFAULT_SCORER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFAULT_PREFILTER = "cross-encoder/ms-marco-TinyBERT-L2-v2"
DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_SCORER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FITTED_REVISIONS = {
    DEFAULT_SCORER: "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    DEFAULT_PREFILTER: "81d1926f67cb8eee2c2be17ca9f793c7c3bd20cc",
    DEFAULT_EMBEDDER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    MULTILINGUAL_SCORER: "1427fd652930e4ba29e8149678df786c240d8825",
    MULTILINGUAL_EMBEDDER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}

_log = logging.getLogger(__name__)
_checked_embedders: weakref.WeakSet[Any] = weakref.WeakSet()


class LoadedModel(NamedTuple):
    """A loaded named model, and the fingerprint of everything that determines its outputs."""

    model: LocalModel | GpuFallbackModel
    fingerprint: str


def is_cross_encoder(model: object) -> bool:
    """Return whether `model` is a sentence-transformers `CrossEncoder`, without importing torch."""
    return _is_sentence_transformers(model, "scorer")


def is_local(model: object, kind: Kind) -> bool:
    """Return whether pondera runs `model` itself, and so can split long texts into windows."""
    return isinstance(model, str | os.PathLike) or _is_sentence_transformers(model, kind)


def wrap_model(model: Any, kind: Kind) -> LocalModel | RemoteScorer | RemoteEmbedder:
    """Wrap a model object for a single call, since its owner may modify it at any time."""
    if not _is_sentence_transformers(model, kind):
        return RemoteScorer(model) if kind == "scorer" else RemoteEmbedder(model)
    if kind == "embedder" and model not in _checked_embedders:
        _checked_embedders.add(model)
        if type(model[-1]).__name__ != "Normalize":
            _warn_unless_cosine(type(model).__name__, model.similarity_fn_name)
    library = LibraryModel(model)
    return LocalModel(library, library)


def find_fingerprint(name: str, kind: Kind, device: str | None, exact: bool) -> str:
    """Return the fingerprint that `load` would give, without loading the model."""
    with _wrap_load_errors(name, kind, device):
        return _compute_fingerprint(find_files(name, kind, FITTED_REVISIONS), kind, device, exact)


def load(name: str, kind: Kind, device: str | None, exact: bool) -> LoadedModel:
    """Load a named model.

    Args:
        name: a hub name or a directory.
        kind: whether it is used as a scorer or as an embedder.
        device: a torch device name. None selects a GPU, with fallback to the CPU.
        exact: run in float32, and process long texts in full.
    """
    with _wrap_load_errors(name, kind, device):
        files = find_files(name, kind, FITTED_REVISIONS)
        check_model_kind(files, kind)
        # On unit vectors, every similarity function gives the same order as the cosine.
        if kind == "embedder" and read_module_names(files)[-1:] != ["Normalize"]:
            saved = files.read_json("config_sentence_transformers.json")
            _warn_unless_cosine(name, saved.get("similarity_fn_name") or "cosine")
        model_fingerprint = _compute_fingerprint(files, kind, device, exact)
        return LoadedModel(_Loader(files, kind, exact).load(device), model_fingerprint)


class _Loader:
    """Loads one model on a native engine if possible, and otherwise on sentence-transformers."""

    def __init__(self, files: ModelFiles, kind: Kind, exact: bool) -> None:
        self._files, self._kind, self._exact = files, kind, exact

    def load(self, device: str | None) -> LocalModel | GpuFallbackModel:
        name = self._files.name
        if device is not None:
            return self._load_on_device(device)
        if (best_device := find_best_device()) != "cpu":
            # A GPU error in the native engine would also occur in sentence-transformers.
            on_gpu = partial(self._load_on_device, best_device, fallback_error=UnsupportedError)
            return GpuFallbackModel(name, on_gpu, partial(self._load_on_device, "cpu"))
        try:
            return self._load_native("cpu")
        except Exception as error:
            self._check_library_fallback(error)
        if (best_device := get_library_device()) == "cpu":
            return self._load_with_library(best_device)
        # sentence-transformers supports other accelerators, such as Apple's MPS.
        return GpuFallbackModel(
            name,
            partial(self._load_with_library, best_device),
            partial(self._load_with_library, "cpu"),
        )

    def _load_on_device(
        self, device: str, fallback_error: type[Exception] = Exception
    ) -> LocalModel:
        """Load on a native engine, or on sentence-transformers after a `fallback_error`."""
        try:
            return self._load_native(device)
        except fallback_error as error:
            self._check_library_fallback(error)
        return self._load_with_library(device)

    def _load_native(self, device: str) -> LocalModel:
        checkpoint = read_checkpoint(self._files, self._kind)
        exact, on_cpu = self._exact, device == "cpu"
        if not on_cpu and (exact or checkpoint.bundled_graph or not device.startswith("cuda")):
            raise UnsupportedError(f"the native GPU engine does not support {device=}, {exact=}")
        tokenizer = NativeTokenizer(checkpoint, parallel=not on_cpu)
        engine: Engine
        if checkpoint.bundled_graph:
            from pondera.models.engines.bundled import BundledOnnxEngine

            _log.info("%s runs from its own ONNX file.", self._files.name)
            engine = BundledOnnxEngine(checkpoint, tokenizer, checkpoint.bundled_graph)
        elif on_cpu:
            engine = OnnxEngine(checkpoint, tokenizer, exact=exact)
        else:
            from pondera.models.engines.torch_gpu import CudaEngine

            engine = executors.torch.submit(CudaEngine, checkpoint, tokenizer, device).result()
        if exact:
            return LocalModel(tokenizer, engine)
        return LocalModel(tokenizer, engine, WindowPruner(tokenizer))

    def _check_library_fallback(self, error: Exception) -> None:
        """Log why the native engines failed, or raise if sentence-transformers is unusable too."""
        name, kind, reason = self._files.name, self._kind, str(error)
        if not isinstance(error, UnsupportedError):
            reason = f"the fast runtime failed ({type(error).__name__}: {error})"
        try:
            check_no_remote_code(self._files, kind)
            import_optional("sentence_transformers", "torch")
        except IncompatibleModelError as incompatible_error:
            raise incompatible_error from error
        except ImportError as import_error:
            raise ImportError(
                f"The {kind} {name!r} needs torch, as {reason}. {import_error}"
            ) from import_error
        _log.warning("The %s %s runs on sentence-transformers, as %s.", kind, name, reason)

    def _load_with_library(self, device: str) -> LocalModel:
        files, kind = self._files, self._kind
        fetch_weights(files)
        model = executors.torch.submit(
            load_library_model, files, kind, device, self._exact
        ).result()
        return LocalModel(model, model)


def _is_sentence_transformers(model: object, kind: Kind) -> bool:
    # An instance can only exist if the library has been imported.
    library = sys.modules.get("sentence_transformers")
    return isinstance(model, getattr(library, LIBRARY_CLASSES[kind], ()))


def _compute_fingerprint(files: ModelFiles, kind: Kind, device: str | None, exact: bool) -> str:
    digest = compute_digest(json.dumps([GRAPH_VERSION, read_prompts(files, kind)])).hex()[:8]
    precision = "exact" if exact else "fast"
    return f"{files.compute_identity()} {precision} {device or find_best_device()} {digest}"


def _warn_unless_cosine(name: str, similarity: str) -> None:
    if similarity != "cosine":
        _log.warning(
            "The embedder %s was trained for %s similarity, but pondera compares vectors by "
            "cosine, so its order may differ from the model's own.",
            name,
            similarity,
        )


@cache
def find_best_device() -> str:
    """Return "cuda" or "cpu". torch is slow to import, so check for a GPU driver first."""
    if not (shutil.which("nvidia-smi") or os.path.exists("/dev/kfd")):
        _log.info("No GPU driver is installed: using the CPU.")
        return "cpu"
    try:
        if import_optional("torch", "torch").cuda.is_available():
            return "cuda"
        reason = "torch finds no GPU that it can use."
    except ImportError as error:
        reason = str(error)
    _log.warning("Using the CPU, although a GPU driver is installed: %s", reason)
    return "cpu"


@contextmanager
def _wrap_load_errors(name: str, kind: Kind, device: str | None) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise
    except IncompatibleModelError as error:
        raise ModelError(f"Could not load the {kind} {name!r}: {error}") from error
    except Exception as error:
        raise ModelError(
            f"Could not load the {kind} {name!r} on device {device or 'auto'!r}: {error}\n"
            "Check the name and the device. A hub model needs the network and a writable HF_HOME "
            f"on first use; without them, pass a local directory as {kind}=."
        ) from error

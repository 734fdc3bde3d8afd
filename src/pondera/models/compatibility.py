"""Reject models that would load without an error but produce incorrect outputs."""

from pondera.models.files import ModelFiles
from pondera.models.modules import CLASSIFIER_SUFFIX, read_class_name, read_module_names
from pondera.models.prompts import read_prompts
from pondera.models.protocols import Kind

DECODER_SUFFIX = "ForCausalLM"
"""The class-name suffix of transformers' text generation models."""
LIBRARY_CLASSES = {"scorer": "CrossEncoder", "embedder": "SentenceTransformer"}
# Model types that were published with remote code and are now built into transformers.
_BUILT_IN_MODEL_TYPES = ("gte", "nomic_bert")


class IncompatibleModelError(ValueError):
    """The model cannot run correctly as specified. The message gives the remedy."""


def check_model_kind(files: ModelFiles, kind: Kind) -> None:
    """Raise unless the model is a trained `kind`. Libraries would add a random head instead."""
    config, modules, model_class = (
        files.read_json("config.json"),
        read_module_names(files),
        read_class_name(files),
    )
    if not (config or modules or files.read_json("adapter_config.json")):
        raise ValueError("its directory has no config.json")
    is_classifier = model_class.endswith(CLASSIFIER_SUFFIX) and "Pooling" not in modules
    saved = files.read_json("config_sentence_transformers.json")
    is_scorer = is_classifier or saved.get("model_type") == "CrossEncoder"
    if kind == "embedder" and is_scorer:
        raise IncompatibleModelError(
            "it is a cross-encoder, which gives no vectors. Pass it as scorer="
        )
    if files.may_lack_modules and not is_classifier:
        raise IncompatibleModelError(
            "the cache has no modules.json for it, which says how its output is read, and the hub "
            "could not be asked for one. Load it once with the network, or pass a full directory"
        )
    if kind == "scorer" and model_class and not (is_scorer or model_class.endswith(DECODER_SUFFIX)):
        if _has_remote_code(files):
            raise IncompatibleModelError(
                f"it is a {model_class}, which scores only through code of its own. pondera never "
                "runs such code. If you trust it, load it as its model card shows, and pass an "
                "object with `scale` and `score(query, texts)` as scorer="
            )
        raise IncompatibleModelError(f"it is a {model_class}, with no trained scoring head")
    is_nomic = kind == "embedder" and config.get("model_type") == "nomic_bert"
    if is_nomic and not (files.prompts or any(read_prompts(files, kind).values())):
        raise IncompatibleModelError(
            "models of its type need prompts, and it saves none. Add those of its model card to "
            "its name, as in NAME?query=search_query: &passage=search_document: "
        )


def check_no_remote_code(files: ModelFiles, kind: Kind) -> None:
    """Raise if the model needs remote code. transformers would substitute a different class."""
    if (
        _has_remote_code(files)
        and files.read_json("config.json").get("model_type") not in _BUILT_IN_MODEL_TYPES
    ):
        raise create_remote_code_error(kind)


def create_remote_code_error(kind: Kind) -> IncompatibleModelError:
    """Return the error for a model that requires the code in its repository."""
    return IncompatibleModelError(
        "it needs code of its own, which pondera never runs. If you trust that code, pass "
        f"{LIBRARY_CLASSES[kind]}(NAME, trust_remote_code=True) as {kind}="
    )


def _has_remote_code(files: ModelFiles) -> bool:
    classes = files.read_json("config.json").get("auto_map") or {}
    return any(name.startswith("AutoModel") for name in classes)

"""Read a model's head: its own classifier, or its sentence-transformers modules."""

import re
from dataclasses import dataclass
from pathlib import Path

from pondera.models.encoder import Activation, Pooling
from pondera.models.files import ModelFiles, UnsupportedError
from pondera.models.protocols import Kind

CLASSIFIER_SUFFIX = "ForSequenceClassification"
"""The class-name suffix of transformers' models with a classification head."""
_POOLING: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "first",
    "cls_token": "first",
}
_TORCH_ACTIVATIONS: dict[str, Activation | None] = {
    "torch.nn.modules.activation.GELU": "gelu",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "torch.nn.modules.activation.Tanh": "tanh",
    "torch.nn.modules.linear.Identity": None,
}
# The feature key under which modules pass on the pooled vector.
_EMBEDDING_KEY = "sentence_embedding"


@dataclass(frozen=True)
class StoredStep:
    """A Dense or LayerNorm module, with its weight file."""

    kind: str
    file: Path
    activation: Activation | None = None


@dataclass(frozen=True)
class Head:
    """The steps that turn token vectors into one logit or one embedding."""

    pooling: Pooling
    is_classifier: bool = False
    """Whether the transformer's own classifier follows the pooling."""
    steps: tuple[StoredStep, ...] = ()


def read_module_names(files: ModelFiles) -> list[str]:
    """Return the class name of each built-in module, and the full import path of any other."""
    types = [module["type"] for module in files.read_json("modules.json")]
    return [re.sub(r"^sentence_transformers\..*\.", "", module_type) for module_type in types]


def read_class_name(files: ModelFiles) -> str:
    """Return the transformer's class name in config.json, or "" if there is none."""
    return str((files.read_json("config.json").get("architectures") or [""])[0])


def read_head(files: ModelFiles, kind: Kind, *, has_prompts: bool) -> Head:
    """Return the head that sentence-transformers would build, or raise `UnsupportedError`."""
    config, names = files.read_json("config.json"), read_module_names(files)
    if kind == "scorer" and len(names) <= 1:
        if (
            not read_class_name(files).endswith(CLASSIFIER_SUFFIX)
            or len(config.get("id2label", ())) != 1
        ):
            raise UnsupportedError("its head is not a classifier with one label")
        return Head("mean" if config.get("classifier_pooling") == "mean" else "first", True)
    if not names:
        return Head("mean")
    # A final Normalize is skipped, because all embeddings are normalized later.
    head_names = names[2:-1] if kind == "embedder" and names[-1] == "Normalize" else names[2:]
    if names[:2] != ["Transformer", "Pooling"] or not set(head_names) <= {"Dense", "LayerNorm"}:
        raise UnsupportedError(f"its modules are {', '.join(names)}")
    _, pooling, *directories = (module["path"] for module in files.read_json("modules.json"))
    outputs = [_EMBEDDING_KEY] * len(head_names)
    if kind == "scorer":
        if head_names[-1:] != ["Dense"]:
            raise UnsupportedError("its modules do not end in a score")
        outputs[-1] = "scores"
    steps = (
        _read_step(files, *module) for module in zip(head_names, directories, outputs, strict=False)
    )
    return Head(_read_pooling(files, pooling, has_prompts), steps=tuple(steps))


def _read_pooling(files: ModelFiles, directory: str, has_prompts: bool) -> Pooling:
    settings = files.read_json(f"{directory}/config.json")
    mode = "+".join(
        str(value) if key == "pooling_mode" else key.removeprefix("pooling_mode_")
        for key, value in settings.items()
        if key.startswith("pooling_mode") and value
    )
    if mode not in _POOLING:
        raise UnsupportedError(f"its pooling is {mode!r}")
    if has_prompts and not settings.get("include_prompt", True):
        raise UnsupportedError("its pooling excludes the prompt")
    return _POOLING[mode]


def _read_step(files: ModelFiles, kind: str, directory: str, output: str) -> StoredStep:
    settings, file = (
        files.read_json(f"{directory}/config.json"),
        files.directory / directory / "model.safetensors",
    )
    if not file.is_file():
        raise UnsupportedError(f"it lacks {directory}/model.safetensors")
    if kind == "LayerNorm":
        return StoredStep(kind, file)
    activation = settings.get("activation_function", "torch.nn.modules.activation.Tanh")
    if (
        activation not in _TORCH_ACTIVATIONS
        or settings.get("use_residual")
        or settings.get("module_input_name", _EMBEDDING_KEY) != _EMBEDDING_KEY
        or (settings.get("module_output_name") or _EMBEDDING_KEY) != output
        or (output == "scores" and settings["out_features"] != 1)
    ):
        raise UnsupportedError(f"its module {directory} is not a plain Dense")
    return StoredStep(kind, file, _TORCH_ACTIVATIONS[activation])

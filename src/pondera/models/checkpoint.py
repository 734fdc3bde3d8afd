"""Describe a model for the native tokenizer and engines, or explain why it is unsupported."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pondera.models.architectures import Architecture, get_architecture, is_supported
from pondera.models.files import ModelFiles, UnsupportedError
from pondera.models.modules import Head, read_head
from pondera.models.prompts import read_prompts
from pondera.models.protocols import Kind, Use

UNLIMITED_LENGTH = 2**31
"""The `max_length` of a model that declares none."""
# Keys of sentence_bert_config.json that the native engines support.
_KNOWN_MODULE_SETTINGS = {
    "max_seq_length",
    "do_lower_case",
    "transformer_task",
    "modality_config",
    "module_output_name",
    "unpad_inputs",
}


@dataclass(frozen=True)
class Checkpoint:
    """Everything that the native tokenizer and engines need to know about a model."""

    files: ModelFiles
    kind: Kind
    config: dict[str, Any]
    head: Head
    max_length: int
    prompts: dict[Use, str]
    dimensions: int | None
    """The number of leading dimensions to which embeddings are truncated."""
    bundled_graph: Path | None
    """The model's bundled ONNX file, if that runs instead of an `Encoder`."""

    @property
    def names(self) -> Architecture:
        """The architecture's weight names."""
        if (architecture := get_architecture(self.config)) is None:
            raise UnsupportedError(f"its architecture is {self.config.get('model_type')}")
        return architecture


def read_checkpoint(files: ModelFiles, kind: Kind) -> Checkpoint:
    """Read a model's configuration files.

    Raises:
        UnsupportedError: only sentence-transformers can run the model.
    """
    config, tokenizer = files.read_json("config.json"), files.read_json("tokenizer_config.json")
    module, prompts = files.read_json("sentence_bert_config.json"), read_prompts(files, kind)
    model_type = config.get("model_type", "not a transformer")
    bundled, architecture = files.find_bundled_graph(), get_architecture(config)
    unsupported_reasons = {
        f"its architecture is {model_type}": not (bundled or architecture),
        f"its layers differ from plain {model_type}'s": not (bundled or is_supported(config)),
        "it lacks model.safetensors": not (bundled or files.list_safetensors()),
        "it lacks tokenizer.json": not (files.directory / "tokenizer.json").is_file(),
        "it has a chat template": files.has_chat_template(),
        "it has settings of its own in sentence_bert_config.json": any(
            value for key, value in module.items() if key not in _KNOWN_MODULE_SETTINGS
        ),
    }
    for reason, applies in unsupported_reasons.items():
        if applies:
            raise UnsupportedError(reason)
    declared_length = (
        module.get("max_seq_length") or tokenizer.get("model_max_length") or UNLIMITED_LENGTH
    )
    positions = config.get("max_position_embeddings", UNLIMITED_LENGTH)
    max_length = int(
        min(declared_length, positions - (architecture.first_position if architecture else 0))
    )
    dimensions = files.read_json("config_sentence_transformers.json").get("truncate_dim")
    head = read_head(files, kind, has_prompts=any(prompts.values()))
    if bundled and head.steps:
        raise UnsupportedError("its ONNX file lacks the modules that follow the pooling")
    return Checkpoint(files, kind, config, head, max_length, prompts, dimensions, bundled)

"""A model's files on disk: which are required, and how their content is identified."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from pondera.models.architectures import Config, is_supported
from pondera.models.onnx_files import list_external_data
from pondera.models.protocols import Role

TOKENIZERS = ("tokenizer.json", "*vocab*", "*.model", "*.spm", "*.tiktoken")
WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
GRAPHS = ("onnx/model.onnx", "model.onnx")
_SETTINGS_SUFFIXES = (".json", ".txt", ".model", ".jinja", ".spm", ".codes", ".tiktoken")
# Name prefixes of directories that contain no part of the model itself.
_IGNORED_DIRECTORY_PREFIXES = (".", "checkpoint-", "onnx", "openvino")
_UNSHARDED_WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"


class UnsupportedError(Exception):
    """The native engines cannot run a model. The message gives the reason."""


@dataclass(frozen=True)
class ModelFiles:
    """A model's directory: a user's own, or a snapshot in the hub cache."""

    name: str
    directory: Path
    commit: str | None = None
    may_lack_modules: bool = False
    """Another library downloaded it, and the hub could not confirm whether it has modules.json."""
    prompts: Mapping[Role, str] = field(default_factory=dict)
    """The prompts that were specified in the model's name."""

    def read_json(self, file: str) -> Any:
        """Return a JSON file's content, or an empty mapping if the file does not exist."""
        path = self.directory / file
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def list_files(self) -> list[str]:
        """Return the relative paths of all files in the directory."""
        paths = (path for path in self.directory.rglob("*") if path.is_file())
        return [path.relative_to(self.directory).as_posix() for path in paths]

    def list_safetensors(self) -> list[Path]:
        """Return the transformer's weight files: one file, its shards, or none."""
        if (self.directory / _UNSHARDED_WEIGHTS).is_file():
            return [self.directory / _UNSHARDED_WEIGHTS]
        shards = sorted(set(self.read_json(_SHARD_INDEX).get("weight_map", {}).values()))
        return [self.directory / shard for shard in shards]

    def find_bundled_graph(self) -> Path | None:
        """Return the bundled ONNX file, if there is one and no native graph can be built."""
        graph = find_graph(self.list_files(), self.read_json("config.json"))
        return self.directory / graph if graph else None

    def list_graph_files(self) -> list[str]:
        """Return the paths of the bundled graph and its external data, if there is one."""
        if (graph := self.find_bundled_graph()) is None:
            return []
        paths = [graph, *(graph.parent / name for name in list_external_data(graph))]
        return [path.relative_to(self.directory).as_posix() for path in paths]

    def has_chat_template(self) -> bool:
        """Return whether the tokenizer formats inputs as chat messages."""
        return bool(self.read_json("tokenizer_config.json").get("chat_template")) or any(
            self.directory.glob("chat_template.j*")
        )

    def compute_identity(self) -> str:
        """Return the hub revision or a content hash, which is independent of the location."""
        if self.commit:
            return f"{self.name}@{self.commit}"
        names, digest = self.list_files(), hashlib.sha256()
        graphs = [file for file in self.list_graph_files() if file in names]
        for file in [*filter_settings(names), *filter_weights(names), *graphs]:
            stat = (path := self.directory / file).stat()
            version = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            digest.update(os.fsencode(file) + _compute_content_hash(path, version))
        return digest.hexdigest()


def filter_settings(names: Iterable[str]) -> list[str]:
    """Return the configuration, tokenizer and template files among `names`."""
    return [str(path) for path in _filter_model_paths(names) if path.suffix in _SETTINGS_SUFFIXES]


def filter_weights(names: Iterable[str]) -> list[str]:
    """Return each module's weight files among `names`, preferring safetensors."""
    paths = [path for path in _filter_model_paths(names) if any(map(path.match, WEIGHTS))]
    safetensors_directories = {path.parent for path in paths if path.suffix == ".safetensors"}
    return [
        str(path)
        for path in paths
        if path.suffix != ".bin" or path.parent not in safetensors_directories
    ]


def find_graph(names: Collection[str], config: Config) -> str | None:
    """Return the ONNX file among `names`, for an encoder that has no native graph."""
    is_decoder = any(name.endswith("ForCausalLM") for name in config.get("architectures") or [])
    if is_decoder or (
        is_supported(config) and (_UNSHARDED_WEIGHTS in names or _SHARD_INDEX in names)
    ):
        return None
    return next((file for file in GRAPHS if file in names), None)


def _filter_model_paths(names: Iterable[str]) -> list[PurePosixPath]:
    """Sort module files first, so that the transformer's weights mark a complete download."""
    paths = sorted(map(PurePosixPath, names), key=lambda path: (-len(path.parts), path))
    return [path for path in paths if not path.parts[0].startswith(_IGNORED_DIRECTORY_PREFIXES)]


@lru_cache(maxsize=256)
def _compute_content_hash(path: Path, version: tuple[int, ...]) -> bytes:
    """Return the SHA-256. `version` is a cache key with the ctime, which writers cannot restore."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()

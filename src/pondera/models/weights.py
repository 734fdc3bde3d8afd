"""Read a checkpoint's weights from safetensors files, without keeping the files in memory."""

import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from safetensors import safe_open

from pondera.models.encoder import Linear, Norm
from pondera.models.files import UnsupportedError

# The prefix of an encoder's weights in a model that also has a head.
_BASE_MODEL_PREFIX = re.compile(r"^(bert|roberta|mpnet|distilbert|deberta|gte|new|model)\.")
# Embedding rows per read: a few megabytes.
_ROWS_PER_READ = 2_048


class Weights:
    """The tensors of safetensors files, keyed by their names without the base model's prefix.

    A file is reopened for each read, because its mapped pages count as resident memory while it is
    open.
    """

    def __init__(self, files: Iterable[Path]) -> None:
        import_module("ml_dtypes")  # Registers bfloat16 with NumPy.
        self._locations = {
            _normalize_name(name): (file, name)
            for file in files
            for name in _open_file(file).offset_keys()
        }

    def contains(self, name: str) -> bool:
        """Return whether the module `name` has a weight."""
        return f"{name}.weight" in self._locations

    def read_table(self, name: str) -> NDArray[Any]:
        """Return the weight of the module `name` in float32."""
        return self._read_array(f"{name}.weight")

    def read_large_table(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """Read a table in chunks, without a full copy in the file's dtype."""
        file, stored_name = self._locate(f"{name}.weight")
        table = np.empty(_open_file(file).get_slice(stored_name).get_shape(), dtype)
        for start in range(0, len(table), _ROWS_PER_READ):
            end = min(start + _ROWS_PER_READ, len(table))
            table[start:end] = _open_file(file).get_slice(stored_name)[start:end]
        return table

    def read_rows(self, name: str, indices: Iterable[int]) -> NDArray[Any]:
        """Return some rows of a large table in float32."""
        file, stored_name = self._locate(f"{name}.weight")
        table = _open_file(file).get_slice(stored_name)
        return np.concatenate([table[index : index + 1] for index in indices]).astype(np.float32)

    def read_linear(self, name: str) -> Linear:
        """Read a projection. A missing bias is zero."""
        return Linear(*self._read_weight_and_bias(name))

    def read_norm(self, name: str, epsilon: float) -> Norm:
        """Read LayerNorm parameters. A missing bias is zero."""
        return Norm(*self._read_weight_and_bias(name), epsilon)

    def _read_weight_and_bias(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        weight, bias = self.read_table(name), f"{name}.bias"
        return weight, self._read_array(bias) if bias in self._locations else np.zeros(
            len(weight), "f4"
        )

    def _read_array(self, name: str) -> NDArray[Any]:
        file, stored_name = self._locate(name)
        return np.asarray(_open_file(file).get_tensor(stored_name), dtype=np.float32)

    def _locate(self, name: str) -> tuple[Path, str]:
        if name not in self._locations:
            raise UnsupportedError(f"it lacks the weight {name}")
        return self._locations[name]


def _open_file(file: Path) -> Any:
    return safe_open(file, "numpy")


def _normalize_name(name: str) -> str:
    """Strip the prefix, and rename the LayerNorm parameters of TensorFlow conversions."""
    name = name.replace("LayerNorm.gamma", "LayerNorm.weight")
    return _BASE_MODEL_PREFIX.sub("", name.replace("LayerNorm.beta", "LayerNorm.bias"))

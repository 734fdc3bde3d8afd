"""Load a named model with sentence-transformers, and validate its weights, template and dtype."""

import logging
from importlib import import_module
from typing import Any

import numpy as np

from pondera.models.compatibility import (
    LIBRARY_CLASSES,
    IncompatibleModelError,
    create_remote_code_error,
)
from pondera.models.engines.samples import VALIDATION_PAIRS, outputs_match
from pondera.models.engines.sentence_transformers_engine import LibraryModel, TextInput
from pondera.models.files import ModelFiles
from pondera.models.prompts import read_prompts
from pondera.models.protocols import Kind
from pondera.models.quiet import quiet_transformers
from pondera.support.arrays import Floats
from pondera.support.extras import import_optional

_log = logging.getLogger(__name__)


def get_library_device() -> str:
    """Return the device that sentence-transformers would select."""
    return str(import_optional("sentence_transformers.util", "torch").get_device_name())


def load_library_model(files: ModelFiles, kind: Kind, device: str, exact: bool) -> LibraryModel:
    """Load a model. Call this on the torch thread. A CPU uses float32, since float16 is slow."""
    with quiet_transformers():
        model = _load_on_cpu(files, kind)
        _check_weights(model, kind)
    if kind == "scorer":
        _check_template(model)
    if device == "cpu":
        return LibraryModel(model.float(), read_prompts(files, kind))
    return LibraryOnGpu(model.float() if exact else model, files, kind, device, exact)


class LibraryOnGpu(LibraryModel):
    """A model that is moved to an accelerator, and validated against its CPU outputs.

    It keeps its saved dtype, and a float32 model runs under float16 autocast. If that changes its
    outputs or overflows at any time, it continues in float32.
    """

    def __init__(self, model: Any, files: ModelFiles, kind: Kind, device: str, exact: bool) -> None:
        super().__init__(model, read_prompts(files, kind))
        self._name, self._torch, self._allows_half = files.name, import_module("torch"), not exact
        self._uses_autocast = not exact and next(model.parameters()).dtype == self._torch.float32
        samples: list[TextInput] = [
            ("pair", [query, text]) if kind == "scorer" else ("passage", [text])
            for query, text in VALIDATION_PAIRS
        ]
        expected = super().run_batch(samples)
        model.to(device)
        if self._allows_half and not outputs_match(kind, self.run_batch(samples), expected):
            self._use_float32("its outputs differ from the CPU's")
        if not outputs_match(kind, self.run_batch(samples), expected):
            raise FloatingPointError(f"its outputs on {device} differ from the CPU's")

    def run_batch(self, batch: list[TextInput]) -> Floats:
        """Return one row per input. After an out-of-memory error, the batch is split in half."""
        try:
            return self._run_with_fallback(batch)
        except self._torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        half = len(batch) // 2
        return np.concatenate([self.run_batch(batch[:half]), self.run_batch(batch[half:])])

    def _run_with_fallback(self, batch: list[TextInput]) -> Floats:
        if self._allows_half:
            try:
                return self._run_checked(batch)
            except self._torch.OutOfMemoryError:
                raise
            except (FloatingPointError, RuntimeError) as error:  # Older GPUs lack bfloat16.
                self._use_float32(type(error).__name__)
        return self._run_checked(batch)

    def _run_checked(self, batch: list[TextInput]) -> Floats:
        # Autocast is thread-local, so it does not affect the application's use of torch.
        with self._torch.autocast(
            self._model.device.type, self._torch.float16, self._uses_autocast
        ):
            rows = super().run_batch(batch).astype(np.float32)
        if not np.isfinite(rows).all():
            raise FloatingPointError("its output holds NaN or infinity")
        return rows

    def _use_float32(self, cause: str) -> None:
        _log.warning("%s runs in float32, as half precision fails (%s).", self._name, cause)
        self._allows_half = self._uses_autocast = False
        self._model.float()


def _load_on_cpu(files: ModelFiles, kind: Kind) -> Any:
    model_class = getattr(import_optional("sentence_transformers", "torch"), LIBRARY_CLASSES[kind])
    try:
        try:
            return model_class(str(files.directory), device="cpu", local_files_only=True)
        # The directory may refer to a base model on the hub, as a PEFT adapter does.
        except OSError:
            return model_class(str(files.directory), device="cpu")
    except ValueError as error:
        if "trust_remote_code" in str(error):
            raise create_remote_code_error(kind) from error
        raise


def _check_weights(model: Any, kind: Kind) -> None:
    """Raise if weights are missing, which transformers would initialize randomly."""
    transformer = model.transformers_model
    if transformer is None or getattr(transformer, "peft_config", None):
        return
    # The weights are memory-mapped and never read, so this second load is cheap.
    _, report = type(transformer).from_pretrained(
        transformer.name_or_path,
        config=transformer.config,
        output_loading_info=True,
        local_files_only=True,
    )
    # Only transformers' own classifiers use the pooler.
    unused_prefix = "pooler." if kind == "embedder" or len(model) > 1 else ()
    if missing := sorted(
        key for key in report["missing_keys"] if not key.startswith(unused_prefix)
    ):
        raise IncompatibleModelError(
            f"its files lack {len(missing)} of the weights of a {type(transformer).__name__}, such "
            f"as {missing[0]}, which would be random. Check the model, and that it is a {kind}"
        )


def _check_template(model: Any) -> None:
    """Raise if a decoder lacks the chat template without which its scores are close to random."""
    classes = import_module("transformers.models.auto.modeling_auto")
    model_type = getattr(model.config, "model_type", None)
    is_decoder = (
        model_type in classes.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and model_type not in classes.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )
    if is_decoder and not (model.tokenizer.chat_template and _renders_both_texts(model)):
        raise IncompatibleModelError(
            "it is a decoder, and has no chat template that writes the roles 'query' and "
            "'document', without which its scores are close to random. Put its model card's "
            "template in chat_template.jinja in a copy of its directory, or pass "
            "CrossEncoder(NAME, processor_kwargs={'chat_template': TEMPLATE}) as scorer=. If it "
            "was trained with no template, pass CrossEncoder(NAME)"
        )


def _renders_both_texts(model: Any) -> bool:
    """Return False for a user/assistant template, which drops or rejects the two texts."""
    pairs = [("a", "a"), ("a a a", "a"), ("a", "a a a")]
    try:
        short, *longer = (model.preprocess([pair])["input_ids"].numel() for pair in pairs)
    except ValueError:
        return False
    return bool(min(longer) > short)

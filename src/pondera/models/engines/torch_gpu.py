"""The native GPU engine: packed float16 batches, shared between concurrent calls."""

import logging
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pondera.models.assembly import read_encoder, read_words
from pondera.models.checkpoint import Checkpoint
from pondera.models.encoder import forward
from pondera.models.engines.cuda_graphs import GraphRecorder, Step
from pondera.models.engines.export import compute_reference_outputs
from pondera.models.engines.packed import PackedOperations, copy_to_device
from pondera.models.engines.packing import (
    MAX_BATCH_TOKENS,
    BatchShape,
    compute_shape,
    count_batch_tokens,
    list_common_shapes,
    pack,
    split_into_batches,
)
from pondera.models.engines.samples import VALIDATION_PAIRS, build_sample_inputs, outputs_match
from pondera.models.tokenization import NativeTokenizer, Tokens
from pondera.runtime.cancellation import check_deadline
from pondera.runtime.executors import executors
from pondera.support.arrays import Floats

_log = logging.getLogger(__name__)

# Relative and absolute tolerance between two kernels' float16 results.
_KERNEL_TOLERANCE = 0.05


class CudaEngine:
    """Runs an `Encoder` in torch, and validates it against the CPU on loading.

    After an error it logs a warning and falls back one step at a time: from CUDA graphs to eager
    execution, from flash to unfused attention, and from `dtype` to float32. A further error is
    raised. All tensors are created and used on the torch thread.
    """

    _flash: bool
    _words: Tensor

    def __init__(
        self,
        checkpoint: Checkpoint,
        tokenizer: NativeTokenizer,
        device: str,
        dtype: torch.dtype = torch.float16,
    ) -> None:
        self._checkpoint, self._device = checkpoint, torch.device(device)
        self._queue = deque[tuple[list[Tokens], Future[Floats]]]()
        self._replays: dict[BatchShape, Step] = {}
        self._allows_capture = True
        self._samples = build_sample_inputs(tokenizer, checkpoint.kind, VALIDATION_PAIRS)
        self._load_weights(dtype)
        self._validate(compute_reference_outputs(checkpoint, self._samples))

    def run(self, inputs: Iterable[Tokens]) -> Floats:
        """Return one output row per input."""
        futures: list[Future[Floats]] = []
        for group in split_into_batches(inputs):
            # Tokenize one batch while the previous one runs. Queuing more would delay other calls.
            if futures:
                futures[-1].result()
            check_deadline()
            futures.append(Future())
            self._queue.append((group, futures[-1]))
            executors.torch.submit(self._process_queue)
        rows = np.concatenate([future.result() for future in futures])
        return rows[:, : self._checkpoint.dimensions]

    def warm_up(self) -> None:
        """Capture a CUDA graph for each common shape. Other shapes run eagerly."""
        executors.torch.submit(self._capture_graphs).result()

    def _process_queue(self) -> None:
        """Run the queued inputs that fit into one batch, unless an earlier task took them."""
        inputs: list[Tokens] = []
        served = []
        while self._queue and (
            not inputs or count_batch_tokens(inputs + self._queue[0][0]) <= MAX_BATCH_TOKENS
        ):
            group, future = self._queue.popleft()
            served.append((future, slice(len(inputs), len(inputs) + len(group))))
            inputs += group
        if not served:
            return
        try:
            rows = self._run_with_fallback(inputs)
        except BaseException as error:
            for future, _ in served:
                future.set_exception(error)
        else:
            for future, row_slice in served:
                future.set_result(rows[row_slice])

    def _run_with_fallback(self, inputs: list[Tokens]) -> Floats:
        """Return one batch's outputs, with fallbacks after errors."""
        while True:
            try:
                return self._run_batch(inputs)
            except torch.OutOfMemoryError:
                if len(inputs) == 1:
                    raise
                break  # Leaving the handler releases the failed pass's tensors.
            except (FloatingPointError, RuntimeError) as error:
                if not self._fall_back(error):
                    raise
        half = len(inputs) // 2
        return np.concatenate(
            [self._run_with_fallback(inputs[:half]), self._run_with_fallback(inputs[half:])]
        )

    @torch.inference_mode()
    def _run_batch(self, inputs: list[Tokens]) -> Floats:
        shape = compute_shape(inputs, self._checkpoint.max_length)
        step = self._replays.get(shape) or partial(self._forward, shape)
        rows: Floats = step(self._pack_on_device(inputs, shape))[: len(inputs)].cpu().numpy()
        if not np.isfinite(rows).all():
            raise FloatingPointError("its output holds NaN or infinity")
        return rows

    def _fall_back(self, error: Exception) -> bool:
        """Disable the next feature that could have caused `error`, or return False."""
        is_overflow = isinstance(error, FloatingPointError)
        if self._replays and not is_overflow:
            self._log_fallback("without CUDA graphs", error)
            self._replays, self._allows_capture = {}, False
        elif self._flash and not is_overflow:
            self._log_fallback("without flash attention", error)
            self._flash = False
        elif self._words.dtype != torch.float32:
            self._log_fallback("in float32", error)
            self._load_weights(torch.float32)
        else:
            return False
        return True

    def _load_weights(self, dtype: torch.dtype) -> None:
        """Copy the weights to the device layer by layer, and disable flash attention."""
        self._replays, self._flash = {}, False
        encoder = copy_to_device(read_encoder(self._checkpoint), self._device, dtype)
        words = torch.from_numpy(read_words(self._checkpoint, np.float32))
        self._encoder, self._words = encoder, words.to(self._device, dtype)

    def _validate(self, expected: Floats) -> None:
        """Select the dtype by comparison with the CPU, then validate flash attention."""
        while not outputs_match(
            self._checkpoint.kind,
            unfused_outputs := self._run_with_fallback(self._samples),
            expected,
        ):
            if not self._fall_back(error := FloatingPointError("it differs from the CPU")):
                raise error
        self._flash = True
        try:
            _check_close(self._run_batch(self._samples), unfused_outputs)
        except Exception as failure:
            self._log_fallback("without flash attention", failure)
            self._flash = False

    @torch.inference_mode()
    def _capture_graphs(self) -> None:
        recorder, sample = GraphRecorder(self._device), self._samples[:1]
        try:
            for shape in list_common_shapes(self._checkpoint.max_length):
                if self._allows_capture and shape not in self._replays:
                    step, packed = (
                        partial(self._forward, shape),
                        self._pack_on_device(sample, shape),
                    )
                    expected = step(packed)[:1].cpu().numpy()
                    replay = recorder.record(step, packed)
                    _check_close(replay(packed)[:1].cpu().numpy(), expected)
                    self._replays[shape] = replay
        except Exception as error:
            self._log_fallback("without CUDA graphs", error)
            self._replays, self._allows_capture = {}, False

    def _pack_on_device(self, inputs: list[Tokens], shape: BatchShape) -> Tensor:
        return torch.from_numpy(pack(inputs, shape)).to(self._device)

    def _forward(self, shape: BatchShape, packed: Tensor) -> Tensor:
        operations = PackedOperations(self._words, shape, packed, flash=self._flash)
        return forward(self._encoder, operations).float()

    def _log_fallback(self, fallback: str, error: Exception) -> None:
        name, cause = self._checkpoint.files.name, str(error).partition("\n")[0]
        _log.warning("%s runs %s (%s: %s).", name, fallback, type(error).__name__, cause)


def _check_close(actual: Floats, expected: Floats) -> None:
    if not np.allclose(actual, expected, rtol=_KERNEL_TOLERANCE, atol=_KERNEL_TOLERANCE):
        raise ValueError("its results differ from the reference implementation's")

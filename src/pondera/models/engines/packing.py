"""Concatenate inputs into batches of a few fixed shapes, so that CUDA graphs can be reused."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pondera.models.tokenization import Tokens
from pondera.support.arrays import Ints

MAX_BATCH_TOKENS = 16_384
"""Maximum tokens per batch: enough for 50 chunks, and few enough not to delay other calls."""
# Minimum tokens per batch. A GPU is no faster on fewer.
_MIN_BATCH_TOKENS = 512
# A batch has one output row (slot) per this many tokens, so its shape fixes the output shape.
_TOKENS_PER_SLOT = 32


class BatchShape(NamedTuple):
    """The sizes that determine a batch's kernels."""

    token_count: int
    max_length: int
    """An upper bound on the length of one input."""

    @property
    def slot_count(self) -> int:
        """The number of output rows. The last one belongs to the padding."""
        return self.token_count // _TOKENS_PER_SLOT + 1


def count_batch_tokens(inputs: Sequence[Tokens]) -> int:
    """Return the tokens that the inputs occupy. Each input counts as at least one slot."""
    return sum(max(len(tokens.ids), _TOKENS_PER_SLOT) for tokens in inputs)


def split_into_batches(inputs: Iterable[Tokens]) -> Iterator[list[Tokens]]:
    """Yield the inputs in order, in groups that each fit into one batch."""
    group: list[Tokens] = []
    token_count = 0
    for tokens in inputs:
        token_count += (input_size := count_batch_tokens([tokens]))
        if group and token_count > MAX_BATCH_TOKENS:
            yield group
            group, token_count = [], input_size
        group.append(tokens)
    if group:
        yield group


def compute_shape(inputs: Sequence[Tokens], model_max_length: int) -> BatchShape:
    """Return the smallest shape that holds the inputs."""
    max_length = max(len(tokens.ids) for tokens in inputs)
    return BatchShape(
        _round_up(count_batch_tokens(inputs)), min(model_max_length, _round_up(max_length))
    )


def pack(inputs: Sequence[Tokens], shape: BatchShape) -> Ints:
    """Return five rows: token ids, segments, positions, slots, and each slot's start offset."""
    lengths = [len(tokens.ids) for tokens in inputs]
    starts, used = np.cumsum([0, *lengths]), sum(lengths)
    packed = np.zeros((5, shape.token_count), dtype=np.int64)
    ids, segments, positions, slots, bounds = packed
    ids[:used] = np.concatenate([tokens.ids for tokens in inputs])
    segments[:used] = np.concatenate([tokens.segments for tokens in inputs])
    slots[:used], slots[used:] = np.repeat(np.arange(len(inputs)), lengths), shape.slot_count - 1
    positions[:used] = np.arange(used) - starts[slots[:used]]
    bounds[: len(starts)], bounds[len(starts) :] = starts, used
    return packed


def list_common_shapes(model_max_length: int) -> list[BatchShape]:
    """Return every shape for inputs of at most 512 tokens each, largest first."""
    sizes = {
        _round_up(count)
        for count in range(_TOKENS_PER_SLOT, MAX_BATCH_TOKENS + 1, _TOKENS_PER_SLOT)
    }
    return [
        BatchShape(size, min(model_max_length, _MIN_BATCH_TOKENS))
        for size in sorted(sizes, reverse=True)
    ]


def _round_up(token_count: int) -> int:
    """Round up to 512, 768, 1,024, 1,536 and so on, so that padding is at most one third."""
    power = max(1 << (token_count - 1).bit_length(), _MIN_BATCH_TOKENS)
    midpoint = power * 3 // 4
    return midpoint if midpoint >= max(token_count, _MIN_BATCH_TOKENS) else power

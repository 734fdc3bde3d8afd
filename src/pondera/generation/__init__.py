"""Generate with a local model whose attention to each passage follows the passage's weight.

The model needs the `torch` extra. Importing this package does not import torch.
"""

from pondera.generation.generate import DEFAULT_MIN_BIAS, DEFAULT_STRENGTH, generate_with_weights
from pondera.generation.streaming import (
    agenerate_with_weights,
    astream_with_weights,
    stream_with_weights,
)

__all__ = [
    "DEFAULT_MIN_BIAS",
    "DEFAULT_STRENGTH",
    "agenerate_with_weights",
    "astream_with_weights",
    "generate_with_weights",
    "stream_with_weights",
]

"""Greedy decoding of many prompts at once, each under several attention biases.

The bias affects only the positions after the passages, so a prompt's passages are prefilled once
for all its biases. Sequences are packed without padding. `answers.py --verify` compares the answers
with those of `generate_with_weights`.
"""

from dataclasses import dataclass, field
from itertools import takewhile

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AutoModelForCausalLM

MAX_NEW_TOKENS = 64


@dataclass
class Sequence:
    """`pending` has the token ids of the next forward pass, and `length` counts cached tokens."""

    pending: list[int]
    capacity: int
    bias: torch.Tensor = field(default_factory=lambda: torch.zeros(0))
    length: int = 0
    cache: dict[int, torch.Tensor] = field(default_factory=dict)
    generated: list[int] = field(default_factory=list)

    def fork(self, pending: list[int], bias=()) -> Sequence:
        cache = {layer: states.clone() for layer, states in self.cache.items()}
        return Sequence(pending, self.capacity, torch.tensor(bias).float(), self.length, cache)

    def build_mask(self) -> torch.Tensor:
        shape = (len(self.pending), self.length + len(self.pending))
        mask = torch.full(shape, -torch.inf).triu(self.length + 1)
        mask[:, : len(self.bias)] += self.bias
        return mask


def attend_packed(module, query, key, value, _mask, *, sequences, masks, scaling, **_):
    """Attention over each sequence's own KV cache."""
    lengths = [len(sequence.pending) for sequence in sequences]
    queries, new_states = query.split(lengths, 2), torch.cat([key, value]).split(lengths, 2)
    outputs = []
    for sequence, mask, query, states in zip(sequences, masks, queries, new_states, strict=True):
        if module.layer_idx not in sequence.cache:
            shape = (2, key.shape[1], sequence.capacity, key.shape[3])
            sequence.cache[module.layer_idx] = torch.empty(shape)
        cache = sequence.cache[module.layer_idx][:, :, : mask.shape[1]]
        cache[:, :, sequence.length :] = states
        outputs.append(
            scaled_dot_product_attention(
                query, cache[:1], cache[1:], mask, scale=scaling, enable_gqa=True
            )
        )
    return torch.cat(outputs, 2).transpose(1, 2), None


def pack_weights(linear: torch.nn.Linear) -> None:
    """Store the weights in oneDNN's blocked layout, which is faster at the same precision."""
    weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 32)
    linear.forward = lambda inputs: torch.ops.mkldnn._linear_pointwise(
        inputs, weight, linear.bias, "none", [], ""
    )
    del linear.weight


class BatchedReader:
    def __init__(self, name: str) -> None:
        AttentionInterface.register("packed", attend_packed)
        self.model = AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, attn_implementation="packed"
        )
        for module in self.model.modules():
            if isinstance(module, torch.nn.Linear) and torch.backends.mkldnn.is_available():
                pack_weights(module)

    @torch.inference_mode()
    def generate(self, requests: list[tuple[list[int], list]]) -> list[list[list[int]]]:
        """For each pair of prompt token ids and biases, the new token ids under each bias."""
        prefixes = [token_ids[: len(biases[0]) - 1] for token_ids, biases in requests]
        capacity = max(len(token_ids) for token_ids, _ in requests) + MAX_NEW_TOKENS
        shared = takewhile(lambda ids: len(set(ids)) == 1, zip(*prefixes, strict=False))
        root = Sequence([ids[0] for ids in shared], capacity)
        self._run_forward([root])
        groups = []
        for token_ids, biases in requests:
            passages_end = len(biases[0])
            passages = root.fork(token_ids[root.length : passages_end])
            self._run_forward([passages])
            groups.append([passages.fork(token_ids[passages_end:], bias) for bias in biases])
        active = [sequence for group in groups for sequence in group]
        while active:
            for sequence, token_id in zip(active, self._run_forward(active), strict=True):
                sequence.generated.append(token_id)
                sequence.pending = [token_id]
            active = [
                sequence
                for sequence in active
                if sequence.generated[-1] != self.model.generation_config.eos_token_id
                and len(sequence.generated) < MAX_NEW_TOKENS
            ]
        return [[sequence.generated for sequence in group] for group in groups]

    def _run_forward(self, sequences: list[Sequence]) -> list[int]:
        """Cache the pending tokens, and return each sequence's most probable next token."""
        lengths = torch.tensor([len(sequence.pending) for sequence in sequences])
        positions = [torch.arange(len(s.pending)) + s.length for s in sequences]
        logits = self.model(
            torch.tensor([[token_id for s in sequences for token_id in s.pending]]),
            position_ids=torch.cat(positions)[None],
            use_cache=False,
            logits_to_keep=lengths.cumsum(0) - 1,
            sequences=sequences,
            masks=[sequence.build_mask() for sequence in sequences],
        ).logits
        for sequence in sequences:
            sequence.length += len(sequence.pending)
        return logits[0].argmax(-1).tolist()

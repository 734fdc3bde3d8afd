"""Random-weight causal language models, and tokenizers for them."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content | trim }}<|end|>"
    "{% endfor %}<|start|>assistant\n{% if thinking %}<think>{% endif %}"
)


def create_tokenizer(chat_template=CHAT_TEMPLATE):
    """One token for each byte, so that a test can compute token positions from the text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|start|>", "<|end|>"])
    backend.add_tokens(["<think>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=chat_template)


def create_model(model_type="llama", attn_implementation=None, **options):
    """It has no end-of-sequence token, and its weights are large enough for attention to matter."""
    options = {
        "vocab_size": 259,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 1024,
        "initializer_range": 0.3,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": None,
    } | options
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **options)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attn_implementation).eval()


class Recorder:
    """A logits processor that records the token ids and the logits of each step."""

    def __init__(self):
        self.input_ids, self.logits = [], []

    def __call__(self, input_ids, scores):
        self.input_ids.append(input_ids[0].tolist())
        self.logits.append(scores[0].clone())
        return scores

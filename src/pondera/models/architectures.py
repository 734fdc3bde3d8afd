"""The weight names and config keys of each architecture that the native engines support."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pondera.models.encoder import Activation

Config = Mapping[str, Any]
"""A model's `config.json`."""

ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "tanh": "tanh",
}
"""Keyed by the activation's name in transformers."""


@dataclass(frozen=True)
class Architecture:
    """The checkpoint's name for each component of an `Encoder`. The defaults are BERT's.

    A single name for several projections denotes their concatenated matrix.
    """

    tokenizer_class: str = "Bert"
    positions: Literal["table", "rotary", "rotary and local", "disentangled"] = "table"
    first_position: int = 0
    activation_setting: str = "hidden_act"
    head_activation: Activation = "tanh"
    head_activation_setting: str | None = None
    epsilon_setting: str = "layer_norm_eps"
    epsilon: float = 1e-12
    allows_remote_code: bool = False
    """Whether a checkpoint with `auto_map` is accepted, because this entry matches its code."""
    supported_values: Mapping[str, tuple[Any, ...]] = field(
        default_factory=lambda: {"position_embedding_type": (None, "absolute")}
    )
    """The allowed values of each config key. None stands for an absent key."""

    words: str = "embeddings.word_embeddings"
    segments: str | None = "embeddings.token_type_embeddings"
    embedding_norm: str = "embeddings.LayerNorm"
    layer: str = "encoder.layer"
    query_key_value: tuple[str, ...] = (
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    )
    output_projection: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    up_projection: str = "intermediate.dense"
    gate: Literal["first half", "second half"] | None = None
    """The half of the rows of `up_projection` that is the gate."""
    down_projection: str = "output.dense"
    feed_forward_norm: str = "output.LayerNorm"
    final_norm: str | None = None
    offset_bias: str | None = None
    head_dense: str = "pooler.dense"
    head_norm: str | None = None
    head_output: str = "classifier"


_ROBERTA = Architecture(
    tokenizer_class="Roberta",
    # RoBERTa's position ids start after its padding index.
    first_position=2,
    supported_values={**Architecture().supported_values, "pad_token_id": (None, 1)},
    head_dense="classifier.dense",
    head_output="classifier.out_proj",
)
_GTE = Architecture(
    tokenizer_class="XLMRoberta",
    positions="rotary",
    allows_remote_code=True,
    supported_values={
        "position_embedding_type": (None, "rope"),
        "layer_norm_type": (None, "layer_norm"),
        "logn_attention_scale": (None, False),
    },
    query_key_value=("attention.qkv_proj",),
    output_projection="attention.o_proj",
    attention_norm="attn_ln",
    up_projection="mlp.up_gate_proj",
    gate="first half",
    down_projection="mlp.down_proj",
    feed_forward_norm="mlp_ln",
)
ARCHITECTURES = {
    "bert": Architecture(),
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, tokenizer_class="XLMRoberta"),
    "mpnet": replace(
        _ROBERTA,
        tokenizer_class="MPNet",
        segments=None,
        query_key_value=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        output_projection="attention.attn.o",
        attention_norm="attention.LayerNorm",
        offset_bias="encoder.relative_attention_bias",
    ),
    "distilbert": Architecture(
        activation_setting="activation",
        head_activation="relu",
        segments=None,
        layer="transformer.layer",
        query_key_value=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        output_projection="attention.out_lin",
        attention_norm="sa_layer_norm",
        up_projection="ffn.lin1",
        down_projection="ffn.lin2",
        feed_forward_norm="output_layer_norm",
        head_dense="pre_classifier",
    ),
    "modernbert": Architecture(
        positions="rotary and local",
        activation_setting="hidden_activation",
        head_activation="gelu",
        head_activation_setting="classifier_activation",
        epsilon_setting="norm_eps",
        epsilon=1e-5,
        supported_values={"rope_scaling": (None,)},
        words="embeddings.tok_embeddings",
        segments=None,
        embedding_norm="embeddings.norm",
        layer="layers",
        query_key_value=("attn.Wqkv",),
        output_projection="attn.Wo",
        attention_norm="attn_norm",
        up_projection="mlp.Wi",
        gate="second half",
        down_projection="mlp.Wo",
        feed_forward_norm="mlp_norm",
        final_norm="final_norm",
        head_dense="head.dense",
        head_norm="head.norm",
    ),
    # With the settings of DeBERTa v3, which shares this model type.
    "deberta-v2": Architecture(
        tokenizer_class="DebertaV2",
        positions="disentangled",
        head_activation="gelu",
        head_activation_setting="pooler_hidden_act",
        epsilon=1e-7,
        supported_values={
            "relative_attention": (True,),
            "share_att_key": (True,),
            "position_biased_input": (False,),
            "pos_att_type": (["p2c", "c2p"], ["c2p", "p2c"], "p2c|c2p", "c2p|p2c"),
            "norm_rel_ebd": ("layer_norm",),
            "conv_kernel_size": (None, 0),
            "embedding_size": (None,),
        },
        query_key_value=(
            "attention.self.query_proj",
            "attention.self.key_proj",
            "attention.self.value_proj",
        ),
    ),
    "gte": _GTE,
}
"""Keyed by `model_type`."""
_MODEL_TYPE_ALIASES = {"new": "gte"}
_ROPE_TYPES = ("default", "linear", "ntk")


def get_architecture(config: Config) -> Architecture | None:
    """Return the entry for the config's `model_type`. Its other settings may be unsupported."""
    model_type = str(config.get("model_type"))
    return ARCHITECTURES.get(_MODEL_TYPE_ALIASES.get(model_type, model_type))


def is_supported(config: Config) -> bool:
    """Return whether the native engines reproduce the model that this config defines."""
    if (architecture := get_architecture(config)) is None:
        return False
    activations = filter(
        None, [architecture.activation_setting, architecture.head_activation_setting]
    )
    return (
        all(config.get(setting, "gelu") in ACTIVATIONS for setting in activations)
        and all(
            config.get(setting) in values
            for setting, values in architecture.supported_values.items()
        )
        and all(map(_is_supported_rope, _list_rope_settings(config)))
        and not config.get("is_decoder")
        and (architecture.allows_remote_code or not config.get("auto_map"))
    )


def _list_rope_settings(config: Config) -> list[Config]:
    """Return the rotary settings: one mapping, or one per layer type."""
    rope_config = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return [value for value in rope_config.values() if isinstance(value, dict)] or [rope_config]


def _is_supported_rope(settings: Config) -> bool:
    rope_type = settings.get("rope_type") or settings.get("type") or "default"
    return rope_type in _ROPE_TYPES and not settings.get("mixed_b")

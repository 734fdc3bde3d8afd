"""Small random-weight models of each architecture, with their tokenizer types."""

import json
import string

import torch
import transformers
from sentence_transformers import CrossEncoder
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from harbour import PASSAGES

SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 64, "max_position_embeddings": 258, "initializer_range": 0.2}
DEBERTA_V3 = {"relative_attention": True, "share_att_key": True, "position_biased_input": False}
DEBERTA_V3 |= {"pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm"}
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
CHARACTERS = [*string.ascii_letters, *string.digits, *string.punctuation, "é"]


def create_wordpiece_tokenizer(kind, special_tokens):
    tokens = [
        *special_tokens,
        *CHARACTERS,
        *(f"##{character}" for character in CHARACTERS),
        "the",
        "ferry",
    ]
    return kind({token: index for index, token in enumerate(tokens)})


def train_bpe_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=SPECIAL_TOKENS, initial_alphabet=alphabet
    )
    tokenizer.train_from_iterator(PASSAGES, trainer)
    return tokenizer


def create_tokenizer(architecture):
    if architecture == "roberta":
        model = json.loads(train_bpe_tokenizer().to_str())["model"]
        return transformers.RobertaTokenizer(model["vocab"], list(map(tuple, model["merges"])))
    if architecture == "modernbert":
        backend = train_bpe_tokenizer()
        backend.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> $B </s>", [("<s>", 0), ("</s>", 2)]
        )
        backend.decoder = decoders.ByteLevel()
        return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")
    if architecture in ("xlm-roberta", "gte", "deberta-v2"):
        words = sorted({f"▁{word}" for word in " ".join(PASSAGES).split() if word.isalpha()})
        pieces = [(piece, -5.0) for piece in dict.fromkeys(["▁", *CHARACTERS, *words])]
        if architecture == "deberta-v2":
            special_tokens = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
            return transformers.DebertaV2Tokenizer(
                [*((token, 0.0) for token in special_tokens), *pieces]
            )
        return transformers.XLMRobertaTokenizer(
            [*((token, 0.0) for token in SPECIAL_TOKENS), *pieces]
        )
    if architecture == "mpnet":
        return create_wordpiece_tokenizer(transformers.MPNetTokenizer, [*SPECIAL_TOKENS, "[UNK]"])
    is_distilbert = architecture == "distilbert"
    kind = transformers.DistilBertTokenizer if is_distilbert else transformers.BertTokenizer
    return create_wordpiece_tokenizer(kind, ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])


def save_model(directory, architecture, kind, seed=0, **settings):
    torch.manual_seed(seed)
    tokenizer, sizes = create_tokenizer(architecture), dict(SIZES)
    if architecture == "distilbert":
        sizes["hidden_dim"] = sizes.pop("intermediate_size")
    if architecture in ("roberta", "xlm-roberta", "mpnet"):
        tokenizer.model_max_length = 256
    if architecture == "modernbert":
        sizes |= {"local_attention": 16, "global_attn_every_n_layers": 2}
        sizes |= dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"])
    if architecture == "deberta-v2":
        sizes |= DEBERTA_V3 | {"pooler_hidden_size": sizes["hidden_size"], "position_buckets": 32}
    sizes |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, "num_labels": 1}
    config = transformers.AutoConfig.for_model(architecture, **sizes | settings)
    is_scorer = kind == "scorer"
    auto = transformers.AutoModelForSequenceClassification if is_scorer else transformers.AutoModel
    model = auto.from_config(config)
    perturb_weights(model, config.initializer_range / 2)
    if architecture == "modernbert":
        # With the default initialization, attention is so weak that scores barely depend on the
        # input.
        for layer in model.base_model.layers:
            layer.attn.Wo.weight.data *= 4
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def perturb_weights(model, std):
    """Randomize biases and gains, whose initial values of 0 and 1 would hide a missing one."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += torch.randn_like(parameter) * std


def save_as_ettin(directory, encoder):
    """Save an encoder as a scorer whose head consists of sentence-transformers modules."""
    transformer = Transformer(str(encoder))
    width = transformer.get_embedding_dimension()
    head = [
        Dense(width, width, bias=False, activation_function=torch.nn.GELU()),
        LayerNorm(width),
        Dense(width, 1, activation_function=None, module_output_name="scores"),
    ]
    perturb_weights(torch.nn.ModuleList(head), 0.1)
    model = CrossEncoder(modules=[transformer, Pooling(width, "cls"), *head], device="cpu")
    model.save(str(directory), create_model_card=False)
    return directory


def save_decoder(directory, template=None, kind=transformers.Qwen2ForCausalLM):
    """Save a bfloat16 Qwen whose vocabulary has the rerankers' "yes" and "no" tokens."""
    torch.manual_seed(0)
    backend = train_bpe_tokenizer()
    backend.add_tokens(["yes", "no"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(directory)
    sizes = SIZES | {"vocab_size": len(tokenizer) + 8, "num_key_value_heads": 2, "num_labels": 1}
    config = transformers.Qwen2Config(pad_token_id=tokenizer.pad_token_id, **sizes)
    kind(config).bfloat16().save_pretrained(directory)
    return directory


def update_json(file, **changes):
    """Update keys of a JSON file."""
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def export_onnx(directory, kind, output):
    """Export the model to onnx/model.onnx, the conventional location on the hub."""
    is_scorer = kind == "scorer"
    auto = transformers.AutoModelForSequenceClassification if is_scorer else transformers.AutoModel
    names = ["input_ids", "attention_mask", "token_type_ids"]

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = auto.from_pretrained(directory, attn_implementation="eager")

        def forward(self, *inputs):
            return self.model(**dict(zip(names, inputs, strict=True)))[0]

    (directory / "onnx").mkdir()
    torch.onnx.export(
        Exported().eval(),
        tuple(torch.ones(1, 9, dtype=torch.long) for _ in names),
        directory / "onnx/model.onnx",
        input_names=names,
        output_names=[output],
        dynamic_axes={name: {1: "length"} for name in names},
        dynamo=False,
    )
